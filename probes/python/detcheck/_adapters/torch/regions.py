"""Regions whose kernels bypass the dispatcher, so that each is an opaque scope."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from torch.utils._python_dispatch import _disable_current_modes

from detcheck._adapters.torch.internals import skip_compilation
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.operators import Operator
from detcheck._adapters.torch.sites import Sites
from detcheck._adapters.torch.tensors import all_parts_of
from detcheck._protocol.records import Origin
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.ops import OpCall
from detcheck._recorder.recorder import Recorder


@dataclass(frozen=True)
class _Region:
    """What a site needs of an operator."""

    name: str
    kernel: str
    origin = Origin.COMPUTED
    mutates = False


class Regions:
    def __init__(self, recorder: Recorder, sites: Sites, memory: Memory) -> None:
        self._recorder = recorder
        self._sites = sites
        self._memory = memory

    def install(self, hooks: Hooks) -> None:
        skip_compilation(self._run_compiled)
        hooks.when_imported(
            "torch._inductor.output_code",
            lambda module: hooks.wrap(module.CompiledFxGraph, "__call__", self._run_compiled),
        )

    def run_higher_order(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """An op that takes functions, such as `cond` or `flex_attention`."""
        name = function.name()
        self._recorder.unseen(f"the ops inside `{name}`, which counts as one op")
        return self._run(
            _Region(name, f"higher_order.{name}"), lambda: function(*args, **kwargs), (args, kwargs), []
        )

    def _run_compiled(self, original: Function, graph: Any, inputs: list[Any]) -> Any:
        self._recorder.unseen(
            "the ops inside regions that torch.compile compiled; each region counts as one op"
        )
        if not self._recorder.sees_ops():
            return original(graph, inputs)
        changed = [inputs[at] for at in sorted(graph.mutated_input_idxs)]
        with _disable_current_modes():
            return self._run(
                _Region("compiled region", "inductor"), lambda: original(graph, inputs), inputs, changed
            )

    def _run(self, region: _Region, run: Callable[[], Any], inputs: Any, changed: list[Any]) -> Any:
        if not self._recorder.sees_ops():
            return run()
        memory, site = self._memory, self._sites.of_op(cast(Operator, region), ())
        with memory.probing():
            reads = [memory.read(tensor) for tensor in all_parts_of(inputs)]
            # A compiled region empties the list of its inputs, so as to free or reuse them early.
            blocks = [memory.hold(tensor) for tensor in all_parts_of(inputs)]
        with memory.ops.scope(site) as end_scope:
            outputs = run()
            with memory.probing():
                written = all_parts_of((changed, outputs))
                end_scope(OpCall(site, reads, [memory.wrote(tensor) for tensor in written], (), written))
        del blocks
        return outputs
