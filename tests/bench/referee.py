"""Lets training processes take turns, so that all of them meet the same load on the machine."""

import math
import os
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from table import NotComparable

# By default glibc gives large buffers back and faults them in again, at a cost that varies by process.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_MMAP_MAX_": "0"}
PLAIN = "plain"

Command = Sequence[str | Path]


class Contender:
    def __init__(self, stack: ExitStack, name: str, command: Command) -> None:
        """The command gets one more word, for `turns.take_turns`."""
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(folder / "turns"))
        listener.listen()
        listener.settimeout(0.1)
        self._name = name
        self._log = folder / "log"
        with self._log.open("w") as log:
            process = subprocess.Popen(
                [*command, folder / "turns"],
                cwd=folder,
                stdout=log,
                stderr=log,
                env=os.environ | KEEP_FREED_MEMORY,
            )
        stack.callback(process.wait)
        stack.callback(process.terminate)
        while process.poll() is None:
            try:
                self._socket = stack.enter_context(listener.accept()[0])
            except TimeoutError:
                continue
            self._answers = stack.enter_context(self._socket.makefile())
            return
        raise self._failure()

    def take_turn(self, steps: int) -> tuple[float, float]:
        """The median step's seconds, and the last loss."""
        self._socket.sendall(f"{steps}\n".encode())
        if not (answer := self._answers.readline()):
            raise self._failure()
        seconds, loss = map(float, answer.split())
        return seconds, loss

    def _failure(self) -> NotComparable:
        return NotComparable(f"{self._name} failed:\n{self._log.read_text()}")


def step_seconds(commands: dict[str, Command], rounds: int, steps: int) -> dict[str, list[float]]:
    """For each round of turns. One of the commands is named PLAIN."""
    with ExitStack() as stack:
        contenders = {name: Contender(stack, name, command) for name, command in commands.items()}
        seconds: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(1 + rounds):
            turns = {name: contender.take_turn(steps) for name, contender in contenders.items()}
            for name, (taken, loss) in turns.items():
                if not math.isclose(loss, turns[PLAIN][1], rel_tol=1e-3):
                    raise NotComparable(f"{name} has the loss {loss}, and the plain run {turns[PLAIN][1]}")
                seconds[name].append(taken)
    # The first round loads code and starts threads.
    return {name: taken[1:] for name, taken in seconds.items()}
