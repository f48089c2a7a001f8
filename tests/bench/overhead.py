"""Times a training step under detcheck's probes and under the framework's own tools, over a plain step."""

import argparse
import math
import os
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

HERE = Path(__file__).resolve().parent
DETCHECK = HERE.parents[1] / "build" / "detcheck"
STEPS_IN_A_TURN = 3
# By default glibc gives large buffers back and faults them in again, at a cost that varies by process.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_MMAP_MAX_": "0"}

# The probe level of `detcheck record`, or None, and the tool that the contender's script turns on.
COMMON = {
    "plain": (None, "none"),
    "plain again": (None, "none"),
    "--probe gradients": ("gradients", "none"),
    "--probe ops": ("ops", "none"),
}
PYTORCH = {"DebugMode with hashes": (None, "debug"), "anomaly mode": (None, "anomaly")}
TENSORFLOW = {"enable_check_numerics": (None, "numerics")}


class Failed(Exception):
    pass


class Contender:
    """A process that waits for its turn, so that all of them meet the same load on the machine."""

    def __init__(self, stack: ExitStack, name: str, script: Sequence[Path], threads: int) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(folder / "turns"))
        listener.listen()
        listener.settimeout(0.1)
        level, tool = (COMMON | PYTORCH | TENSORFLOW)[name]
        command: list[str | Path]
        command = [sys.executable, *script, tool, str(threads), folder / "turns"]
        if level:
            command = [DETCHECK, "record", "--probe", level, "--trace", folder / "trace", "--", *command]
        self._name = name
        self._log = folder / "log"
        with self._log.open("w") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | KEEP_FREED_MEMORY)
        stack.callback(process.wait)
        stack.callback(process.kill)
        while process.poll() is None:
            try:
                self._socket = stack.enter_context(listener.accept()[0])
            except TimeoutError:
                continue
            self._answers = stack.enter_context(self._socket.makefile())
            return
        raise self._failure()

    def take_turn(self) -> tuple[float, float]:
        """The median step's seconds, and the last loss."""
        self._socket.sendall(f"{STEPS_IN_A_TURN}\n".encode())
        if not (answer := self._answers.readline()):
            raise self._failure()
        seconds, loss = map(float, answer.split())
        return seconds, loss

    def _failure(self) -> Failed:
        return Failed(f"{self._name} failed:\n{self._log.read_text()}")


def measure(
    script: Sequence[Path], threads: int, rounds: int, names: Sequence[str]
) -> dict[str, list[float]]:
    with ExitStack() as stack:
        contenders = {name: Contender(stack, name, script, threads) for name in names}
        seconds: dict[str, list[float]] = {name: [] for name in names}
        for _ in range(1 + rounds):
            turns = {name: contender.take_turn() for name, contender in contenders.items()}
            for name, (taken, loss) in turns.items():
                if not math.isclose(loss, turns["plain"][1], rel_tol=1e-3):
                    raise Failed(f"{name} has the loss {loss}, and the plain run {turns['plain'][1]}")
                seconds[name].append(taken)
    # The first round loads code and starts threads.
    return {name: taken[1:] for name, taken in seconds.items()}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev overhead", description=__doc__)
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("model", type=Path, nargs="?", help="a model file, to train in PyTorch")
    subject.add_argument("--tensorflow", action="store_true", help="train a Keras transformer instead")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=20, help="turns that each tool takes")
    arguments = parser.parse_args()
    if arguments.threads < 1 or arguments.rounds < 2:
        parser.error("it needs at least 1 thread and 2 rounds")
    script, own_tools = [HERE / "tensorflow_contender.py"], TENSORFLOW
    if arguments.model:
        script, own_tools = [HERE / "contender.py", arguments.model], PYTORCH
    try:
        seconds = measure(script, arguments.threads, arguments.rounds, [*COMMON, *own_tools])
    except (Failed, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    plain = seconds.pop("plain")
    milliseconds = statistics.median(plain) * 1e3
    print(f"{script[-1].name}: threads {arguments.threads}, a plain step takes {milliseconds:.1f} ms")
    for name, taken in seconds.items():
        low, median, high = statistics.quantiles([own / base for own, base in zip(taken, plain, strict=True)])
        print(f"  {name:22} {median:.2f}x   quartiles {low:.2f} to {high:.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
