"""Describes how one of the candidate's tensors departs from the reference's, and the stretch that made it."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.forcing.gaps import fits_of, line_of, norm_of, size_of
from detcheck._adapters.torch.forcing.store import Entry
from detcheck._adapters.torch.forcing.stretches import Op, Stretch
from detcheck._protocol.records import Deviation, Meeting, Phase, Site

_LEAST_FLOAT16 = 2.0**-25
# An optimizer may work out its bias correction in float32, where `1 - beta ** step` cancels.
_EPSILON_OF_UPDATES = 2.0**-15
# The phases of the ops that can be at fault.
_PHASES = {
    Meeting.GRADIENT: {Phase.BACKWARD},
    Meeting.FIRST_GRADIENT: {Phase.BACKWARD},
    Meeting.RAW_GRADIENT: {Phase.BACKWARD},
    Meeting.GIVEN_GRADIENT: {Phase.REDUCE},
}
_PLUMBING = {"cast", "identity", "concat", "stack"}


class Comparison(NamedTuple):
    meeting: Meeting
    name: str
    entries: Sequence[Entry]
    gap: Tensor
    expected: Tensor
    stretch: Stretch
    place: Site  # Of the boundary, which stands for a stretch without ops.
    factor: float = 1


def deviation_of(comparison: Comparison, step: int, classes: Mapping[str, str]) -> Deviation:
    meeting, name, entries, gap, expected, stretch, place, factor = comparison
    own_epsilon = stretch.epsilon
    epsilon = max(
        own_epsilon, *(one.epsilon for one in entries), _EPSILON_OF_UPDATES * (meeting is Meeting.UPDATE)
    )
    has_float16 = stretch.has_float16 or entries[0].dtype == "float16"
    deviation = Deviation(
        meeting,
        name,
        [one.key for one in entries],
        step,
        gap.numel(),
        norm_of(gap),
        size_of(expected),
        epsilon,
    )._replace(
        quantum=_LEAST_FLOAT16 / abs(factor) if has_float16 else 0,
        is_narrower=own_epsilon > entries[0].epsilon,
        narrow_terms=max(stretch.narrow_terms, entries[0].narrow_terms),
        factor=factor,
        sources=sorted(stretch.sources),
    )
    is_loss = meeting is Meeting.FIRST_GRADIENT
    if deviation.error <= deviation.size * epsilon and not is_loss:
        return deviation
    ops = [op for op in stretch.ops if op.site.phase in _PHASES.get(meeting, Phase)]
    live = [op for op in ops if op.is_live] or ops
    if is_loss:
        ops = list(stretch.ops)
    theirs = {signature for signature, _ in entries[0].ops}
    strangers = [op for op in live if op.signature not in theirs and op.site.common_kernel not in _PLUMBING]
    likeliest = (
        _site_of((strangers[:1] or live[-1:])[0], classes)
        if live
        else _unit_without_ops(place, name, classes)
    )
    ours = {op.signature for op in stretch.ops}
    their_lines = [
        line for signature, line in entries[0].ops if signature not in ours and "copy" not in signature
    ]
    their_lines = their_lines or [line for _, line in entries[0].ops[-1:]]
    worst = torch.unravel_index(gap.abs().argmax(), gap.shape)
    return deviation._replace(
        site=likeliest._replace(module=_holder_of([op.site.module for op in live]) if live else place.module),
        ops=list(dict.fromkeys(_site_of(op, classes) for op in ops)),
        reference_source=their_lines[0] if their_lines else "",
        reference_name=entries[0].module,
        shape=list(gap.shape),
        worst=[int(at) for at in worst],
        fits=list(fits_of(gap, expected, epsilon)) if math.isfinite(deviation.error) else [],
    )


def _site_of(op: Op, classes: Mapping[str, str]) -> Site:
    """PyTorch's own modules all have the line that calls them, so their class tells them apart."""
    line, kind = line_of(op.site), classes.get(op.site.module, "")
    function = op.site.stack[0].rpartition(" in ")[2] if op.site.stack else ""
    identity = f"{line.rpartition(':')[0]} {function} {kind}"
    return op.site._replace(source=line, unit=f"{line} {kind}", identity=identity)


def _unit_without_ops(place: Site, name: str, classes: Mapping[str, str]) -> Site:
    """For an op or a gradient that is missing."""
    own_name = name.rpartition(".")[2] if name.startswith("grad:") else ""
    return place._replace(
        source=line_of(place), unit=f"{line_of(place)} {classes.get(place.module)} {own_name}"
    )


def _holder_of(modules: list[str]) -> str:
    """The innermost module that holds them all."""
    paths: list[list[str]] = [one.split(".") for one in modules]
    return ".".join(os.path.commonprefix(paths))
