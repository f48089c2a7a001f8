"""Distances between rows, and lengths of weights, for which PyTorch lacks decompositions."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from detcheck._adapters.torch.kernels.rules import composed, require_floats


def _gaps(a: Tensor, b: Tensor) -> Tensor:
    return a.unsqueeze(-2) - b.unsqueeze(-3)


@composed("_cdist_forward")
def _cdist(a: Tensor, b: Tensor, order: float, _mode: int | None) -> Tensor:
    require_floats(a, b)
    distances: Tensor = torch.linalg.vector_norm(_gaps(a, b), order, -1)
    return distances


@composed("_cdist_backward")
def _cdist_backward(gradient: Tensor, a: Tensor, b: Tensor, order: float, distances: Tensor) -> Tensor:
    gaps, distances = _gaps(a, b), distances[..., None]
    if order == 0:
        slopes = torch.zeros_like(gaps)
    elif math.isinf(order):
        slopes = gaps.sign() * (gaps.abs() == distances)
    else:
        slopes = torch.where(gaps == 0, 0, gaps.sign() * (gaps.abs() / distances) ** (order - 1))
    return (slopes * gradient[..., None]).sum(-2)


@composed("_pdist_forward")
def _pdist(x: Tensor, order: float = 2) -> Tensor:
    rows, columns = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return _cdist(x, x, order, None)[rows, columns]


@composed("_pdist_backward")
def _pdist_backward(gradient: Tensor, x: Tensor, order: float, distances: Tensor) -> Tensor:
    rows, columns = torch.triu_indices(len(x), len(x), 1, device=x.device)

    def square(values: Tensor) -> Tensor:
        upper = x.new_zeros((len(x), len(x))).index_put((rows, columns), values)
        return upper + upper.T

    return _cdist_backward(square(gradient), x, x, order, square(distances))


@composed("_weight_norm_interface_backward")
def _weight_norm_backward(
    gradient: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    others = [axis for axis in range(direction.dim()) if axis != dim]
    unit = direction / norms
    along = (gradient * unit).sum(others, keepdim=True) if others else gradient * unit
    return ((gradient - unit * along) * (length / norms)).to(direction.dtype), along.to(length.dtype)
