"""Runs an elementwise formula with PyTorch's rules for the type, the shape and the strides of its result."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.kernels.engine import Formula, run
from detcheck._adapters.torch.kernels.rules import require


def float_type_of(operands: Sequence[Any]) -> torch.dtype | None:
    """Of their result, or None if it is whole."""
    tensors = [one for one in operands if isinstance(one, Tensor)]
    dtype = tensors[0].dtype
    if dtype.is_floating_point and all(one.dtype is dtype for one in tensors):
        return dtype
    require(not any(one.is_complex() for one in tensors))
    floats = [one for one in tensors if one.is_floating_point()]
    if floats := [one for one in floats if one.dim()] or floats:
        return reduce(torch.promote_types, (one.dtype for one in floats))
    return torch.get_default_dtype() if any(isinstance(one, (float, complex)) for one in operands) else None


@lru_cache(maxsize=1 << 12)
def _broadcast(shapes: tuple[Sequence[int], ...]) -> tuple[int, ...]:
    rank = max(map(len, shapes))
    axes = zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes))
    return tuple(min(sizes, key=lambda size: size == 1) for sizes in axes)


@lru_cache(maxsize=1 << 12)
def _order_of_axes(shape: tuple[int, ...], all_strides: tuple[tuple[int, ...], ...]) -> tuple[int, ...]:
    """Outermost first. For each pair of axes, the first operand that tells them apart decides."""

    def comparison(inner: int, outer: int) -> int:
        for strides in all_strides:
            if strides[inner] and strides[outer]:
                if strides[inner] != strides[outer]:
                    return strides[inner] - strides[outer]
                if shape[inner] > shape[outer]:
                    return 1
        return 0

    order = list(range(len(shape)))[::-1]
    for start in range(1, len(order)):
        moved = start
        for earlier in range(start - 1, -1, -1):
            if (sign := comparison(order[earlier], order[moved])) < 0:
                break
            if sign > 0:
                order[earlier], order[moved], moved = order[moved], order[earlier], earlier
    return tuple(order[::-1])


def _without_repeats(tensor: Tensor) -> Tensor:
    sizes = [size if stride else min(size, 1) for size, stride in zip(tensor.shape, tensor.stride())]
    return tensor.as_strided(sizes, tensor.stride())


def elementwise(
    formula: Formula, *operands: Any, out: Tensor | None = None, in_float64: bool = False, **options: Any
) -> Tensor:
    """Whole numbers become floats."""
    dtype = float_type_of(operands) or torch.get_default_dtype()
    working = torch.float64 if in_float64 or dtype is torch.float64 else torch.float32
    # A count without axes is taken as a number is: it may be too large for float16.
    inputs = [
        one.to(dtype if one.dim() else working)
        if isinstance(one, Tensor) and not one.is_floating_point()
        else one
        for one in operands
    ]
    tensors = [one for one in inputs if isinstance(one, Tensor)]
    shape = _broadcast(tuple(one.shape for one in tensors))
    device = next((one.device for one in tensors if not one.is_cpu), tensors[0].device)
    require(out is None or out.is_floating_point())
    if all(one.is_contiguous() for one in tensors):
        result = torch.empty(shape, dtype=dtype, device=device) if out is None else out
        run(formula, inputs, (result,), working, **options)
        return result

    # The kernels see the axes in the order of memory, so that a transposed operand needs no copy.
    strides = tuple(one.expand(shape).stride() for one in (tensors if out is None else (out, *tensors)))
    order = _order_of_axes(shape, strides)
    result = torch.empty_permuted(shape, order, dtype=dtype, device=device) if out is None else out
    compact = [
        _without_repeats(one.expand(shape)).permute(order) if isinstance(one, Tensor) and one.dim() else one
        for one in inputs
    ]
    target = result.permute(order)
    if _broadcast(tuple(one.shape for one in compact if isinstance(one, Tensor))) != target.shape:
        first = next(at for at, one in enumerate(compact) if isinstance(one, Tensor) and one.dim())
        compact[first] = compact[first].expand(target.shape)
    run(formula, compact, (target,), working, **options)
    return result
