"""What detcheck may ask of a process that has paused. The answer is a `records.Reply`."""

from collections.abc import Sequence
from typing import NamedTuple, Optional, Union

from detcheck._protocol.records import Redo, ReplayMode, Values


class Resume(NamedTuple): ...


class Exit(NamedTuple): ...


class Show(NamedTuple):
    is_result: bool
    position: int


class Replay(NamedTuple):
    mode: ReplayMode
    substitutes: Sequence[Optional[Values]]


class Inspect(NamedTuple):
    is_result: bool
    position: int
    element: Optional[int]


class ReplayRepaired(NamedTuple):
    stand_in: float
    replaced: Sequence[bytes]
    write: int
    element: Optional[int]


class Reproduce(NamedTuple):
    folder: str


class ListParts(NamedTuple): ...


class CompareParts(NamedTuple):
    begin: int
    end: int


class GatherWeights(NamedTuple): ...


class RedoStep(NamedTuple):
    how: Redo


class WriteCapsule(NamedTuple):
    folder: str
    most_bytes: int
    title: str


Request = Union[
    Resume,
    Exit,
    Show,
    Replay,
    Inspect,
    ReplayRepaired,
    Reproduce,
    ListParts,
    CompareParts,
    GatherWeights,
    RedoStep,
    WriteCapsule,
]
