"""What the probes cost a PyTorch or TensorFlow program, beside the frameworks' own tools."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from referee import PLAIN, Command, step_seconds
from table import BUILD, NotComparable, Row, Setup, ratios

HERE = Path(__file__).resolve().parent
PROBES = ("record --probe gradients", "record --probe ops")
PYTORCH_COMMANDS = ("watch", *PROBES, "run --only replay", "record --probe none --kernels reference")
PYTORCH_TOOLS = {
    "a dispatch mode that does nothing": "idle",
    "anomaly mode": "anomaly",
    "`DebugMode` with hashes": "debug",
}
BIG_TENSOR_BYTES = 200_000_000
BIG_NAN = f"""
import torch
scale = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([scale], lr=0.1)
data = torch.ones({BIG_TENSOR_BYTES // 4})
data[-2] = -1
(2 * (scale * data).sqrt()).mean().backward()
optimizer.step()
"""


def _rows(
    setup: Setup, subject: str, script: Command, commands: tuple[str, ...], tools: dict[str, str], steps: int
) -> Iterator[Row]:
    def program(tool: str) -> Command:
        return [sys.executable, *script, tool, str(setup.threads)]

    contenders = {PLAIN: program("none"), "a second plain run, to show the noise": program("none")}
    contenders |= {f"`{one}`": [BUILD / "detcheck", *one.split(), "--", *program("none")] for one in commands}
    contenders |= {name: program(tool) for name, tool in tools.items()}
    seconds = step_seconds(contenders, setup.rounds, steps)
    plain = seconds.pop(PLAIN)
    for name, taken in seconds.items():
        note = f"{statistics.median(taken) * 1e3:.1f} and {statistics.median(plain) * 1e3:.1f} ms"
        yield Row(f"{subject}: {name}", ratios(taken, plain), note=note)


def small_rows(setup: Setup) -> Iterator[Row]:
    return _rows(
        setup, "Small ops", [HERE / "gpt_contender.py", "small"], PYTORCH_COMMANDS, PYTORCH_TOOLS, 15
    )


def large_rows(setup: Setup) -> Iterator[Row]:
    return _rows(setup, "Large ops", [HERE / "gpt_contender.py", "large"], PYTORCH_COMMANDS, PYTORCH_TOOLS, 3)


def tensorflow_rows(setup: Setup) -> Iterator[Row]:
    tools = {"`enable_check_numerics`": "numerics"}
    return _rows(setup, "TensorFlow", [HERE / "tensorflow_contender.py"], PROBES, tools, 3)


def _resident_bytes(process: int) -> int:
    """With those of its descendants."""
    try:
        own = int(Path(f"/proc/{process}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        children = " ".join(one.read_text() for one in Path(f"/proc/{process}/task").glob("*/children"))
    except OSError:  # It has ended.
        return 0
    return own + sum(_resident_bytes(int(child)) for child in children.split())


def _peak_bytes(command: Command, status: int) -> int:
    with tempfile.TemporaryDirectory() as folder:
        process, peak = (
            subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
            0,
        )
        while process.poll() is None:
            peak = max(peak, _resident_bytes(process.pid))
            time.sleep(0.002)
    if process.returncode != status:
        raise NotComparable(f"{command[0]} exited with {process.returncode}")
    return peak


def nan_rows(_setup: Setup) -> Iterator[Row]:
    program = [sys.executable, "-c", BIG_NAN]
    extra = _peak_bytes([BUILD / "detcheck", "run", "--only", "nonfinite", "--", *program], 1)
    extra -= _peak_bytes(program, 0)
    yield Row("Extra memory to trace a NaN in a 200 MB tensor, over its size", [extra / BIG_TENSOR_BYTES])
