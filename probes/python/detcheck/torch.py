"""For PyTorch programs. Importing this does not import PyTorch."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from detcheck._recorder.hooks import Hooks
from detcheck._recorder.versions import PYTORCH

__all__ = ["export", "pin", "reference"]


def export(
    model: Any,
    example_inputs: Any,
    path: str | os.PathLike[str],
    *,
    loss: str | Callable[..., Any] | None = None,
    target: Any = None,
    optimizer: Any = "Adam",
    steps: int = 3,
) -> None:
    """Writes a model file that trains `model` on the example, with its weights beside it.

    `example_inputs` is a tensor, a tuple of arguments or a dict of keyword arguments. `loss` is a function of
    the model's output, and of `target` if there is one, or a name as `detcheck import --loss` takes it.
    `optimizer` is one of `torch.optim`, a name, a dict as in a model file, or None.

    A model in evaluation mode is exported in training mode, and left as it was. Needs the packages onnx and
    onnxscript. Raises ValueError for what a model file cannot express, and warns if its first step is not
    PyTorch's.
    """
    from detcheck._import.pytorch.export import export_model

    export_model(model, example_inputs, os.fspath(path), loss, target, optimizer, steps)


def pin() -> AbstractContextManager[object]:
    """Makes the ops in a `with` block repeat, in backward too, each on the cheapest kernel that does.

    That is PyTorch's deterministic algorithm, or detcheck's reference kernel where PyTorch has none. Other
    ops keep their fast ones. Attention does not use cuDNN there, and convolutions are not benchmarked. It
    works in and round compiled code.
    """
    import torch

    from detcheck._adapters.torch.pins import PinnedBlock, marking_as_pinned

    return marking_as_pinned() if torch.compiler.is_compiling() else PinnedBlock()


def reference() -> AbstractContextManager[object]:
    """Runs PyTorch's ops on detcheck's reference kernels, which give the same bits on every machine.

    It takes effect at once, for this thread and for those that start later. It lasts for the whole process,
    or until the end of a `with` block, which should hold the backward pass and the update too. An op that has
    no reference kernel runs on PyTorch's deterministic one, and is named in a warning.
    """
    import torch  # noqa: F401  (Importing it imports parts of the adapter, which must not be half loaded.)

    from detcheck._adapters.torch.kernels.mode import Reference

    return Reference()


def _teach_inductor(torch: Any) -> None:
    if not PYTORCH.is_too_old(torch.__version__):
        from detcheck._adapters.torch.compiled import pins

        pins.install()


# It cannot wait for the first `pin()`, which torch.compile only traces.
Hooks().when_imported(PYTORCH.module, _teach_inductor)
