"""Offers each call of a compiled region for comparison with its eager form: the graph as Dynamo traced it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.compiled.excerpts import Excerpts
from detcheck._adapters.torch.compiled.gaps import copies_of, measure_gaps
from detcheck._adapters.torch.compiled.origins import nodes_of, origin_of
from detcheck._adapters.torch.compiled.places import NodePlaces
from detcheck._adapters.torch.execution import REFUSALS
from detcheck._adapters.torch.generators import keeping_generators
from detcheck._adapters.torch.internals import (
    CALL_BACKEND,
    INDUCTOR_SETTINGS,
    tree_leaves,
    without_function_modes,
    without_modes,
)
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.sites import Region, Sites
from detcheck._adapters.torch.tensors import all_parts_of
from detcheck._protocol.records import Gap, Phase, ReplayMode, Site
from detcheck._recorder.adapter import Execution
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.ops import OpCall
from detcheck._recorder.recorder import Recorder

_REGION = Region("compiled region", "dynamo")
_PLAIN = (Tensor, torch.nn.Parameter, int, float, bool)


class _RegionCall(Execution):
    def __init__(
        self,
        excerpts: Excerpts,
        backend: Function,
        compiled: Function,
        inputs: Sequence[Any],
        sites: list[Site],
    ) -> None:
        self._excerpts = excerpts
        self._backend = backend
        self._compiled = compiled
        self._inputs = inputs
        self._sites = sites

    def again(self, substitutes: Sequence[Any] = (), mode: ReplayMode = ReplayMode.SAME) -> None:
        return None

    def parts(self) -> Sequence[Site]:
        return self._sites

    def compare_parts(self, begin: int, end: int) -> list[Gap] | None:
        if not all(type(one) in _PLAIN for one in tree_leaves(self._inputs)) or not all_parts_of(
            self._inputs
        ):
            return None
        try:
            with without_modes(), without_function_modes():
                if (begin, end) == (0, len(self._sites)):
                    return measure_gaps(self._compiled, self._excerpts.whole, self._inputs)
                with keeping_generators(all_parts_of(self._inputs)):
                    excerpt, operands = self._excerpts.cut(begin, end, copies_of(self._inputs)[0])
                return measure_gaps(
                    torch.compile(excerpt, backend=self._backend, dynamic=False), excerpt, operands
                )
        except REFUSALS:
            return None


class EagerForms:
    def __init__(self, recorder: Recorder, sites: Sites, memory: Memory) -> None:
        self._recorder = recorder
        self._sites = sites
        self._memory = memory
        self._places = NodePlaces(recorder.working_folder)

    def install(self, hooks: Hooks) -> None:
        hooks.wrap_at(CALL_BACKEND, self._compile)
        # Otherwise Inductor draws other numbers than the eager ops do.
        hooks.when_imported(INDUCTOR_SETTINGS, lambda config: setattr(config, "fallback_random", True))

    def _compile(self, original: Function, /, tracer: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._recorder.is_programs_call():
            return original(tracer, module, *args, **kwargs)
        # A collective that one rank alone ran again would wait for ever.
        if any("c10d" in str(node.target) for node in nodes_of(module)):
            self._recorder.unseen("the eager form of a compiled region that has collectives")
            return original(tracer, module, *args, **kwargs)
        excerpts, backend = Excerpts(module), tracer.compiler_fn
        compiled = original(tracer, module, *args, **kwargs)

        def run(*inputs: Any) -> Any:
            if self._recorder.is_programs_call():
                self._offer(excerpts, backend, compiled, inputs)
            return compiled(*inputs)

        return run

    def _offer(
        self, excerpts: Excerpts, backend: Function, compiled: Function, inputs: Sequence[Any]
    ) -> None:
        site, place = self._sites.of_region(_REGION)
        placements = (self._places.placement_of(origin_of(op), place, Phase.FORWARD) for op in excerpts.ops)
        parts = [self._sites.of_traced(placement) for placement in placements]
        with self._recorder.lock:
            execution = _RegionCall(excerpts, backend, compiled, inputs, parts)
            self._memory.ops.report(OpCall(site, (), (), (), (), execution, differs=True))
