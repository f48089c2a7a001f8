"""Keeps in an exported graph what PyTorch's tracing would forget."""

import os
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.fx.traceback import preserve_node_meta, set_stack_trace
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from detcheck._import.pytorch.decompositions import DECOMPOSITIONS
from detcheck._recorder.place import Owner, owner_of

_TORCH = (os.path.dirname(torch.__file__) + "/",)
_READ_DATA = vars(torch._C.TensorBase)["data"].__get__
_WRITE_DATA = vars(torch._C.TensorBase)["data"].__set__


class CallerLines(TorchFunctionMode):
    """PyTorch keeps only the lines of functions that are named `forward`."""

    def __init__(self, outermost: FrameType) -> None:
        self._outermost = outermost

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        lines = []
        for frame, line in traceback.walk_stack(sys._getframe()):
            if frame is self._outermost:
                break
            file, function = frame.f_code.co_filename, frame.f_code.co_name
            if function == "forward" or owner_of(file, _TORCH) is not Owner.RUNTIME:
                lines.append(f'File "{file}", line {line}, in {function}\n')
        # In place of the innermost line's code.
        called = (
            f"upsample_{kwargs['mode']}"
            if func is torch.nn.functional.interpolate
            else getattr(func, "__name__", "")
        )
        with preserve_node_meta():
            set_stack_trace([*lines[::-1], called])
            return func(*args, **(kwargs or {}))


def _stopped(tensor: Any) -> Any:
    if not isinstance(tensor, torch.Tensor) or not tensor.is_floating_point():
        return tensor
    stopped = torch.onnx.ops.symbolic(
        "detcheck::StopGradient", (tensor,), dtype=tensor.dtype, shape=tensor.shape, version=1
    )
    return stopped.to(tensor.device)


class GradientStops(TorchFunctionMode):
    """ONNX has no gradients, so an export would forget where PyTorch cuts them off."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (torch.detach, torch.Tensor.detach, _READ_DATA) and args:
            # A buffer's `.data` is there to be written to, so it must be no copy.
            return _stopped(args[0]) if args[0].requires_grad else args[0]
        if func == _WRITE_DATA and not args[0].requires_grad:
            args[0].copy_(args[1])
            return None
        result = DECOMPOSITIONS[func](*args, **kwargs) if func in DECOMPOSITIONS else None
        if result is None:
            result = func(*args, **kwargs)
        if not torch.is_grad_enabled():
            is_in_place = bool(args) and result is args[0]
            return result if is_in_place else tree_map(_stopped, result)
        if func is torch.nn.functional.embedding and kwargs.get("padding_idx") is not None:
            indices, table = args
            return torch.where(
                (indices == kwargs["padding_idx"] % len(table))[..., None], _stopped(result), result
            )
        return result
