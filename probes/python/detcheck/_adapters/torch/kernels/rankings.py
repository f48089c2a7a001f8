"""Ops that choose among equal elements. Here the earlier one always comes first."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from detcheck._adapters.torch.kernels.rules import require, rule

Ranked = tuple[Tensor, Tensor]


@rule("sort.default", "sort.values")
def _sort(x: Tensor, dim: int = -1, descending: bool = False) -> Ranked:
    values, indices = torch.sort(x, stable=True, dim=dim, descending=descending)
    return values, indices


@rule("sort.stable", "sort.values_stable")
def _sort_with_choice(
    x: Tensor, *, dim: int = -1, descending: bool = False, **_stable: bool | None
) -> Ranked:
    return _sort(x, dim, descending)


@rule("topk")
def _topk(x: Tensor, count: int, dim: int = -1, largest: bool = True, _sorted: bool = True) -> Ranked:
    require(0 <= count <= torch.atleast_1d(x).shape[dim])
    values, indices = (
        one.narrow(dim, 0, count).clone(memory_format=torch.contiguous_format) if x.dim() else one
        for one in _sort(x, dim, largest)
    )
    return values, indices


def _at_ranks(x: Tensor, ranks: Tensor, dim: int, keepdim: bool) -> Ranked:
    values, indices = (one.gather(dim, ranks) for one in _sort(torch.atleast_1d(x), dim))
    return (values, indices) if keepdim and x.dim() else (values.squeeze(dim), indices.squeeze(dim))


def _count_of_numbers(x: Tensor, dim: int) -> Tensor:
    return torch.sum(~torch.atleast_1d(x).isnan(), dim, keepdim=True)


@rule("kthvalue")
def _kthvalue(x: Tensor, rank: int, dim: int = -1, keepdim: bool = False) -> Ranked:
    require(1 <= rank <= torch.atleast_1d(x).shape[dim])
    return _at_ranks(x, _count_of_numbers(x, dim).fill_(rank - 1), dim, keepdim)


def _median(skips_nan: bool, x: Tensor, dim: int, keepdim: bool = False) -> Ranked:
    count = _count_of_numbers(x, dim)
    middle = ((count - 1) // 2).clamp(min=0)
    has_nan = count < torch.atleast_1d(x).shape[dim]
    return _at_ranks(x, middle if skips_nan else torch.where(has_nan, count, middle), dim, keepdim)


rule("median.dim", "median.dim_values")(partial(_median, False))
rule("nanmedian.dim", "nanmedian.dim_values")(partial(_median, True))
