"""Functions that PyTorch's exporter gets wrong or lacks, written with others or with the engine's own ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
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


def _own_op(
    name: str, inputs: Sequence[Tensor], shape: Sequence[int], dtype: Any = None, **attributes: Any
) -> Tensor:
    result = torch.onnx.ops.symbolic(
        f"detcheck::{name}", inputs, attributes, dtype=dtype or inputs[0].dtype, shape=shape, version=1
    )
    return result.to(inputs[0].device)


def _adaptive_average_pool(rank: int, input: Tensor, output_size: Any) -> Tensor | None:
    given = [output_size] * rank if isinstance(output_size, int) else output_size
    sizes = [size or old for size, old in zip(given, input.shape[-rank:])]
    if set(sizes) == {1}:
        return None
    images = input if input.dim() == rank + 2 else input[None]
    pooled = _own_op("AdaptiveAveragePool", [images], [*images.shape[:2], *sizes], output_shape=sizes)
    return pooled if images is input else pooled[0]


def _ctc_loss(log_probs: Tensor, targets: Tensor, *lengths: Any, **options: Any) -> Tensor | None:
    if log_probs.dim() != 3:
        return None
    frames, labels = (torch.as_tensor(one, dtype=torch.int64) for one in lengths)
    if targets.dim() == 1:
        places = (labels.cumsum(0) - labels)[:, None] + torch.arange(min(len(targets), len(log_probs) + 1))
        targets = targets[places.clamp(max=len(targets) - 1)]
    attributes = {name: int(options[name]) for name in ("blank", "zero_infinity")}
    losses = _own_op("CTCLoss", [log_probs, targets, frames, labels], labels.shape, **attributes)
    shares = losses / labels.clamp(min=1) if options["reduction"] == "mean" else losses
    return _reduced(shares, options["reduction"], len(labels))


def _embedding_bag(input: Tensor, weight: Tensor, **options: Any) -> Tensor | None:
    if options["padding_idx"] is not None or options["max_norm"] is not None or options["scale_grad_by_freq"]:
        return None
    offsets, factors = options["offsets"], options["per_sample_weights"]
    if input.dim() == 2:
        offsets = torch.arange(len(input)) * input.shape[1]
    inputs = [weight, input.flatten(), offsets, *([] if factors is None else [factors.flatten()])]
    bags = _own_op("EmbeddingBag", inputs, [len(offsets), weight.shape[1]], mode=options["mode"])
    return bags[:-1] if options["include_last_offset"] and input.dim() == 1 else bags


def _histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    values = input.detach()
    low, high = (
        (values.min(), values.max()) if min == max else (values.new_tensor(min), values.new_tensor(max))
    )
    margin = (low == high).to(values.dtype)
    return _own_op("Histogram", [values, low - margin, high + margin], [bins], torch.int64, bins=bins).to(
        input.dtype
    )


# Each gives None where the exporter's own form will do.
DECOMPOSITIONS: dict[Any, Callable[..., Tensor | None]] = {
    torch.arange: _arange,
    F.cross_entropy: _cross_entropy,
    F.binary_cross_entropy: _binary_cross_entropy,
    torch.scatter_reduce: _scatter_reduce,
    Tensor.scatter_reduce: _scatter_reduce,
    Tensor.scatter_reduce_: _scatter_reduce_in_place,
    F.adaptive_avg_pool1d: partial(_adaptive_average_pool, 1),
    F.adaptive_avg_pool2d: partial(_adaptive_average_pool, 2),
    F.adaptive_avg_pool3d: partial(_adaptive_average_pool, 3),
    F.ctc_loss: _ctc_loss,
    F.embedding_bag: _embedding_bag,
    torch.histc: _histc,
    Tensor.histc: _histc,
    torch.logaddexp: _logaddexp,
    Tensor.logaddexp: _logaddexp,
}
