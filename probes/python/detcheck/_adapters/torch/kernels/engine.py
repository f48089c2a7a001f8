"""Runs a formula on PyTorch's tensors, on their device, its current stream and PyTorch's threads."""

from __future__ import annotations

import ctypes
import os
import platform
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.internals import NATIVE_LIBRARY
from detcheck._adapters.torch.tensors import name_of_type
from detcheck._kernels.library import (
    CUDA_MODULE,
    ON_CUDA,
    ON_HOST,
    Device,
    Layout,
    Plan,
    Uncovered,
    address_bytes,
)
from detcheck._kernels.terms import Graph, Term

Formula = Callable[..., Any]  # From terms, and options, to a term for each output.
_NUMBER = Layout("float64", (), (), ON_HOST, 0)
_OLDEST_CARD = (8, 0)


class Cpu:
    """A kind of device. Each value of `state` gets a `Device` of its own."""

    def has_kernels(self, _device: torch.device) -> bool:
        return True

    def state(self, _device: torch.device) -> int:
        return torch.get_num_threads()

    def open(self, _device: torch.device, state: int) -> Device:
        isa = None
        if platform.machine() == "x86_64" and "ATEN_CPU_CAPABILITY" in os.environ:
            isa = {"DEFAULT": "scalar", "AVX2": "avx2"}.get(torch.backends.cpu.get_cpu_capability())
        return Device.cpu(state, isa, getattr(ctypes.CDLL(NATIVE_LIBRARY), "GOMP_parallel", None))


class Cuda(Cpu):
    def has_kernels(self, device: torch.device) -> bool:
        is_built = CUDA_MODULE.exists() and torch.version.hip is None
        return is_built and torch.cuda.get_device_capability(device) >= _OLDEST_CARD

    def state(self, device: torch.device) -> int:
        # The kernels select their card, and a capture cannot hold their waits and uploads.
        if device.index != torch.cuda.current_device():
            raise _OnAnotherCard
        if torch.cuda.is_current_stream_capturing():
            raise Uncovered("a CUDA graph is being captured")
        return int(torch.cuda.current_stream(device).cuda_stream)

    def open(self, device: torch.device, state: int) -> Device:
        return Device.gpu(device.index, state)


class _OnAnotherCard(Exception):
    pass


KINDS = {"cpu": Cpu(), "cuda": Cuda()}
_opened = threading.local()


def has_kernels(device: torch.device) -> bool:
    return device.type in KINDS and KINDS[device.type].has_kernels(device)


def _on_device(device: torch.device, work: Callable[..., None], *arguments: Any) -> None:
    kind = KINDS.get(device.type)
    if kind is None:
        raise Uncovered(f"the kernels do not run on {device.type}")
    try:
        key = (device, kind.state(device))
    except _OnAnotherCard:
        with torch.cuda.device(device):
            return _on_device(device, work, *arguments)
    opened = vars(_opened).setdefault("devices", {})
    if key not in opened:
        opened[key] = kind.open(*key)
    return work(opened[key], *arguments)


@lru_cache(maxsize=1 << 14)
def _layout_of(
    dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int], device: torch.device
) -> Layout:
    place = (ON_CUDA, device.index) if device.type == "cuda" else (ON_HOST, 0)
    return Layout(name_of_type(dtype), shape, strides, *place)


def working_type(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype is torch.float64 else torch.float32


def shape_only(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An input of `run` whose values do not matter."""
    return torch.empty(shape, dtype=working_type(dtype), device="meta")


@lru_cache(maxsize=1 << 12)
def _plan_of(
    formula: Formula,
    types: tuple[Any, ...],
    count: int,
    working: torch.dtype,
    is_backward: bool,
    options: tuple[tuple[str, Any], ...],
) -> Plan:
    """`types` has those of `count` inputs, and then those of the outputs."""
    graph = Graph()
    inputs = [dtype and graph.input(name_of_type(dtype)) for dtype in types[:count]]
    terms = [
        term.cast(name_of_type(working))
        if dtype and dtype.is_floating_point and dtype is not working
        else term
        for term, dtype in zip(inputs, types)
    ]
    if is_backward:
        backward = {"of": formula(*terms[1:], **dict(options)).name, "gradient": terms[0].name}
        return graph.plan(
            [f"grad:{one.name}" for one, dtype in zip(inputs[1:], types[count:]) if dtype], backward
        )
    results = formula(*terms, **dict(options))
    pairs = zip([results] if isinstance(results, Term) else results, types[count:])
    return graph.plan(
        [
            (term if dtype is working else term.cast(name_of_type(dtype))).name
            for term, dtype in pairs
            if dtype
        ]
    )


def run(
    formula: Formula,
    inputs: Sequence[Any],
    outputs: Sequence[Tensor | None],
    working: torch.dtype | None = None,
    is_backward: bool = False,
    **options: Any,
) -> None:
    """Inputs are tensors, numbers or None. The formula gets their floats in the working type.

    An output that is None is not worked out. Each value of the options makes a plan of its own. Backward,
    the first input is the gradient of the formula's result, and the outputs are those of its other inputs.
    """
    first = next((one for one in outputs if one is not None), None)
    if first is None:
        return
    device = first.device
    types: list[torch.dtype | None] = []
    parts: list[bytes] = []
    kept: list[object] = []
    for one in (*inputs, *outputs):
        if isinstance(one, Tensor):
            dtype, own = one.dtype, one.device
            if own != device and one.dim() and not one.is_meta:
                raise Uncovered("its operands are on several devices")
            layout = _layout_of(dtype, one.shape, one.stride(), own)
            types.append(dtype)
            kept.append(layout)
            parts += (address_bytes(one.data_ptr()), layout.bytes)
        elif one is None:
            types.append(None)
        else:
            number = ctypes.c_double(one)
            types.append(torch.float64)
            kept.append(number)
            parts += (address_bytes(ctypes.addressof(number)), _NUMBER.bytes)
    working = working or working_type(first.dtype)
    plan = _plan_of(formula, tuple(types), len(inputs), working, is_backward, tuple(options.items()))
    _on_device(device, Device.run, plan, b"".join(parts))


def draw(tensor: Tensor, kind: str, first: float, second: float, key: int) -> Tensor:
    layout = _layout_of(tensor.dtype, tensor.shape, tensor.stride(), tensor.device)
    _on_device(
        tensor.device, Device.draw, kind, first, second, key, address_bytes(tensor.data_ptr()) + layout.bytes
    )
    return tensor
