"""Runs an exported step beside PyTorch's own, because the exporter drops some arguments in silence."""

from __future__ import annotations

import inspect
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from detcheck._check_process import executable
from detcheck._import.graph import Array
from detcheck._safetensors import read_safetensors

# One input of a Relu that rounds to the other side of zero can move a gradient by a hundredth.
_LARGEST_ERROR = 0.02
_ALL_ROUNDING = 1e-3  # Of the largest gradient.
_GRADIENT = "optimizer.momentum:"
_OUTPUT = "detcheck.output"
_BYTES_AS = {"F32": np.float32, "F64": np.float64, "I64": np.int64}


class _NoDropout(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (F.dropout, torch.dropout):
            return args[0]
        if func is F.scaled_dot_product_attention:
            return (
                func(*args[:4], 0.0, *args[5:], **kwargs)
                if args[4:]
                else func(*args, **kwargs | {"dropout_p": 0.0})
            )
        if func is F.multi_head_attention_forward:
            return func(**inspect.signature(func).bind(*args, **kwargs).arguments | {"dropout_p": 0.0})
        return func(*args, **kwargs)


@contextmanager
def _left_as_it_was(module: nn.Module) -> Iterator[None]:
    buffers = [
        (part, name, buffer)
        for part in module.modules()
        for name, buffer in part.named_buffers(recurse=False)
    ]
    values = [(tensor, tensor.detach().clone()) for tensor in (*module.parameters(), *module.buffers())]
    gradients = [(weight, weight.grad) for weight in module.parameters()]
    try:
        module.zero_grad()
        with torch.random.fork_rng({tensor.device for tensor, _ in values if tensor.is_cuda}):
            yield
    finally:
        for part, name, buffer in buffers:
            setattr(part, name, buffer)
        for tensor, value in values:
            tensor.data.copy_(value)
        for weight, gradient in gradients:
            weight.grad = gradient


def _in_pytorch(model: nn.Module, run: Callable[[], Tensor]) -> dict[str, Array] | None:
    """Gives None if something other than dropout draws."""
    with _left_as_it_was(model), torch.enable_grad():
        generator = torch.get_rng_state()
        with _NoDropout():
            output = run()
            if output.requires_grad:
                torch.autograd.backward(output.sum() if output.numel() == 1 else output.sin().sum())
        if not torch.equal(generator, torch.get_rng_state()):
            return None
        tensors = {_OUTPUT: output, **dict(model.named_parameters()), **dict(model.named_buffers())}
        tensors |= {_GRADIENT + name: w.grad for name, w in model.named_parameters() if w.grad is not None}
        return {name: tensor.numpy(force=True).copy() for name, tensor in tensors.items()}


def _trial_model(path: str, output: str, like: Array) -> dict[str, Any]:
    """One step without dropout that moves no weight. Its momentum is then the gradient."""
    with open(path, encoding="utf-8") as file:
        model: dict[str, Any] = json.load(file)
    for tensor in (
        t for section in ("inputs", "parameters", "state") for t in model.get(section, {}).values()
    ):
        if "file" in tensor:
            tensor["file"] = os.path.join(os.path.dirname(os.path.abspath(path)), tensor["file"])
    for node in model["forward"]:
        if node["op"] == "Dropout":
            del node["inputs"][2:]
    model.setdefault("state", {})[_OUTPUT] = {"fill": 0, "shape": like.shape, "dtype": like.dtype.name}
    model["forward"] += [
        {"name": "detcheck.keep", "op": "Assign", "inputs": [_OUTPUT, output]},
        {"name": "detcheck.terms", "op": "Identity" if like.size == 1 else "Sin", "inputs": [output]},
        {"name": "detcheck.loss", "op": "ReduceSum", "inputs": ["detcheck.terms"]},
    ]
    if "parameters" in model:
        model |= {"loss": "detcheck.loss", "optimizer": {"type": "SGD", "lr": 0, "momentum": 1}}
    return model | {"steps": 1}


def _in_detcheck(model: dict[str, Any]) -> dict[str, Array]:
    with tempfile.TemporaryDirectory() as folder:
        with open(os.path.join(folder, "model.json"), "w", encoding="utf-8") as file:
            json.dump(model, file)
        options = ["--kernels", "reference", "--probe", "none", "--save", "end.safetensors"]
        done = subprocess.run(
            [executable(), "record", "model.json", *options], cwd=folder, capture_output=True
        )
        if not os.path.exists(os.path.join(folder, "end.safetensors")):
            raise RuntimeError(os.fsdecode(done.stderr or done.stdout).strip().rpartition("\n")[2])
        return {
            name: np.frombuffer(data, _BYTES_AS[dtype])
            for name, dtype, data in read_safetensors(os.path.join(folder, "end.safetensors"))
            if dtype in _BYTES_AS
        }


def differences(model: nn.Module, run: Callable[[], Tensor], path: str, output: str) -> list[str]:
    """What the model file's first step gives otherwise. Raises RuntimeError if the two cannot be compared."""
    if any(weight.dtype in (torch.float16, torch.bfloat16) for weight in model.parameters()):
        raise RuntimeError("16-bit weights round too much")
    theirs = _in_pytorch(model, run)
    if theirs is None:
        raise RuntimeError("it draws random numbers other than dropout's")
    trial = _trial_model(path, output, theirs[_OUTPUT])
    if any("file" not in tensor for name, tensor in trial.get("inputs", {}).items() if name != "target"):
        raise RuntimeError("it draws random numbers other than dropout's")
    ours = _in_detcheck(trial)
    sizes = {
        name: float(np.linalg.norm(np.nan_to_num(array * 1.0, posinf=0, neginf=0)))
        for name, array in theirs.items()
    }
    floor = _ALL_ROUNDING * max(
        (size for name, size in sizes.items() if name.startswith(_GRADIENT)), default=0
    )
    found = []
    for name in (name for name in theirs if name in ours):
        expected = theirs[name].ravel()
        with np.errstate(invalid="ignore"):
            same = (ours[name] == expected) | (np.isnan(ours[name]) & np.isnan(expected))
            error = np.linalg.norm(np.where(same, 0, ours[name] - expected))
        is_gradient = name.startswith(_GRADIENT)
        if not error <= _LARGEST_ERROR * max(sizes[name], floor if is_gradient else 1e-6):
            shown = output if name == _OUTPUT else name.removeprefix(_GRADIENT)
            found.append(f"the gradient of `{shown}`" if is_gradient else f"`{shown}`")
    return found
