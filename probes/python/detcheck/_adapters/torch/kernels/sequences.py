"""Ops on sequences of different lengths: CTC, and bags of embeddings."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.kernels.engine import run
from detcheck._adapters.torch.kernels.rules import composed, require, require_floats, rule
from detcheck._adapters.torch.kernels.scatters import embedding_gradient
from detcheck._kernels.terms import Term, op, ops

aten = torch.ops.aten
_SUM, _MEAN, _MAX = range(3)


def _labelled(scores: Tensor, targets: Tensor, *lengths: Any) -> tuple[Tensor, ...]:
    """With the targets as the rows of a matrix, whether they came so or end to end."""
    require_floats(scores)
    frames, labels = (
        torch.as_tensor(one, dtype=torch.int64, device=scores.device).flatten() for one in lengths
    )
    places = torch.arange(int(labels.max()), device=scores.device)
    targets = targets.to(scores.device, torch.int64)
    if targets.dim() == 1:
        require(len(targets) == labels.sum())
        targets = targets[((labels.cumsum(0) - labels)[:, None] + places).clamp(max=max(len(targets) - 1, 0))]
    return scores, targets[:, : len(places)], frames, labels


def _ctc_results(*operands: Term, blank: int) -> list[Term]:
    return ops("CTCLoss", 2, *operands, blank=blank)


def _ctc_losses(*operands: Term, **attributes: Any) -> Term:
    return op("CTCLoss", *operands, **attributes)


@rule("_ctc_loss")
def _ctc_loss(
    scores: Tensor, targets: Tensor, frames: Any, labels: Any, blank: int = 0, _zeroes: bool = False
) -> Any:
    inputs = _labelled(scores, targets, frames, labels)
    length, batch, _ = scores.shape
    results = (scores.new_empty(batch), scores.new_empty((batch, length, 2 * inputs[1].shape[1] + 1)))
    run(_ctc_results, inputs, results, blank=blank)
    return results


@composed("_ctc_loss_backward")
def _ctc_loss_backward(
    gradient: Tensor,
    scores: Tensor,
    targets: Tensor,
    frames: Any,
    labels: Any,
    losses: Tensor,
    _alphas: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    """PyTorch adds the probabilities to the true gradient, which changes nothing behind a log-softmax."""
    inputs = _labelled(scores, targets, frames, labels)
    result = scores.new_empty(scores.shape)
    run(
        _ctc_losses,
        (gradient, *inputs),
        (result,),
        is_backward=True,
        blank=blank,
        zero_infinity=zero_infinity,
    )
    is_used = torch.arange(len(scores), device=scores.device)[:, None] < inputs[2]
    if zero_infinity:
        is_used &= ~losses.isinf()
    return torch.where(is_used[..., None], result + scores.exp() * gradient[:, None], 0)


def _bags(table: Term, indices: Term, offsets: Term, weights: Term | None, mode: int) -> Term:
    return op("EmbeddingBag", table, indices, offsets, weights, mode="mean" if mode == _MEAN else "sum")


def _embedding_bag(
    native: Any,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = _SUM,
    is_sparse: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    """PyTorch's kernel gives what its gradient needs, and the maxima."""
    results = native(
        table, indices, offsets, by_frequency, mode, is_sparse, weights, has_last_offset, padding
    )
    if mode != _MAX:
        is_kept = (indices != padding) & (_bag_of_each(indices, offsets) < len(results[0]))
        starts = torch.cat([offsets.new_zeros(1), is_kept.cumsum(0)])[offsets[: len(results[0])]]
        inputs = (table, indices[is_kept], starts, None if weights is None else weights[is_kept])
        run(_bags, inputs, results[:1], mode=mode)
    return results


for _name in ("_embedding_bag", "_embedding_bag_forward_only"):
    rule(_name)(partial(_embedding_bag, getattr(aten, _name)))


def _bag_of_each(indices: Tensor, offsets: Tensor) -> Tensor:
    places = torch.arange(len(indices), device=indices.device)
    return torch.searchsorted(offsets.long().contiguous(), places, right=True) - 1


def _shares_of(gradient: Tensor, bags: Tensor) -> Tensor:
    """An index past the last offset is in no bag."""
    return torch.cat([gradient, gradient.new_zeros((1, gradient.shape[1]))])[bags]


@composed("_embedding_bag_dense_backward")
def _bag_gradient(
    gradient: Tensor,
    indices: Tensor,
    bags: Tensor,
    _sizes: Tensor,
    peaks: Tensor,
    count: int,
    by_frequency: bool,
    mode: int,
    weights: Tensor | None,
    padding: int = -1,
) -> Tensor:
    sizes = bags[indices != padding].bincount(minlength=len(gradient))[: len(gradient), None]
    if mode == _MAX:
        zeros = gradient.new_zeros((count, gradient.shape[1]))
        return zeros.scatter_add(0, peaks.long().clamp(min=0), torch.where(sizes > 0, gradient, 0))
    shares = _shares_of(gradient / sizes.clamp(min=1) if mode == _MEAN else gradient, bags)
    shares = shares if weights is None else shares * weights[:, None]
    return embedding_gradient(shares, indices, count, padding, by_frequency)


@composed("_embedding_bag_backward")
def _embedding_bag_backward(gradient: Tensor, indices: Tensor, offsets: Tensor, *others: Any) -> Tensor:
    _, sizes, peaks, count, by_frequency, mode, is_sparse, *rest = others
    require(not is_sparse)
    return _bag_gradient(
        gradient, indices, _bag_of_each(indices, offsets), sizes, peaks, count, by_frequency, mode, *rest
    )


@composed("_embedding_bag_per_sample_weights_backward")
def _bag_weights_gradient(
    gradient: Tensor,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _bags: Tensor,
    _mode: int,
    padding: int = -1,
) -> Tensor:
    products = _shares_of(gradient, _bag_of_each(indices, offsets)) * table[indices]
    return products.sum(1).masked_fill(indices == padding, 0)
