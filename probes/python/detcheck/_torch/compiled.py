"""Regions that Inductor has compiled. Their kernels bypass the dispatcher, so each is one opaque op."""

from __future__ import annotations

from typing import Any, cast

from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from detcheck import _wire
from detcheck._hooks import Function, Hooks
from detcheck._recorder import Recorder
from detcheck._torch.inspector import inspect_values
from detcheck._torch.internals import skip_compilation, unobserved
from detcheck._torch.memory import Memory
from detcheck._torch.mode import ProbeMode
from detcheck._torch.operators import Operator
from detcheck._torch.sites import Sites
from detcheck._torch.tensors import parts_of
from detcheck._wire import Origin


class _Region:
    """What a site needs of an operator."""

    name = "compiled region"
    kernel = "inductor"
    origin = Origin.COMPUTED
    mutates = False


_REGION = cast(Operator, _Region())


def _parts(values: Any) -> list[Tensor]:
    return [part for value in values if isinstance(value, Tensor) for part in parts_of(value)]


class CompiledRegions:
    def __init__(self, recorder: Recorder, sites: Sites, memory: Memory, mode: ProbeMode) -> None:
        self._recorder = recorder
        self._sites = sites
        self._memory = memory
        self._mode = mode

    def install(self, hooks: Hooks) -> None:
        skip_compilation(self._run)
        hooks.when_imported(
            "torch._inductor.output_code",
            lambda module: hooks.wrap(module.CompiledFxGraph, "__call__", self._run),
        )

    def _run(self, original: Function, graph: Any, inputs: list[Any]) -> Any:
        recorder, memory = self._recorder, self._memory
        recorder.unseen("the ops inside regions that torch.compile compiled; each region counts as one op")
        if not self._mode.is_observing():
            return original(graph, inputs)
        site = self._sites.of_op(_REGION, ())
        with recorder.lock, unobserved():
            reads = [memory.read(tensor) for tensor in _parts(inputs)]
            # The region empties the list of its inputs, so as to free or reuse them early.
            blocks = [memory.hold(tensor) for tensor in _parts(inputs)]
            changed = _parts(inputs[at] for at in sorted(graph.mutated_input_idxs))
        with _disable_current_modes():
            outputs = original(graph, inputs)
        with recorder.lock, unobserved():
            written = changed + _parts(outputs)
            writes = [memory.wrote(tensor) for tensor in written]
            is_birth = all(map(_wire.is_finite, reads)) and not all(map(_wire.is_finite, writes))
            inspector = inspect_values([], written) if is_birth and recorder.settings.inspect else None
            recorder.op(site, reads, writes, inspector)
        del blocks
        return outputs
