"""What detcheck wants of this run; see RunSettings in core/events/target.h."""

from __future__ import annotations

import os
from typing import NamedTuple

from detcheck._protocol.wire import Level, Reader


class Side(NamedTuple):
    threads: int  # 0 leaves it to the framework.
    reference: bool


class Settings(NamedTuple):
    level: Level
    steps: int  # Negative for all of them.
    ops_from_step: int
    entropy: int
    replay: bool
    provoke: bool
    inspect: bool
    probes_all_state: bool
    side: Side
    other_side: Side | None
    pins: frozenset[str]
    working_folder: str
    socket: str


def read_settings(folder: str) -> Settings:
    with open(os.path.join(folder, "settings"), "rb") as file:
        fields = Reader(file.read())
    level, steps, ops_from_step, entropy, replay, provoke, inspect, all_state = fields.take("BqqQ????")
    side = Side(*fields.take("i?"))
    has_other_side, *other_side = fields.take("?i?")
    return Settings(
        Level(level),
        steps,
        ops_from_step,
        entropy,
        replay,
        provoke,
        inspect,
        all_state,
        side,
        Side(*other_side) if has_other_side else None,
        pins=frozenset(fields.text() for _ in range(fields.count())),
        working_folder=fields.text(),
        socket=os.path.join(folder, "socket"),
    )
