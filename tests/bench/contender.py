"""Trains a model file in eager PyTorch under one tool, a few steps each time that it is given its turn."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import torch
from model_file import ModelFile
from torch_model import TorchModel
from turns import take_turns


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

    def train_step(step: int) -> float:
        with TOOLS[tool]():
            return training.train_step(step)

    take_turns(address, train_step)


if __name__ == "__main__":
    main(*sys.argv[1:])
