"""Which forward op each node of autograd stands for.

A node is known only by its number, and each thread counts from 0. On a GPU, backward runs on a thread of its
own, so what activation checkpointing computes there again has the same numbers as other forward ops.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from detcheck._adapters.torch.internals import (
    AccumulateGrad,
    current_backward_pass,
    next_node_number,
    number_of_node,
)
from detcheck._recorder.place import Place

# For each thread: the nodes that may still be waiting for backward.
_REMEMBERED_NODES = 1 << 20
_MOST_NODES_OF_AN_OP = 8


class Forward(NamedTuple):
    place: Place
    name: str  # As the user knows it. An op of a backward pass has its forward op's.
    own_name: str
    made_in: int  # The backward pass, or -1.
    is_recomputed: bool
    time: int


class _Thread(threading.local):
    def __init__(self, tables: list[dict[int, Forward]]) -> None:
        self.table: dict[int, Forward] = {}
        self.next_number = next_node_number()
        tables.append(self.table)


class Forwards:
    def __init__(self) -> None:
        self._tables: list[dict[int, Forward]] = []
        self._thread = _Thread(self._tables)
        self._clock = itertools.count()
        self._enclosing: list[int] = []  # The backward passes that are waiting for one inside them.

    def has_new_node(self) -> bool:
        """Whether autograd has made a node for the op that is about to run."""
        return bool(next_node_number() > self._thread.next_number)

    def remember(
        self, place: Place, name: str, own_name: str, *, is_recomputed: bool, changes_view: bool
    ) -> None:
        """Autograd makes the node of a change to a view after the op has run."""
        thread, end = self._thread, next_node_number() + changes_view
        forward = Forward(place, name, own_name, current_backward_pass(), is_recomputed, next(self._clock))
        for number in range(max(thread.next_number, end - _MOST_NODES_OF_AN_OP), end):
            thread.table[number % _REMEMBERED_NODES] = forward
        thread.next_number = end

    @contextmanager
    def nested_pass(self) -> Iterator[None]:
        """For a backward pass that is started inside another."""
        self._enclosing.append(outer := current_backward_pass())
        try:
            yield
        finally:
            self._enclosing.remove(outer)

    def of(self, node: Any) -> Forward | None:
        if isinstance(node, AccumulateGrad):
            return None
        number = number_of_node(node) % _REMEMBERED_NODES
        if len(self._tables) == 1:
            return self._tables[0].get(number)
        name, now = name_of(node).lower(), current_backward_pass()

        def is_possible(one: Forward) -> bool:
            return one.made_in != now and (not one.is_recomputed or one.made_in in self._enclosing)

        def likelihood(one: Forward) -> tuple[bool, bool, bool, int]:
            is_own = one.made_in == -1 and self._thread.table.get(number) is one
            return one.is_recomputed, one.own_name.replace("_", "") == name, is_own, one.time

        found = (table[number] for table in list(self._tables) if number in table)
        return max(filter(is_possible, found), key=likelihood, default=None)


def name_of(node: Any) -> str:
    return str(node.name()).rpartition("::")[2].rstrip("0123456789").removesuffix("Backward")
