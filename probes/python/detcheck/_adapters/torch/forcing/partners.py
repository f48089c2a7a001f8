"""The reference's values in one step, and which of them goes with a value of the candidate."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.forcing.follower import DRAW, START
from detcheck._adapters.torch.forcing.store import Entry, Reader

_MOST_LOOKED_AT = 24


class Partner(NamedTuple):
    """One value, or those of a module's calls end to end, where the reference splits its batch."""

    entries: tuple[Entry, ...]
    axis: int = 0

    @property
    def first(self) -> Entry:
        return self.entries[0]

    @property
    def keys(self) -> list[str]:
        return [one.key for one in self.entries]

    @property
    def shape(self) -> list[int]:
        shape = list(self.first.shape)
        if shape:
            shape[self.axis] = sum(one.shape[self.axis] for one in self.entries)
        return shape

    def load(self, reader: Reader, device: torch.device) -> Tensor:
        parts = [reader.load(one, device) for one in self.entries]
        return parts[0] if len(parts) == 1 else torch.cat(parts, self.axis)

    def other(self, reader: Reader, slot: str) -> Partner | None:
        entries = [reader.entries.get(one.other(slot)) for one in self.entries]
        return Partner(tuple(filter(None, entries)), self.axis) if all(entries) else None


class ReferenceStep:
    def __init__(self, reader: Reader, step: int, rank: int) -> None:
        self.rank = rank if rank in reader.ranks else min(reader.ranks, default=0)
        entries = [one for one in reader.entries.values() if one.step == step]
        self.exists = bool(entries)
        own = [one for one in entries if one.rank == self.rank]
        self.weights = {one.module: one for one in own if one.slot == START}
        self.draws = [one for one in own if one.slot == DRAW]
        self.values = [one for one in own if _is_value(one)]
        self._by_slot: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        for entry in filter(_is_value, entries):
            self._by_slot[entry.module, entry.slot].append(entry)
        self.modules = {one.module: one.kind for one in self.values}
        self.time = 0  # Of the latest value that was paired.

    def next_call_of(self, module: str) -> float:
        """A module that is never called, but only lends its weights, has its parent's."""
        while module and module not in self.modules:
            module = module.rpartition(".")[0]
        times = (one.time for one in self._by_slot[module, "output 0"] if one.rank == self.rank)
        return min((time for time in times if time > self.time), default=math.inf)

    def partners_at(self, module: str, slot: str, number: int, shape: torch.Size) -> Iterator[Partner]:
        """The likeliest first."""
        calls = self._by_slot[module, slot]
        own = [one for one in calls if one.rank == self.rank]
        turn = number % max(len(own), 1)
        others = [one for one in calls if one.rank != self.rank]
        for entry in (own[turn:] + own[:turn] + others)[:_MOST_LOOKED_AT]:
            yield Partner((entry,))
        if len(calls) > 1 and all(len(one.shape) == len(shape) for one in calls):
            axes = {axis for one in calls for axis, size in enumerate(one.shape) if size != shape[axis]}
            if len(axes) == 1:
                yield Partner(tuple(calls), *axes)

    def nearby(self, entries: Iterable[Entry]) -> list[Partner]:
        """Those that came soonest after the latest that was paired, and then those just before."""
        ordered = sorted(
            entries,
            key=lambda one: one.time - self.time if one.time >= self.time else 4 * (self.time - one.time),
        )
        return [Partner((one,)) for one in ordered[:_MOST_LOOKED_AT]]


def _is_value(entry: Entry) -> bool:
    return entry.slot.startswith(("input", "output")) and "gradient" not in entry.slot
