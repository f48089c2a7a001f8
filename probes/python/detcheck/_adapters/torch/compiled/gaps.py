"""Measures a compiled function's results and gradients against its eager form's, and against float64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.execution import REFUSALS
from detcheck._adapters.torch.generators import generator_states, keeping_generators
from detcheck._adapters.torch.internals import (
    TransparentMode,
    schema_of,
    tree_leaves,
    tree_map,
    tree_map_only,
)
from detcheck._adapters.torch.tensors import all_parts_of, is_broadcast
from detcheck._protocol.records import Gap
from detcheck._recorder.hooks import Function

# Inputs are moved by this many units of rounding, once each way. A kink such as a ReLU's, that rounding could
# cross, is then crossed in one of the two. In 16 bits, rounding crosses many already.
_NUDGES = {torch.float64: 16, torch.float32: 16, torch.float16: 1, torch.bfloat16: 1}


class _Results(NamedTuple):
    values: list[Tensor]  # The outputs, and the inputs as they are left.
    gradients: list[Tensor]
    draws: list[bytes]  # The generators' states afterwards.


class _InFloat64(TransparentMode):
    """Draws stay in float32, since other types draw other numbers."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in getattr(func, "tags", ()) and "attention" not in str(func):
            narrow, options = tree_map_only(Tensor, _as(torch.float32), (args, kwargs or {}))
            drawn = tree_map_only(Tensor, _as(torch.float64), func(*narrow, **options))
            return args[0].copy_(drawn) if schema_of(func).is_mutable else drawn
        args, kwargs = tree_map(_widened, (args, kwargs or {}))
        return tree_map(_widened, func(*args, **kwargs))


def _as(dtype: torch.dtype) -> Function:
    return lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor


def _widened(value: Any) -> Any:
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    return _as(torch.float64)(value) if isinstance(value, Tensor) else value


def copies_of(
    inputs: Sequence[Any], change: Function = lambda tensor: tensor
) -> tuple[list[Any], list[Tensor]]:
    """Also returns the leaves, of which those that need gradients are made."""
    leaves = []

    def copy(tensor: Tensor) -> Tensor:
        with torch.no_grad():
            values = change(tensor.detach()) if tensor.dtype in _NUDGES else tensor.detach()
            repeats = is_broadcast(tensor)
            made = torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=values.dtype, device=tensor.device
            )
            first = tuple(slice(1 if repeats and stride == 0 else None) for stride in tensor.stride())
            made[first].copy_(values[first])
        if not tensor.requires_grad:
            return made
        leaves.append(made.requires_grad_())
        with torch.enable_grad():
            # The function may change it in place, which a leaf does not allow.
            return (
                made
                if tensor.is_leaf or repeats
                else made.new_empty_strided(made.shape, made.stride()).copy_(made)
            )

    return list(tree_map_only(Tensor, copy, list(inputs))), leaves


def _evaluate(
    function: Function,
    inputs: Sequence[Any],
    change: Function = lambda tensor: tensor,
    *,
    is_wide: bool = False,
) -> _Results:
    """The gradients are for seeded random weights on the outputs."""
    copies, leaves = copies_of(inputs, change)
    tensors = all_parts_of(inputs)
    precision = _InFloat64() if is_wide else nullcontext()
    with keeping_generators(tensors), torch.set_grad_enabled(torch.is_grad_enabled()):
        with precision:
            outputs = [one for one in tree_leaves(function(*copies)) if isinstance(one, Tensor)]
        values = [one.detach().clone() for one in (*outputs, *tree_leaves(copies)) if isinstance(one, Tensor)]
        draws = [bytes(state.tolist()) for _, state in generator_states(tensors)]
        ends = [one for one in outputs if one.requires_grad and one.is_floating_point()]
        generator = torch.Generator().manual_seed(0)
        # They are exact in every type.
        weights = [
            (torch.randint(-8, 9, one.shape, generator=generator, device="cpu") / 8 + 1 / 16).to(one)
            for one in ends
        ]
        with (
            precision,
            torch.autocast(tensors[0].device.type, enabled=False),
        ):
            gradients = (
                torch.autograd.grad(ends, leaves, weights, materialize_grads=True) if ends and leaves else ()
            )
    return _Results(values, [one.detach().to_dense() for one in gradients], draws)


def _nudged(sign: int) -> Function:
    generator = torch.Generator().manual_seed(0)

    def change(tensor: Tensor) -> Tensor:
        signs = (torch.randint(2, tensor.shape, generator=generator, device="cpu") * 2 - 1).to(tensor)
        moved = tensor * (1 + signs * sign * _NUDGES[tensor.dtype] * torch.finfo(tensor.dtype).eps)
        return torch.where(moved.isfinite(), moved, tensor)

    return change


def _distance(first: Tensor, second: Tensor) -> float:
    if first.shape != second.shape:
        return math.inf
    a, b = (torch.view_as_real(one.resolve_conj()) if one.is_complex() else one for one in (first, second))
    a, b = a.double(), b.double()
    apart = torch.where((a == b) | (a.isnan() & b.isnan()), 0, a - b)
    return float(apart.nan_to_num(math.inf, math.inf, math.inf).norm())


def measure_gaps(compiled: Function, eager: Function, inputs: Sequence[Any]) -> list[Gap] | None:
    """One for each result that differs. None if the two draw other numbers."""
    own, other = _evaluate(compiled, inputs), _evaluate(eager, inputs)
    if own.draws != other.draws or len(own.values) != len(other.values):
        return None
    owns, others = own.values + own.gradients, other.values + other.gradients
    differing = [at for at, pair in enumerate(zip(owns, others)) if _distance(*pair) != 0]
    if not differing:
        return []
    try:
        truth = _evaluate(eager, inputs, _as(torch.float64), is_wide=True)
    except REFUSALS:
        truth = other
    nudged = [_evaluate(eager, inputs, _nudged(sign)) for sign in (1, -1)]
    truths = truth.values + truth.gradients
    sizes = [_distance(one.nan_to_num(0, 0, 0), torch.zeros_like(one)) for one in truths]
    # A gradient whose true value is 0 holds the rounding errors of terms as large as the other gradients.
    typical = max(
        (size / max(one.numel(), 1) ** 0.5 for size, one in list(zip(sizes, truths))[len(own.values) :]),
        default=0,
    )

    def gap_at(at: int) -> Gap:
        is_gradient = at >= len(own.values)
        # Where the type overflows, float64 is no judge.
        true = (
            torch.where(others[at].isfinite(), truths[at], others[at])
            if truths[at].shape == others[at].shape
            else others[at]
        )
        size = max(sizes[at], typical * true.numel() ** 0.5 if is_gradient else 0)
        unit = (
            torch.finfo(owns[at].dtype).eps * size
            if owns[at].is_floating_point() or owns[at].is_complex()
            else 0
        )
        noise = max(_distance((one.values + one.gradients)[at], true) for one in nudged)
        return Gap(
            is_gradient, sizes[at], _distance(owns[at], true), _distance(others[at], true), max(noise, unit)
        )

    return list(map(gap_at, differing))
