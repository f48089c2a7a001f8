"""Trains a model file in eager PyTorch under one tool, a few steps each time that it is given its turn."""

import socket
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import torch
from model_file import ModelFile
from torch_model import TorchModel


@contextmanager
def debug_mode() -> Iterator[None]:
    from torch.utils._debug_mode import DebugMode

    with DebugMode(), DebugMode.log_tensor_hashes():
        yield


# What surrounds each step. detcheck needs nothing: it is the command that starts this program.
TOOLS: dict[str, Callable[[], AbstractContextManager[object]]] = {
    "none": nullcontext,
    "debug": debug_mode,
    "anomaly": lambda: torch.autograd.set_detect_anomaly(True),
}


def main(path: str, tool: str, threads: str, address: str) -> None:
    torch.set_num_threads(int(threads))
    training = TorchModel(ModelFile.read(Path(path)))
    step = 0
    with socket.socket(socket.AF_UNIX) as referee:
        referee.connect(address)
        for request in referee.makefile():
            seconds = []
            for _ in range(int(request)):
                start = time.perf_counter()
                with TOOLS[tool]():
                    loss = training.train_step(step)
                seconds.append(time.perf_counter() - start)
                step += 1
            referee.sendall(f"{statistics.median(seconds)} {loss}\n".encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
