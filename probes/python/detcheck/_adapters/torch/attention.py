"""Fused attention and its gradient by their formulas, for a device or a type that lacks the kernel."""

from __future__ import annotations

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call


def has_formula(call: Call) -> bool:
    name = call.operator.name
    return name.startswith("scaled_dot_product_") and not call["dropout_p"] and not call["query"].is_nested


def by_formula(call: Call) -> list[Tensor]:
    """The first of what the op writes: the output, or the gradients of the query, the key and the value."""
    given = [call[name] for name in ("query", "key", "value")]
    wide = torch.promote_types(given[0].dtype, torch.float32)
    query = given[0].to(wide)
    # Several heads of queries may share one of keys and values.
    key, value = (one.to(wide).repeat_interleave(query.shape[1] // one.shape[1], 1) for one in given[1:])
    scale = query.shape[-1] ** -0.5 if call["scale"] is None else call["scale"]
    scores = query @ key.mT * scale
    for bias in (call["attn_bias"], call["attn_mask"]):
        scores = scores if bias is None else scores + bias
    if call["is_causal"]:
        scores = scores.masked_fill(torch.ones_like(scores[0, 0], dtype=torch.bool).triu(1), -torch.inf)
    weights = scores.softmax(-1).masked_fill(scores.isneginf().all(-1, keepdim=True), 0)
    if not call.operator.name.endswith("backward"):
        return [(weights @ value).to(given[0].dtype)]

    gradient = call.args[0].to(wide)
    of_scores = weights * (gradient @ value.mT - (gradient * call["out"]).sum(-1, keepdim=True)) * scale
    gradients = (of_scores @ key, of_scores.mT @ query, weights.mT @ gradient)
    return [own.unflatten(1, (one.shape[1], -1)).sum(2).to(one.dtype) for own, one in zip(gradients, given)]
