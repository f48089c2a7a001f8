"""Finds where a tensor's elements lie in the reference's: in another order, or as a part of it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.forcing.gaps import relative_gap, widened

_MOST_AXES_TO_ORDER = 5
_MOST_DISTANCES = 1 << 27
_NEAR = 0.05  # Nothing better is looked for.


class Layout(NamedTuple):
    """The reference's tensor is put in `order`, seen as `parts`, picked from along `axis`, and reshaped."""

    shape: tuple[int, ...]
    order: tuple[int, ...] = ()
    parts: tuple[int, ...] = ()
    axis: int = 0
    picks: Tensor | None = None

    def __call__(self, expected: Tensor) -> Tensor:
        expected = expected.permute(self.order) if self.order else expected
        if self.picks is not None:
            expected = expected.reshape(self.parts).index_select(self.axis, self.picks.to(expected.device))
        return expected.reshape(self.shape)


def rows_of(tensor: Tensor, axis: int) -> Tensor:
    return (
        widened(tensor).movedim(axis, 0).reshape(tensor.shape[axis], -1).nan_to_num(0, 0, 0).clamp(-1e9, 1e9)
    )


def distances_between(own: Tensor, expected: Tensor) -> Tensor:
    """In float64, since the product's form cancels."""
    return torch.cdist(own.double(), expected.double())


def _nearest(own: Tensor, expected: Tensor, taken: set[int]) -> Tensor:
    """Among rows that are as near as any: a free one, and then the one that begins the longest run."""
    distances = distances_between(own, expected)
    slack = 1e-6 * torch.linalg.vector_norm(own, dim=1, keepdim=True)
    is_near = (distances <= distances.amin(1, keepdim=True) * (1 + 1e-3) + slack).cpu()
    picks: list[int] = []
    taken = set(taken)
    for at, near in enumerate(is_near):
        choices = near.nonzero().flatten().tolist()
        choices = [one for one in choices if one not in taken] or choices
        if len(choices) > 1 and not (picks and picks[-1] + 1 in choices):
            runs = {one: int(is_near[at:, one:].diagonal().cumprod(0).sum()) for one in choices}
            choices = [max(runs, key=runs.__getitem__)]
        picks.append(picks[-1] + 1 if picks and picks[-1] + 1 in choices else choices[0])
        taken.add(picks[-1])
    return torch.tensor(picks, device="cpu")


def orders_of(own: Sequence[int], expected: Sequence[int]) -> Iterator[Layout]:
    if math.prod(own) != math.prod(expected):
        return
    yield Layout(tuple(own))
    for order in itertools.permutations(range(len(expected))) if len(expected) <= _MOST_AXES_TO_ORDER else ():
        moved = [expected[axis] for axis in order]
        if list(order) != sorted(order) and (moved == list(own) or len(own) != len(expected)):
            yield Layout(tuple(own), order)


def _ways_to_pick(own: Sequence[int], expected: Sequence[int]) -> Iterator[tuple[tuple[int, ...], int, int]]:
    """The reference's shape, the axis, and how many are picked."""
    differing = [axis for axis, sizes in enumerate(zip(own, expected)) if sizes[0] != sizes[1]]
    if len(own) == len(expected) and own and len(differing) <= 1:
        axis = differing[0] if differing else 0
        if own[axis] <= expected[axis]:
            yield tuple(expected), axis, own[axis]
    if list(own) != list(expected):
        # As rows of the axes that both end in, such as the tokens of packed and of padded sequences.
        common = itertools.takewhile(lambda sizes: sizes[0] == sizes[1], zip(own[:0:-1], expected[:0:-1]))
        width = math.prod(size for size, _ in common)
        if math.prod(own) <= math.prod(expected):
            yield (math.prod(expected) // width, width), 0, math.prod(own) // width


def may_hold(own: Sequence[int], expected: Sequence[int]) -> bool:
    return math.prod(own) <= math.prod(expected) and (
        math.prod(own) == math.prod(expected) or next(_ways_to_pick(own, expected), None) is not None
    )


class Match(NamedTuple):
    gap: float
    layout: Layout
    is_known: bool  # It is the plain one, or one that earlier tensors have shown. So even a poor match holds.


class Layouts:
    """A choice of rows is remembered, since a wrong tensor, or one with equal rows, cannot show it."""

    def __init__(self) -> None:
        self._picks: dict[tuple[int, int], Tensor] = {}  # By how many are picked of how many.
        self._taken: dict[str, set[int]] = {}

    def known(self, own: Sequence[int], expected: Sequence[int]) -> Iterator[Layout]:
        for parts, axis, count in _ways_to_pick(own, expected):
            for (few, many), picks in reversed(self._picks.items()):
                inner = count // few  # An axis may hold each sample's tokens or heads too.
                if (few * inner, many * inner) == (count, parts[axis]):
                    spread = picks[:, None] * inner + torch.arange(inner, device="cpu")
                    yield Layout(tuple(own), (), parts, axis, spread.flatten())

    def find(
        self, own: Tensor, expected: Tensor, key: str, counts: Tensor | None, *, is_data: bool, is_again: bool
    ) -> Match | None:
        """Only data may have its rows in another order unannounced. Elsewhere that is a fault."""
        taken = set() if is_again else self._taken.get(key, set())

        def match(layout: Layout, *, is_known: bool) -> Match:
            rows = None if counts is None else layout(counts.expand(expected.shape))
            return Match(relative_gap(own, layout(expected), rows), layout, is_known)

        known = [one for one in self.known(own.shape, expected.shape) if taken.isdisjoint(_listed(one))]
        if own.shape == expected.shape:
            known.append(Layout(tuple(own.shape)))
        best = min((match(one, is_known=True) for one in known), key=_gap_of, default=None)
        if best and best.gap <= (_NEAR if own.is_floating_point() else 0):
            return best
        others = self._searched(own, expected, taken) if is_data or own.shape != expected.shape else ()
        other = min((match(one, is_known=False) for one in others), key=_gap_of, default=None)
        return other if best is None or (other and other.gap < best.gap / 8) else best

    @staticmethod
    def _searched(own: Tensor, expected: Tensor, taken: set[int]) -> Iterator[Layout]:
        yield from orders_of(own.shape, expected.shape)
        for parts, axis, count in _ways_to_pick(own.shape, expected.shape):
            if count * parts[axis] <= _MOST_DISTANCES:
                rows = rows_of(own.reshape(*parts[:axis], count, *parts[axis + 1 :]), axis)
                picks = _nearest(rows, rows_of(expected.reshape(parts), axis), taken)
                # Single numbers can be found anywhere, so they must come in runs.
                if rows.shape[1] > 1 or int((picks.diff() != 1).sum()) <= count // 3:
                    yield Layout(tuple(own.shape), (), parts, axis, picks)

    def keep(self, key: str, layout: Layout) -> None:
        if layout.picks is not None:
            self._taken.setdefault(key, set()).update(_listed(layout))

    def remember(self, layout: Layout) -> None:
        if layout.picks is not None:
            sizes = (len(layout.picks), layout.parts[layout.axis])
            self._picks.pop(sizes, None)
            self._picks[sizes] = layout.picks


def _gap_of(match: Match) -> float:
    return match.gap


def _listed(layout: Layout) -> list[int]:
    return [] if layout.picks is None else layout.picks.tolist()
