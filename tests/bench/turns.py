"""A contender's side of `referee.py`."""

import socket
import statistics
import time
from collections.abc import Callable


def take_turns(address: str, train_step: Callable[[int], float]) -> None:
    """`train_step` takes the step's number, and gives its loss."""
    step = 0
    with socket.socket(socket.AF_UNIX) as referee:
        referee.connect(address)
        for request in referee.makefile():
            seconds = []
            for _ in range(int(request)):
                start = time.perf_counter()
                loss = train_step(step)
                seconds.append(time.perf_counter() - start)
                step += 1
            referee.sendall(f"{statistics.median(seconds)} {loss}\n".encode())
