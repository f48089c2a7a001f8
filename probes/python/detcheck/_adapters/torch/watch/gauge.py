"""Collects the losses and the gradients' norms of a step, or of its playback. Call it unobserved."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.watch.norms import Norms, floats_of, read, without_overflow

_LARGEST_NORM = math.sqrt(torch.finfo(torch.float32).max)  # Whose square still fits.


class Reading(NamedTuple):
    losses: list[float]  # One for each backward pass that began at a number.
    norms: list[float]
    scale: float  # 0 without a loss scaler.
    others: list[list[float]]


class Gauge:
    def __init__(self) -> None:
        self.losses: list[Tensor] = []
        self._clipped: list[tuple[list[int], Norms]] = []

    def note_losses(self, outputs: Sequence[Tensor]) -> None:
        for output in outputs:
            if output.numel() == 1 and (value := floats_of(output)) is not None:
                self.losses.append(value.reshape(-1)[:1].to(torch.float32, copy=True))

    def before_clipping(self, parameters: Sequence[Tensor]) -> None:
        """Clipping would hide a spike, and spread a NaN."""
        self._clipped.append((list(map(id, parameters)), Norms([one.grad for one in parameters])))

    def read(
        self, parameters: Sequence[Tensor], scale: Tensor | None, others: Sequence[Norms] = ()
    ) -> Reading:
        """With one wait. The losses are given as they were before the scale."""
        gradients = [one.grad for one in parameters]
        numbers = Norms.of_numbers(self.losses + ([] if scale is None else [scale.reshape(1)]))
        losses, norms, *rest = read(numbers, Norms(gradients), *others, *(one for _, one in self._clipped))
        norms = without_overflow(norms, gradients)
        for (addresses, _), unclipped in reversed(list(zip(self._clipped, rest[len(others) :]))):
            before = dict(zip(addresses, unclipped))
            norms = _as_before_clipping(
                [before.get(id(one), now) for one, now in zip(parameters, norms)], norms
            )
        factor = 0.0 if scale is None else losses.pop()
        return Reading([loss / (factor or 1) for loss in losses], norms, factor, rest[: len(others)])


def _as_before_clipping(before: list[float], now: list[float]) -> list[float]:
    """Whether there is a NaN or Inf is for the gradients to say that the optimizer gets."""
    if math.isfinite(sum(now)):
        return [norm if math.isfinite(norm) else _LARGEST_NORM for norm in before]
    return now if math.isfinite(sum(before)) else before
