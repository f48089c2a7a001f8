"""Ops that combine elements at places which indices give."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.kernels.engine import run, working_type
from detcheck._adapters.torch.kernels.rules import Native, axis_of, composed, require, require_floats, rule
from detcheck._kernels.terms import Term, op

# The engine's name for each of PyTorch's reductions, and the value that changes nothing.
_REDUCTIONS = {
    **dict.fromkeys(("sum", "add", "mean"), ("add", 0.0)),
    **dict.fromkeys(("prod", "multiply"), ("mul", 1.0)),
    "amax": ("max", -math.inf),
    "amin": ("min", math.inf),
}


def _by_rows(base: Term, rows: Term, updates: Term, factor: Term | None, reduction: str) -> Term:
    scaled = updates if factor is None else updates * factor
    return op("ScatterND", base, op("Unsqueeze", rows, [1]), scaled, reduction=reduction)


def _by_elements(base: Term, index: Term, updates: Term, axis: int, reduction: str) -> Term:
    return op("ScatterElements", base, index, updates, axis=axis, reduction=reduction)


def _checked(index: Tensor) -> Tensor:
    """The engine would count a negative one from the end."""
    require(not index.is_floating_point() and (index.numel() == 0 or index.min() >= 0))
    return index.long()


def _scatter_rows(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduction: str, factor: Any = None
) -> Tensor:
    require_floats(x, source)
    require(index.dim() <= 1)
    result = x.new_empty(x.shape)
    base, updates, target = (one.movedim(dim, 0) for one in torch.atleast_1d(x, source, result))
    run(_by_rows, (base, _checked(index).flatten(), updates, factor), (target,), reduction=reduction)
    return result


def scatter_elements(x: Tensor, dim: int, index: Tensor, source: Tensor, reduction: str = "add") -> Tensor:
    require_floats(x, source)
    if index.numel() == 0:
        return x.clone()
    result = x.new_empty(x.shape)
    base, index, source, target = torch.atleast_1d(x, _checked(index), source, result)
    updates = source[tuple(map(slice, index.shape))]
    run(_by_elements, (base, index, updates), (target,), axis=axis_of(dim, x.dim()), reduction=reduction)
    return result


def _segment_sums(rows: Term, ids: Term, count: Term) -> Term:
    return op("UnsortedSegmentSum", rows, ids, count)


def sum_rows(rows: Tensor, ids: Tensor, count: int) -> Tensor:
    """Row i of the result is the sum of those whose id is i. A negative id drops its row."""
    require_floats(rows)
    result = rows.new_empty((count, *rows.shape[ids.dim() :]))
    run(_segment_sums, (rows, ids, torch.tensor(count, device="cpu")), (result,))
    return result


def _quotient(sums: Tensor, counts: Tensor) -> Tensor:
    result = torch.empty_like(sums)
    run(Term.__truediv__, (sums, counts.to(working_type(sums.dtype))), (result,))
    return result


rule("scatter_add")(scatter_elements)


@rule("scatter")
def _scatter(x: Tensor, dim: int, index: Tensor, source: Any, *, reduce: str | None = None) -> Any:
    if reduce is None:
        return Native.IN_ORDER if isinstance(source, Tensor) else Native.EXACT
    updates = source if isinstance(source, Tensor) else x.new_full(index.shape, source)
    return scatter_elements(x, dim, index, updates, _REDUCTIONS[reduce][0])


def _reduced(
    scatter: Callable[..., Tensor], x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, keeps: bool
) -> Tensor:
    reduction, neutral = _REDUCTIONS[how]
    if keeps and how != "mean":
        return scatter(x, dim, index, source, reduction)
    wide = working_type(x.dtype)
    counts = scatter(
        x.new_zeros(x.shape, dtype=wide), dim, index, source.new_ones(source.shape, dtype=wide), "add"
    )
    result = scatter(x if keeps else x.masked_fill(counts > 0, neutral), dim, index, source, reduction)
    return _quotient(result, (counts + keeps).clamp(min=1)) if how == "mean" else result


@rule("scatter_reduce")
def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, *, include_self: bool = True
) -> Tensor:
    return _reduced(scatter_elements, x, dim, index, source, how, include_self)


@rule("index_reduce")
def _index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, *, include_self: bool = True
) -> Tensor:
    return _reduced(_scatter_rows, x, dim, index, source, how, include_self)


@rule("index_add")
def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    return _scatter_rows(x, dim, index, source, "add", None if alpha == 1 else alpha)


@rule("index_copy")
def _index_copy(*_arguments: Any) -> Native:
    return Native.IN_ORDER


@rule("index_put", "_unsafe_index_put", "_index_put_impl")
def _index_put(
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    _unsafe: bool = False,
) -> Any:
    if not accumulate:
        return Native.IN_ORDER
    rank = sum(
        one.dim() if one is not None and one.dtype in (torch.bool, torch.uint8) else 1 for one in indices
    )
    count, rest = math.prod(x.shape[:rank]), x.shape[rank:]
    rows = torch.ops.aten.index(torch.arange(count, device=x.device).view(x.shape[:rank]), indices)
    while values.dim() > rows.dim() + len(rest) and values.shape[0] == 1:
        values = values[0]
    updates = values.to(x.device).expand((*rows.shape, *rest)).reshape(rows.numel(), *rest)
    return _scatter_rows(x.reshape(count, *rest), 0, rows.flatten(), updates, "add").view(x.shape)


@composed("put")
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    require(index.numel() == source.numel() and index.dtype is torch.int64)
    return x.flatten().index_put((index.flatten(),), source.flatten(), accumulate).view(x.shape)


@rule("embedding_dense_backward")
def embedding_gradient(
    gradient: Tensor, indices: Tensor, count: int, padding: int, by_frequency: bool
) -> Tensor:
    result = sum_rows(gradient, indices.masked_fill(indices == padding, -1), count)
    if by_frequency:
        return _quotient(result, indices.flatten().bincount(minlength=count).clamp(min=1)[:, None])
    return result


@rule("bincount")
def _bincount(x: Tensor, weights: Tensor | None = None, least: int = 0) -> Any:
    if weights is None or x.numel() == 0:
        return Native.EXACT
    require(x.dim() == 1 and x.shape == weights.shape and least >= 0)
    weights = weights if weights.dtype is torch.float32 else weights.double()
    return sum_rows(weights, _checked(x), max(least, int(x.max()) + 1))


def _histogram(x: Term, low: Term, high: Term, bins: int) -> Term:
    return op("Histogram", x, low, high, bins=bins)


@rule("histc")
def _histc(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    if low == high and x.numel():
        low, high = float(x.min()), float(x.max())
    if low == high:
        low, high = low - 1, high + 1
    require(math.isfinite(low) and math.isfinite(high) and low < high)
    counts = x.new_empty(bins, dtype=torch.int64)
    values = x if x.is_floating_point() else x.double()
    run(_histogram, (values, low, high), (counts,), working_type(values.dtype), bins=bins)
    return counts.to(x.dtype)
