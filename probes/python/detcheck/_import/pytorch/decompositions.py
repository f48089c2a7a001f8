"""Functions that PyTorch's exporter gets wrong or makes unstable, written with ones that it gets right."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _reduced(losses: Tensor, reduction: str, count: Any) -> Tensor:
    total: Tensor = losses.sum() if reduction == "sum" else losses.sum() / count
    return losses if reduction == "none" else total


def _cross_entropy(input: Tensor, target: Tensor, **options: Any) -> Tensor | None:
    smoothing, weight, reduction = options["label_smoothing"], options["weight"], options["reduction"]
    if not smoothing and not target.is_floating_point():
        return None
    axis = min(1, input.dim() - 1)
    logs = input.log_softmax(axis)
    weighted = logs if weight is None else logs * weight.view(-1, *[1] * (input.dim() - 2))
    if target.is_floating_point():
        losses = -(weighted * (target * (1 - smoothing) + smoothing / input.shape[axis])).sum(axis)
        return _reduced(losses, reduction, losses.numel())
    counts = target != options["ignore_index"]
    own = F.nll_loss(logs, target, weight, ignore_index=options["ignore_index"], reduction="none")
    losses = own * (1 - smoothing) - torch.where(counts, weighted.mean(axis), 0) * smoothing
    shares = counts if weight is None else weight[target * counts] * counts
    return _reduced(losses, reduction, shares.sum())


def _binary_cross_entropy(input: Tensor, target: Tensor, **options: Any) -> Tensor:
    def log(x: Tensor) -> Tensor:
        return torch.where(x == 0, -100, torch.where(x == 0, 1, x).log().clamp(min=-100))

    losses = -(target * log(input) + (1 - target) * log(1 - input))
    weight = options["weight"]
    return _reduced(losses if weight is None else losses * weight, options["reduction"], losses.numel())


def _scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor | None:
    if reduce != "mean" or not input.is_floating_point():
        return None
    counts = torch.zeros_like(input).scatter_add(dim, index, torch.ones_like(src))
    if include_self:
        return input.scatter_add(dim, index, src) / (counts + 1)
    return torch.where(counts > 0, 0, input).scatter_add(dim, index, src) / counts.clamp(min=1)


def _scatter_reduce_in_place(input: Tensor, *args: Any, **kwargs: Any) -> Tensor | None:
    result = _scatter_reduce(input, *args, **kwargs)
    return None if result is None else input.copy_(result)


def _logaddexp(input: Tensor, other: Tensor) -> Tensor:
    return torch.maximum(input, other) + F.softplus(-torch.where(input == other, 0, input - other).abs())


def _arange(*bounds: Any, **options: Any) -> Tensor | None:
    if {type(bound) for bound in bounds} != {int, float}:
        return None
    floats: list[Any] = [float(bound) for bound in bounds]
    return torch.arange(*floats, **options)


# Each gives None where the exporter's own form will do.
DECOMPOSITIONS: dict[Any, Callable[..., Tensor | None]] = {
    torch.arange: _arange,
    F.cross_entropy: _cross_entropy,
    F.binary_cross_entropy: _binary_cross_entropy,
    torch.scatter_reduce: _scatter_reduce,
    Tensor.scatter_reduce: _scatter_reduce,
    Tensor.scatter_reduce_: _scatter_reduce_in_place,
    torch.logaddexp: _logaddexp,
    Tensor.logaddexp: _logaddexp,
}
