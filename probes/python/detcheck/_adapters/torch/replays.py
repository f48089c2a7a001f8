"""Runs an op again on its own inputs, to see whether it gives the same bits."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor

from detcheck._adapters.torch.documented import entry_of
from detcheck._adapters.torch.execution import Execution
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.scatters import first_elements_of_threads, scatter_of
from detcheck._protocol.wire import Evidence

# Every execution of an op is replayed, so one replay each adds up. Where threads are known to race, a
# race may be rare, and is given more chances.
_REPLAYS = 1
_REPLAYS_OF_A_RACE = 8


class Variation(NamedTuple):
    evidence: Evidence
    distinct: int
    first: Tensor
    second: Tensor


def replay(
    execution: Execution, writes: list[Tensor], memory: Memory, provoke: bool
) -> tuple[int, Variation | None]:
    """Returns the number of replays too."""
    call = execution.call
    scatter = None if execution.is_pinned else scatter_of(call)
    starts = first_elements_of_threads(call, scatter) if scatter else range(0)
    may_race = bool(starts) or (entry_of(call.operator.kernel) and not all(write.is_cpu for write in writes))
    count = _REPLAYS_OF_A_RACE if may_race else _REPLAYS
    variation = _compare(writes, (execution.again() for _ in range(count)), Evidence.OBSERVED, memory)
    if variation and call.operator.is_per_tensor:
        # One tensor alone may be given another kernel than its whole list was.
        alone = execution.again() or writes
        variation = _compare(
            alone, (execution.again() for _ in range(_REPLAYS_OF_A_RACE)), Evidence.OBSERVED, memory
        )
    if variation or not (provoke and scatter and starts):
        return count, variation

    shape = call["self"].shape
    orders = ([scatter.from_element(first).view(shape)] for first in starts[:_REPLAYS_OF_A_RACE])
    variation = _compare([scatter.from_element(0).view(shape)], orders, Evidence.PROVOKED, memory)
    return count + len(starts[:_REPLAYS_OF_A_RACE]), variation


def _compare(
    own: list[Tensor], others: Iterable[list[Tensor] | None], evidence: Evidence, memory: Memory
) -> Variation | None:
    expected = tuple(map(memory.content_of, own))
    seen = {expected}
    pairs: list[tuple[Tensor, Tensor]] = []
    for other in filter(None, others):
        contents = tuple(map(memory.content_of, other))
        seen.add(contents)
        pairs = pairs or [(a, b) for a, b, x, y in zip(own, other, expected, contents) if x != y]
    return Variation(evidence, len(seen), *pairs[0]) if pairs else None
