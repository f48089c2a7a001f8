"""Runs a call on another device, or in float64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.attention import by_formula, has_formula
from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.internals import tree_map_only
from detcheck._protocol.records import Side

# What they read of their forward op's results is laid out differently on each device.
_BOUND_TO_DEVICE = ("embedding_bag_backward", "embedding_bag_dense_backward", "ctc_loss_backward")


def in_float64(call: Call) -> Call:
    call = call.mapped(lambda tensor, _role: tensor.double() if tensor.is_floating_point() else tensor)
    is_typed = call["dtype"] is not None and call["dtype"].is_floating_point
    call = call.with_arguments(half_to_float=False) if call["half_to_float"] else call
    call = call.with_arguments(input_dtype=torch.float64) if call["input_dtype"] else call
    return call.with_arguments(dtype=torch.float64) if is_typed else call


def on_device(call: Call, device: str) -> Call:
    call = call.mapped(lambda tensor, _role: tensor.to(device))
    return call.with_arguments(device=torch.device(device)) if "device" in call.operator.names else call


def rerun_anywhere(call: Call) -> list[Tensor]:
    """It may give only the first of what the op writes."""
    has_kernel = "for_cpu" in call.operator.name and all(tensor.is_cpu for tensor in call.reads)
    return by_formula(call) if has_formula(call) and not has_kernel else call.rerun()


def rerun_on(side: Side, call: Call, own: Sequence[Tensor]) -> list[Tensor] | None:
    """With the types and shapes of `own`, which stand for what the other side does not make."""
    is_there = all(tensor.device.type == side.device for tensor in own)
    moves = bool(side.device) and not is_there
    if moves and call.operator.name in _BOUND_TO_DEVICE:
        return None
    call = on_device(call, side.device) if moves else call
    call = in_float64(call) if side.in_float64 else call
    others = rerun_anywhere(call) if moves or side.in_float64 else call.rerun()
    fitted = [other.to(one.dtype) if other.shape == one.shape else one for one, other in zip(own, others)]
    # Among equal values, a device may choose any index.
    is_choice = moves and len(fitted) == 2 and own[0].is_floating_point() and own[1].dtype is torch.int64
    if is_choice and torch.equal(fitted[0].cpu(), own[0].cpu()):
        return list(own)
    return fitted + list(own[len(fitted) :])


def run_on_cpu(call: Call) -> Any:
    """In place of running it on its GPU."""
    device = next((tensor.device for tensor in call.reads if not tensor.is_cpu), "cpu")
    moved = on_device(call, "cpu")
    result = moved.run()
    changed = {id(copy): target.copy_(copy) for target, copy in zip(call.targets, moved.targets)}
    return tree_map_only(
        Tensor, lambda one: changed[id(one)] if id(one) in changed else one.to(device), result
    )
