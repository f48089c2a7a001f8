"""Losses by PyTorch's decompositions, with the checks and the layouts of its kernels, which those lack."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.internals import decomposition_of
from detcheck._adapters.torch.kernels.rules import composed, require, require_floats


def _decomposed(name: str, *args: Any) -> Any:
    decomposition = decomposition_of(getattr(torch.ops.aten, name).default)
    return decomposition and decomposition(*args)


@composed("binary_cross_entropy")
def _binary_cross_entropy(chances: Tensor, targets: Tensor, *others: Any) -> Any:
    require_floats(chances, targets)
    require(all(((one >= 0) & (one <= 1)).all() for one in (chances, targets)))
    return _decomposed("binary_cross_entropy", chances, targets, *others)


def _likelihood_loss(name: str, scores: Tensor, targets: Tensor, weights: Tensor | None, *others: Any) -> Any:
    require_floats(scores, weights)
    require(targets.dtype is torch.int64)
    require(scores.dim() == 1 or targets.shape == (len(scores), *scores.shape[2:]))
    losses, total_weight = _decomposed(name, scores, targets, weights, *others)
    return losses.contiguous(), total_weight


for _name in ("nll_loss_forward", "nll_loss2d_forward"):
    composed(_name)(partial(_likelihood_loss, _name))


@composed("log_sigmoid_forward")
def _log_sigmoid(x: Tensor) -> Any:
    return _decomposed("log_sigmoid_forward", x.contiguous())
