"""Sums, norms, moments, softmax and scans."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.kernels.engine import Formula, run, working_type
from detcheck._adapters.torch.kernels.rules import Native, axis_of, composed, require, require_floats, rule
from detcheck._kernels.terms import Term, op, where

Axes = tuple[int, ...]


def _axes_of(x: Tensor, dim: int | Sequence[int] | None) -> Axes:
    dims = [dim] if isinstance(dim, int) else dim or range(x.dim())
    return tuple(axis_of(one, x.dim()) for one in dims)[: len(dims) if x.dim() else 0]


def _reduce(
    formula: Formula, x: Tensor, dim: Any, keepdim: bool, *numbers: float, count: int = 1, **options: Any
) -> Any:
    require_floats(x)
    axes = _axes_of(x, dim)
    results = [
        x.new_empty([1 if at in axes else size for at, size in enumerate(x.shape)]) for _ in range(count)
    ]
    run(formula, (x, *numbers), results, axes=axes, **options)
    results = [one if keepdim else one.squeeze(axes) for one in results]
    return results[0] if count == 1 else tuple(results)


def _in_type(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    return x if dtype is None else x.to(dtype)


def _is_whole(x: Tensor, dtype: torch.dtype | None = None) -> bool:
    dtype = dtype or x.dtype
    return not (dtype.is_floating_point or dtype.is_complex)


def _sum_of(x: Term, axes: Axes) -> Term:
    """Adding 0 makes a sum of -0 into 0, as PyTorch's is."""
    return x.sum(axes) + 0


def _sum_of_numbers(x: Term, axes: Axes) -> Term:
    return _sum_of(where(x.is_nan(), 0, x), axes)


@rule("sum")
def total(x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
    return Native.EXACT if _is_whole(x, dtype) else _reduce(_sum_of, _in_type(x, dtype), dim, keepdim)


@rule("nansum")
def _nansum(x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
    return _reduce(_sum_of_numbers, _in_type(x, dtype), dim, keepdim)


@rule("mean")
def _mean(x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
    return _reduce(Term.mean, _in_type(x, dtype), dim, keepdim)


def _extremum_of(x: Term, axes: Axes, name: str) -> Term:
    return op(name, x, axes)


def _extremum(name: str, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    if _is_whole(x) or x.numel() == 0:
        return Native.EXACT
    return _reduce(_extremum_of, x, dim, keepdim, name=name)


rule("amax", "max.default", "max.unary_out")(partial(_extremum, "ReduceMax"))
rule("amin", "min.default", "min.unary_out")(partial(_extremum, "ReduceMin"))


def _moments_of(x: Term, freedom: Term, axes: Axes, is_deviation: bool) -> tuple[Term, Term]:
    mean = x.mean(axes)
    centred = x - mean
    variance = (centred * centred).sum(axes) / freedom
    return variance.sqrt() if is_deviation else variance, mean


def _moments(
    is_deviation: bool,
    count: int,
    x: Tensor,
    dim: Any = None,
    *,
    correction: Any = None,
    keepdim: bool = False,
) -> Any:
    freedom = math.prod(x.shape[axis] for axis in _axes_of(x, dim)) - (
        1 if correction is None else correction
    )
    return _reduce(_moments_of, x, dim, keepdim, max(freedom, 0), count=count, is_deviation=is_deviation)


for _name in ("var", "std"):
    rule(_name)(partial(_moments, _name == "std", 1))
    rule(f"{_name}_mean")(partial(_moments, _name == "std", 2))


def _norm_of(x: Term, axes: Axes, order: float, takes_root: bool) -> Term:
    if math.isinf(order):
        return op("ReduceMax" if order > 0 else "ReduceMin", abs(x), axes)
    if order in (0, 1):
        return (abs(x) if order else op("Sign", abs(where(x.is_nan(), 1, x)))).sum(axes)
    powers = (x * x if order == 2 else op("Pow", abs(x), order)).sum(axes)
    return powers if not takes_root else powers.sqrt() if order == 2 else op("Pow", powers, 1 / order)


@rule("linalg_vector_norm")
def _norm(
    x: Tensor,
    order: Any = 2,
    dim: Any = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
    takes_root: bool = True,
) -> Any:
    require(x.numel() or 0 <= order < math.inf)
    return _reduce(_norm_of, _in_type(x, dtype), dim, keepdim, order=float(order), takes_root=takes_root)


@rule("_foreach_max")
def _maxima(tensors: list[Tensor]) -> Any:
    if all(_is_whole(one) for one in tensors) or not all(one.numel() for one in tensors):
        return Native.EXACT
    return [one.amax() if _is_whole(one) else _extremum("ReduceMax", one) for one in tensors]


@rule("_foreach_norm")
def _norms(tensors: list[Tensor], order: Any = 2, dtype: Any = None) -> list[Tensor]:
    return [_norm(one, order, dtype=dtype) for one in tensors]


@rule("_foreach_powsum")
def _sums_of_powers(tensors: list[Tensor], order: Any = 2, dtype: Any = None) -> list[Tensor]:
    return [_norm(one, order, dtype=dtype, takes_root=False) for one in tensors]


rule("linalg__powsum")(partial(_norm, takes_root=False))


def _log_sum_of(x: Term, axes: Axes) -> Term:
    peak = op("ReduceMax", x, axes)
    shift = where(peak.is_inf(), 0, peak)
    return (x - shift).exp().sum(axes).log() + shift


@rule("logsumexp")
def _logsumexp(x: Tensor, dim: Any, keepdim: bool = False) -> Any:
    return _reduce(_log_sum_of, x.to(torch.get_default_dtype()) if _is_whole(x) else x, dim, keepdim)


def _along(formula: Formula, tensors: Sequence[Tensor], dim: int, dtype: torch.dtype) -> Tensor:
    require_floats(tensors[0])
    result = tensors[0].new_empty(tensors[0].shape, dtype=dtype)
    *inputs, target = torch.atleast_1d(*tensors, result) if not result.dim() else (*tensors, result)
    run(formula, inputs, (target,), working_type(tensors[0].dtype), axis=axis_of(dim, result.dim()))
    return result


def _softmax_of(x: Term, axis: int) -> Term:
    return op("Softmax", x, axis=axis)


def _log_softmax_of(x: Term, axis: int) -> Term:
    return op("LogSoftmax", x, axis=axis)


def _safe_softmax_of(x: Term, axis: int) -> Term:
    return where(op("ReduceMax", x, [axis]).equals(-math.inf), 0, _softmax_of(x, axis))


def _softmax_gradient(gradient: Term, y: Term, axis: int) -> Term:
    return y * (gradient - (gradient * y).sum((axis,)))


def _log_softmax_gradient(gradient: Term, y: Term, axis: int) -> Term:
    summed = gradient.sum((axis,))
    return gradient - y.exp() * summed


def _softmax(formula: Formula, x: Tensor, dim: int, widens: bool) -> Tensor:
    return _along(formula, (x,), dim, torch.float32 if widens else x.dtype)


def _softmax_backward(formula: Formula, gradient: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return _along(formula, (gradient, y), dim, dtype)


rule("_softmax")(partial(_softmax, _softmax_of))
rule("_log_softmax")(partial(_softmax, _log_softmax_of))
rule("_softmax_backward_data")(partial(_softmax_backward, _softmax_gradient))
rule("_log_softmax_backward_data")(partial(_softmax_backward, _log_softmax_gradient))


@rule("_safe_softmax")
def _safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return _along(_safe_softmax_of, (_in_type(x, dtype),), dim, dtype or x.dtype)


def _running_sum(x: Term, axis: int) -> Term:
    return op("CumSum", x, axis)


@rule("cumsum")
def _cumsum(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    return (
        Native.EXACT
        if _is_whole(x, dtype)
        else _along(_running_sum, (_in_type(x, dtype),), dim, dtype or x.dtype)
    )


def _scan(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: int) -> Tensor:
    """In the order of `CumSum`."""
    require_floats(x)
    result = x.to(working_type(x.dtype), copy=True, memory_format=torch.contiguous_format)
    lines = torch.atleast_1d(result).movedim(dim, 0)
    distance = 1
    while distance < len(lines):
        lines[distance:] = combine(lines[:-distance], lines[distance:])
        distance *= 2
    return result.to(x.dtype)


@rule("cumprod")
def _cumprod(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    return Native.EXACT if _is_whole(x, dtype) else _scan(torch.mul, _in_type(x, dtype), dim)


composed("logcumsumexp", "_logcumsumexp")(partial(_scan, torch.logaddexp))


@rule("prod")
def _prod(
    x: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Any:
    if _is_whole(x, dtype) or x.numel() == 0:
        return Native.EXACT
    x = _in_type(x, dtype)
    require_floats(x)
    factors = (x.flatten() if dim is None else torch.atleast_1d(x).movedim(dim, 0)).to(working_type(x.dtype))
    while (half := len(factors) // 2) > 0:
        factors = torch.cat([factors[:half] * factors[half : 2 * half], factors[2 * half :]])
    result = factors[0].to(x.dtype, copy=True, memory_format=torch.contiguous_format)
    return result.unsqueeze(dim) if keepdim and dim is not None and x.dim() else result
