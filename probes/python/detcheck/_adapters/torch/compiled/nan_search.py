"""Goes from a kernel's NaN or Inf to the op that makes it, by running the region's graph one op at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.compiled.graph import Graph
from detcheck._adapters.torch.compiled.origins import NodeOrigin
from detcheck._adapters.torch.generators import generator_states, keeping_generators
from detcheck._adapters.torch.internals import unobserved
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.sites import Placement, Sites
from detcheck._adapters.torch.tensors import all_parts_of, bytes_of, layout_of
from detcheck._protocol.records import ReplayMode
from detcheck._protocol.uses import has_nans, is_finite
from detcheck._recorder.adapter import Execution
from detcheck._recorder.ops import OpCall
from detcheck._recorder.recorder import Recorder


class _Passing(Execution):
    """An op that stands for no work. It hands a tensor's history on to another."""

    def __init__(self, source: Tensor) -> None:
        self._source = source

    def again(self, substitutes: Sequence[Any] = (), mode: ReplayMode = ReplayMode.SAME) -> list[Tensor]:
        return [substitutes[0] if substitutes and substitutes[0] is not None else self._source]


class NanSearch:
    """Make it before the region runs, which reuses its inputs' memory."""

    def __init__(
        self,
        recorder: Recorder,
        sites: Sites,
        memory: Memory,
        graph: Graph,
        inputs: Sequence[Any],
        placement_of: Callable[[NodeOrigin], Placement],
    ) -> None:
        self._recorder = recorder
        self._sites = sites
        self._memory = memory
        self._graph = graph
        self._placement_of = placement_of
        self._inputs = list(inputs)
        with memory.probing():
            self._draws = generator_states(all_parts_of(inputs))
            self._copies = [_copy_of(one) if isinstance(one, Tensor) else one for one in inputs]
            for real, copy in zip(inputs, self._copies):
                if isinstance(real, Tensor):
                    self._hand_on(real, copy)

    def explain(self, outputs: Sequence[Any], changed: Sequence[int]) -> bool:
        """Gives bad results the history of the ops. Returns whether some are bad only when compiled."""
        compiled = [*outputs, *(self._inputs[at] for at in changed)]
        with self._memory.probing():
            bad = {
                at: use
                for at, one in enumerate(compiled)
                if isinstance(one, Tensor) and not is_finite(use := self._memory.peek(one))
            }
        if not bad:
            return False
        try:
            with keeping_generators(all_parts_of(self._copies), self._draws), torch.no_grad():
                eager = list(
                    self._graph.run(
                        self._copies, lambda origin: self._sites.placing(lambda: self._placement_of(origin))
                    )
                )
        except (RuntimeError, IndexError, TypeError, ValueError):
            self._recorder.unseen(
                "the ops of a compiled region that cannot be run one by one; its kernels stand for them"
            )
            return False
        eager += (self._copies[at] for at in changed)
        fails_alone = False
        with self._memory.probing():
            for at, use in bad.items():
                own = self._memory.peek(eager[at])
                if is_finite(own) or (has_nans(use) and not has_nans(own)):
                    fails_alone = True
                else:
                    self._hand_on(eager[at], compiled[at])
        return fails_alone

    def _hand_on(self, source: Tensor, target: Tensor) -> None:
        memory = self._memory
        site = self._sites.of_passing()
        memory.ops.report(
            OpCall(
                site,
                [memory.read(source)],
                [memory.wrote(target)],
                [source],
                [target],
                _Passing(source),
                may_vary=False,
            )
        )


def _copy_of(tensor: Tensor) -> Tensor:
    """With its strides, which the graph's views count on."""
    with unobserved():
        storage = tensor.untyped_storage()
        layout = layout_of(tensor, storage)
        memory = bytes_of(storage, layout.start, layout.end).clone()
        return tensor.new_empty(0).set_(memory.untyped_storage(), 0, tensor.shape, tensor.stride())
