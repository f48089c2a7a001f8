"""Calls whose ops are not seen, so that each is an opaque scope."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from detcheck._adapters.torch.generators import generator_states, keeping_generators
from detcheck._adapters.torch.internals import without_modes
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.sites import Region, Sites
from detcheck._adapters.torch.tensors import all_parts_of
from detcheck._protocol.records import ReplayMode
from detcheck._recorder.adapter import Execution
from detcheck._recorder.ops import OpCall
from detcheck._recorder.recorder import Recorder

# They change none of their operands, and have no other effect.
_REPLAYED = (
    "flex_attention",
    "flex_attention_backward",
    "while_loop",
    "scan",
    "associative_scan",
    "map_impl",
)


@dataclass
class _Rerun(Execution):
    run: Callable[[], Any]
    draws: Any

    def again(self, substitutes: Sequence[Any] = (), mode: ReplayMode = ReplayMode.SAME) -> list[Any] | None:
        if mode is not ReplayMode.SAME or any(one is not None for one in substitutes):
            return None
        with keeping_generators((), self.draws):
            return all_parts_of(self.run())


class OpaqueRegions:
    def __init__(self, recorder: Recorder, sites: Sites, memory: Memory) -> None:
        self._recorder = recorder
        self._sites = sites
        self._memory = memory

    def run_higher_order(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """An op that takes functions, such as `flex_attention`."""
        name = function.name()
        self._recorder.unseen(f"the ops inside `{name}`, which counts as one op")
        region = Region(name, f"higher_order.{name}")
        return self.run(
            region, lambda: function(*args, **kwargs), (args, kwargs), [], can_rerun=name in _REPLAYED
        )

    def run(
        self,
        region: Region,
        run: Callable[[], Any],
        inputs: Any,
        changed: list[Any],
        *,
        can_rerun: bool = False,
    ) -> Any:
        if not self._recorder.sees_ops():
            return run()
        memory, site = self._memory, self._sites.of_region(region)[0]
        with memory.probing():
            reads = [memory.read(tensor) for tensor in all_parts_of(inputs)]
            # A compiled region empties the list of its inputs, so as to free or reuse them early.
            blocks = [memory.hold(tensor) for tensor in all_parts_of(inputs)]
            rerun = _Rerun(run, generator_states(all_parts_of(inputs))) if can_rerun else None
        with memory.ops.scope(site) as end_scope, without_modes():
            outputs = run()
            with self._recorder.lock:
                written = all_parts_of((changed, outputs))
                end_scope(
                    OpCall(site, reads, [memory.wrote(tensor) for tensor in written], (), written, rerun)
                )
        del blocks
        return outputs
