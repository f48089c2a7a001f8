"""What the rows of `./dev bench` share."""

import os
import select
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
TURN_SECONDS = 0.1


class NotComparable(Exception):
    """A contender did not do the work that it was timed for."""


@dataclass
class Setup:
    models: list[Path]
    threads: int
    rounds: int
    isa: str  # Empty for the best.

    @property
    def options(self) -> list[str]:
        return ["--threads", str(self.threads), *(["--isa", self.isa] if self.isa else [])]


@dataclass
class Row:
    measure: str
    values: Sequence[float]  # One for each round.
    unit: str = "x"
    note: str = ""

    def __str__(self) -> str:
        median = f"{statistics.median(self.values):.2f}{self.unit}"
        return (
            f"| {self.measure} | {median} | {min(self.values):.2f} to {max(self.values):.2f} | {self.note} |"
        )


HEADING = "| Measure | Median | Range | |\n|---|---|---|---|"


@dataclass
class Cost:
    seconds: float  # From start to exit.
    megabytes: float  # At the peak.


def cost_of(*arguments: str | Path, status: int = 0) -> Cost:
    # A child's own peak starts at its parent's, so a small parent measures it.
    with tempfile.TemporaryDirectory() as folder:
        peak = Path(folder) / "peak"
        command = ["time", "--quiet", "--format=%M", f"--output={peak}", BUILD / "detcheck", *arguments]
        start = time.perf_counter()
        done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode != status:
            raise NotComparable(f"detcheck exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return Cost(seconds, int(peak.read_text()) / 1024)


def seconds_in_turns(commands: dict[str, list[str]]) -> dict[str, float]:
    """From start to exit. Each is stopped while the others take short turns, so all meet the same load."""
    seconds = dict.fromkeys(commands, 0.0)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        running = {}
        for key, words in commands.items():
            start = time.perf_counter()
            end, held = os.pipe()  # `end` is readable once the process has let go of `held` by exiting.
            process = subprocess.Popen(
                [BUILD / "detcheck", *words], cwd=folder, stdout=subprocess.DEVNULL, pass_fds=[held]
            )
            process.send_signal(signal.SIGSTOP)
            seconds[key] += time.perf_counter() - start
            stack.enter_context(process)
            stack.callback(process.kill)
            stack.callback(os.close, end)
            os.close(held)
            running[key] = process, end
        while running:
            for key, (process, end) in list(running.items()):
                start = time.perf_counter()
                process.send_signal(signal.SIGCONT)
                has_ended = select.select([end], [], [], TURN_SECONDS)[0]
                process.send_signal(signal.SIGSTOP)
                seconds[key] += time.perf_counter() - start
                if has_ended and running.pop(key)[0].wait() != 0:
                    raise NotComparable(
                        f"`detcheck {' '.join(commands[key])}` exited with {process.returncode}"
                    )
    return seconds


def ratios(above: Iterable[float], below: Iterable[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]
