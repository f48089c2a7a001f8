"""Pairs the tensors at the candidate's module boundaries with the reference's, and forces them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.forcing.deviations import Comparison
from detcheck._adapters.torch.forcing.follower import GradientHook, ModuleCall, Weight
from detcheck._adapters.torch.forcing.forced_run import NEAR, UNITS_OF_AGREEMENT, ForcedRun
from detcheck._adapters.torch.forcing.gaps import gap_between, rows_that_count
from detcheck._adapters.torch.forcing.gradients import Gradients
from detcheck._adapters.torch.forcing.layouts import Layouts, Match, may_hold
from detcheck._adapters.torch.forcing.partners import Partner
from detcheck._adapters.torch.forcing.reference import gradient_slot
from detcheck._adapters.torch.forcing.store import Entry
from detcheck._adapters.torch.forcing.stretches import Stretch
from detcheck._adapters.torch.forcing.weights import renamed
from detcheck._adapters.torch.internals import own_parameters_of
from detcheck._protocol.records import Meeting


class Found(NamedTuple):
    partner: Partner
    expected: Tensor  # As the reference has it.
    match: Match
    counts: Tensor | None


class Values:
    """A boundary is firm if weights or names say that both sides have it. Others pair only if they agree."""

    def __init__(self, run: ForcedRun, layouts: Layouts, gradients: Gradients) -> None:
        self._run = run
        self._layouts = layouts
        self._gradients = gradients
        self.has_found_data: dict[str, bool] = {}  # By the modules that take data and have weights.

    def partner_of(self, call: ModuleCall, weights: list[Weight]) -> str | None:
        name, modules = renamed(call.path, self._run.follower.forcing.names), self._run.reference.modules
        if name != call.path and name in modules:
            return name
        owners = {piece.owner for one in weights for piece in self._run.pairs.pieces.get(one.name, ())}
        # A tied weight has the name of its first module.
        is_tied = any(one.owner != call.path for one in weights)
        if any(one.name not in self._run.pairs.pieces for one in weights):
            # It may stand for a wrapper round the module that has its other weights, as after merging LoRA's.
            if owners and all(owner.startswith(f"{name}.") for owner in owners) and name in modules:
                return name
        elif len(owners) == 1 and not is_tied and owners <= modules.keys():
            return owners.pop()
        if len(owners) > 1 or name not in modules:
            return None
        is_container = (
            next(call.module.parameters(), None) is not None and not name.rpartition(".")[2].isdigit()
        )
        return name if self._run.pairs.do_names_agree or (is_container and not weights) else None

    def meet(self, call: ModuleCall, slot: str, value: Tensor) -> tuple[Tensor | None, GradientHook | None]:
        stretch = self._run.follower.stretches.of(value)
        if not self._run.reference.exists or (
            self._run.is_split and value.numel() == 1 and value.is_floating_point()
        ):
            return None, None
        name, is_data = f"{slot} of {call.path}", not (stretch.is_live or value.requires_grad)
        # Modules of two classes may mean other things by their further tensors, and by a part of one.
        is_twin = self._run.reference.modules.get(call.partner) == type(call.module).__name__
        is_firm = call.partner is not None and (slot.endswith(" 0") or (is_twin and not is_data))
        partners = (
            self._run.reference.partners_at(call.partner, slot, call.number, value.shape)
            if call.partner
            else ()
        )
        found = self._best_of(partners, value, call, slot, is_data=is_data)
        if found and not self._holds(found, value, stretch, is_firm=is_firm):
            found = None
        is_own_boundary = found is not None
        found = found or self._agreeing(value, call, slot, stretch)
        if is_firm and is_data and slot == "input 0" and own_parameters_of(call.module):
            self.has_found_data[call.path] = self.has_found_data.get(call.path) or found is not None
        if found is None or not self._run.released.isdisjoint(found.partner.keys):
            return None, None
        partner, layout = found.partner, found.match.layout
        self._run.reference.time = (
            partner.entries[-1].time
            if partner.first.rank == self._run.reference.rank
            else self._run.reference.time
        )
        self._run.is_split |= is_data and (layout.picks is not None or len(partner.entries) > 1)
        if not found.match.is_known:
            self._layouts.remember(layout)
        if call.partner is None and slot == partner.first.slot == "input 0":
            call.partner = self._twin_of(call, partner.first)
        expected = layout(found.expected)
        counts = None if found.counts is None else layout(found.counts.expand(found.expected.shape))
        place = self._run.here(slot)._replace(
            module=call.path if "output" in slot else self._run.follower.sites.here().module
        )
        if not call.is_recomputed:
            self._layouts.keep(f"{name} {partner.first.key}", layout)
            meeting = Meeting.DATA if is_data and "input" in slot else Meeting.VALUE
            gap = gap_between(value, expected, counts)
            self._run.note(Comparison(meeting, name, partner.entries, gap, expected, stretch, place))
        # A fused projection's input has other shares of the gradient than the split ones'.
        has_gradient = is_own_boundary and ("output" in slot or self._is_whole(call))
        has_gradient &= is_twin or self._run.is_split or (layout.picks is None and len(partner.entries) == 1)
        place = place._replace(
            module=call.path if "input" in slot else self._run.follower.sites.here().module
        )
        on_gradient = partial(self._gradients.meet, name, partner, layout, place) if has_gradient else None
        forced = _within_range(expected, value) if counts is None else torch.where(counts, expected, value)
        return self._run.follower.marked(forced, partner.keys, is_live=not is_data), on_gradient

    def _is_whole(self, call: ModuleCall) -> bool:
        own = (self._run.follower.weights.get(id(one)) for one in own_parameters_of(call.module).values())
        return all(
            piece.rows is None for one in own if one for piece in self._run.pairs.pieces.get(one.name, ())
        )

    def _twin_of(self, call: ModuleCall, entry: Entry) -> str | None:
        """A module without weights pairs with one of its class that is given the same tensor."""
        kind = type(call.module).__name__
        if next(call.module.children(), None) is not None or next(call.module.parameters(), None) is not None:
            return None
        same = (
            one for one in self._run.reference.values if (one.offset, one.slot) == (entry.offset, entry.slot)
        )
        return next((one.module for one in same if one.kind == kind), None)

    def _holds(self, found: Found, value: Tensor, stretch: Stretch, *, is_firm: bool) -> bool:
        is_same_shape = value.shape == found.expected.shape
        # What is the same for any batch may be no part of this one's, such as a mask of its own length.
        if is_firm and not (self._run.is_split and is_same_shape and found.match.layout.picks is None):
            return found.match.is_known or found.match.gap < NEAR
        epsilon = max(stretch.epsilon, found.partner.first.epsilon)
        return found.match.gap <= UNITS_OF_AGREEMENT * epsilon

    def _best_of(
        self, partners: Iterable[Partner], value: Tensor, call: ModuleCall, slot: str, *, is_data: bool
    ) -> Found | None:
        best = None
        for partner in partners:
            is_float = getattr(torch, partner.first.dtype).is_floating_point
            if is_float != value.is_floating_point() or not may_hold(value.shape, partner.shape):
                continue
            expected = partner.load(self._run.reader, value.device)
            gradient = partner.other(self._run.reader, gradient_slot(partner.first.slot, 0))
            counts = rows_that_count(gradient.load(self._run.reader, value.device) if gradient else None)
            key = f"{slot} of {call.path} {partner.first.key}"
            match = self._layouts.find(
                value, expected, key, counts, is_data=is_data, is_again=call.is_recomputed
            )
            if match and (best is None or match.gap < best.match.gap / 2):
                best = Found(partner, expected, match, counts)
            if best and best.match.gap <= (NEAR if is_float else 0):
                break
        return best

    def _agreeing(self, value: Tensor, call: ModuleCall, slot: str, stretch: Stretch) -> Found | None:
        """It shortens a stretch. One that is only near may be a sum that still lacks a small term."""
        if slot != "input 0" and slot != "output 0":
            return None
        shapes = (one for one in self._run.reference.values if self._has_layout(value, one))
        found = None
        for partner in self._run.reference.nearby(shapes):
            other = self._best_of([partner], value, call, slot, is_data=False)
            if other and self._holds(other, value, stretch, is_firm=False):
                is_better = found is None or (other.match.gap, other.partner.first.slot != slot) < (
                    found.match.gap,
                    found.partner.first.slot != slot,
                )
                found = other if is_better else found
        return found

    def _has_layout(self, value: Tensor, entry: Entry) -> bool:
        return tuple(entry.shape) == value.shape or any(self._layouts.known(value.shape, entry.shape))


def _within_range(expected: Tensor, own: Tensor) -> Tensor:
    """A mask keeps its own fill, where the reference's is beyond its type."""
    return torch.where(expected.to(own.dtype).isfinite() | ~expected.isfinite(), expected, own.detach())
