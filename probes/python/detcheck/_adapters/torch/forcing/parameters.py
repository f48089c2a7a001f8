"""Compares and forces the candidate's weights, their gradients and their updates."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from detcheck._adapters.torch.forcing.deviations import Comparison
from detcheck._adapters.torch.forcing.follower import RAW_GRADIENT, START, UPDATED, Weight
from detcheck._adapters.torch.forcing.forced_run import NEAR, ForcedRun
from detcheck._adapters.torch.forcing.gaps import beyond_rounding, gap_between, norm_of, relative_gap, widened
from detcheck._adapters.torch.forcing.gradients import LEAST_LOSS_SCALE, Gradients
from detcheck._adapters.torch.forcing.store import Entry
from detcheck._adapters.torch.forcing.stretches import Stretch, epsilon_of, is_plain
from detcheck._adapters.torch.forcing.weights import assembled
from detcheck._protocol.records import Deviation, Meeting


class Parameters:
    def __init__(self, run: ForcedRun, gradients: Gradients) -> None:
        self._run = run
        self._gradients = gradients
        self._latest: dict[str, tuple[int, str]] = {}  # The step and slot to which each was last forced.
        self._raw: dict[str, Deviation] = {}
        self.has_skipped = False  # An update.
        self.scale_in_update = 1.0

    def begin_step(self) -> None:
        self._raw = {}

    def _expected(
        self, weight: Weight, step: int, slot: str, own: Tensor
    ) -> tuple[list[Entry], Tensor | None]:
        entries = []

        def load(name: str) -> Tensor | None:
            entry = self._run.reader.entries.get(Entry(self._run.reference.rank, step, name, 0, slot).key)
            entries.extend([entry] if entry else [])
            return self._run.reader.load(entry, own.device) if entry else None

        pieces = self._run.pairs.pieces.get(weight.name)
        return entries, assembled(pieces, own, load) if pieces else None

    def meet(self, weight: Weight, slot: str, value: Tensor | None) -> None:
        own = torch.zeros_like(weight.values) if value is None else value
        if not is_plain(own) or not is_plain(weight.values):
            return
        entries, expected = self._expected(weight, self._run.follower.step, slot, own)
        if expected is None:
            return
        place = self._run.here("update" if slot != RAW_GRADIENT else "backward")._replace(module=weight.owner)
        stretch = self._run.follower.stretches.of(own)
        if slot in (START, UPDATED):
            self._compare_weight(
                weight, Comparison(Meeting.WEIGHT, weight.name, entries, own, expected, stretch, place)
            )
            self._latest[weight.name] = self._run.follower.step, slot
        elif (
            self._gradients.factors
            and abs(self._gradients.factors[0]) >= LEAST_LOSS_SCALE
            and not bool(own.isfinite().all())
        ):
            return
        else:
            stretch = stretch._replace(epsilon=max(stretch.epsilon, self._gradients.epsilon_of_factor))
            meeting = Meeting.RAW_GRADIENT if slot == RAW_GRADIENT else Meeting.GIVEN_GRADIENT
            _, factor = min(
                (relative_gap(widened(own) / one, expected), one) for one in self._scales_of(slot)
            )
            gap = gap_between(widened(own) / factor, expected)
            comparison = Comparison(
                meeting, f"grad:{weight.name}", entries, gap, expected, stretch, place, factor
            )
            self._note_gradient(comparison)
            expected = expected * factor
        if value is not None and (slot != RAW_GRADIENT or self._has_whole_gradients()):
            self._run.follower.put(value, expected, [one.key for one in entries])

    def _has_whole_gradients(self) -> bool:
        """Forcing them after backward makes what is then done to them a stretch of its own."""
        loss = self._gradients.loss_comparison()
        is_alone = self._run.ranks == len(self._run.reader.ranks) == 1
        return is_alone and loss is not None and norm_of(loss.gap) <= NEAR * norm_of(loss.expected)

    def _scales_of(self, slot: str) -> Iterator[float]:
        """DDP takes its mean within the backward pass, and a fused optimizer unscales by itself."""
        if slot == RAW_GRADIENT:
            yield from (
                one / ranks for one in self._gradients.factors[:1] or [1] for ranks in (1, self._run.ranks)
            )
        else:
            yield self.scale_in_update

    def _note_gradient(self, comparison: Comparison) -> None:
        """Only the last backward pass before an update has the whole sum."""
        if comparison.meeting is Meeting.RAW_GRADIENT and comparison.name in self._raw:
            earlier = self._raw[comparison.name]
            self._run.follower.deviations = [
                one for one in self._run.follower.deviations if one is not earlier
            ]
        self._run.note(comparison)
        if comparison.meeting is Meeting.RAW_GRADIENT:
            self._raw[comparison.name] = self._run.follower.deviations[-1]

    def _compare_weight(self, weight: Weight, comparison: Comparison) -> None:
        """After the first step, what counts is its change, beyond what its own type loses."""
        own, expected = comparison.gap, comparison.expected
        gap, latest = gap_between(own, expected), self._latest.get(weight.name)
        types = (own.dtype, getattr(torch, comparison.entries[0].dtype))
        if latest is None:
            stretch = Stretch(epsilon=max(map(epsilon_of, types)), has_float16=torch.float16 in types)
            if self._run.follower.step == 0:
                self._run.note(comparison._replace(gap=gap, stretch=stretch))
            return
        before = self._expected(weight, *latest, own)[1]
        if (
            before is None
            or self.has_skipped
            or (latest[1] == UPDATED and not norm_of(gap) and before.equal(expected))
        ):
            return
        narrowest = max(types, key=lambda dtype: torch.finfo(dtype).eps)
        gap = beyond_rounding(gap, torch.maximum(before.abs(), expected.abs()), narrowest)
        self._run.note(comparison._replace(meeting=Meeting.UPDATE, gap=gap, expected=expected - before))
