"""PyTorch's private switches, in one place."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from detcheck._recorder.hooks import Function

C: Any = torch._C


@contextmanager
def unobserved() -> Iterator[None]:
    """For the probe's own ops outside the dispatcher, which no mode, subclass or autograd should see."""
    with C._DisableTorchDispatch(), C.DisableTorchFunction(), C._DisableAutocast(), torch.no_grad():
        yield


def skip_compilation(function: Function, *, callees: bool = True) -> None:
    """Keeps torch.compile from tracing a function. `torch.compiler.disable` takes seconds to import."""
    function = getattr(function, "__func__", function)
    frames = C._dynamo.eval_frame
    actions = frames._FrameAction
    strategy = frames._FrameExecStrategy(actions.SKIP, actions.SKIP if callees else actions.DEFAULT)
    frames.set_code_exec_strategy(function.__code__, strategy)
    vars(function)["_torchdynamo_disable"] = True
