"""Makes the calls of a tape again, and leaves the job as it was."""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.internals import (
    DYNAMO,
    RUN_COMPILED,
    accumulation_hooks_of,
    admit_modes,
    is_compiled,
    is_reentrant_checkpoint,
    next_node_number,
    number_of_node,
    skip_compilation,
    unobserved,
)
from detcheck._adapters.torch.modules import Modules
from detcheck._adapters.torch.state import nodes_behind
from detcheck._adapters.torch.tensors import have_same_values
from detcheck._adapters.torch.watch.gauge import Gauge
from detcheck._adapters.torch.watch.guard import Guard, Obstacle
from detcheck._adapters.torch.watch.module_state import StandIns
from detcheck._adapters.torch.watch.nested import mapped, tensors_in
from detcheck._adapters.torch.watch.norms import floats_of
from detcheck._adapters.torch.watch.sharded import WholeWeights
from detcheck._adapters.torch.watch.tape import Entry, Held, Inner, Result, Source, past_frames
from detcheck._adapters.torch.watch.taping import Taping, changed_by
from detcheck._adapters.torch.watch.weights import buffers_of
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.place import call_from_past
from detcheck._recorder.python_state import DefaultGenerators, PythonState, silenced


class UpdateReached(BaseException):
    """Ends the playback of a call that holds the update too."""


class Scene(NamedTuple):
    """What the playbacks of one bad step share."""

    taping: Taping
    roots: Sequence[Entry]
    parameters: Sequence[Tensor]  # Those whose gradients are wanted.
    shown: Result | None  # A value that is wanted in their place.
    buffers: Sequence[str]  # The names of those that are wanted too.
    weights: WholeWeights
    generators: Any  # The program's own, in Python.


class Viewer:
    """Is shown a playback as it goes. This one ignores it."""

    def run_op(self, call: Call) -> Any:
        return call.run()

    def on_data(self, tensor: Tensor) -> None:
        pass

    def on_module(self, module: Module, run: Callable[[], Any], inputs: Any) -> Any:
        return run()

    def after_entry(self, entry: Entry, results: list[Tensor]) -> None:
        pass

    def before_backward(self, outputs: list[Tensor]) -> None:
        pass

    def after_backward(self) -> None:
        pass

    def at_end(self, playback: Playback) -> None:
        """Before anything is put back."""


class Playback:
    def __init__(self, scene: Scene, viewer: Viewer, *, is_as_run: bool = False) -> None:
        """Unless it `is_as_run`, compiled code runs op by op."""
        self.scene = scene
        self.gauge = Gauge()
        self.parameters = [scene.weights.stand_in(one) for one in scene.parameters]
        self.shown: Tensor | None = None
        self.doubt = ""
        self.is_shared = False
        self.has_compiled = False
        self._viewer = viewer
        self._is_as_run = is_as_run
        self._results: dict[int, list[Tensor]] = {}
        self._inner: dict[tuple[int, int, int], Tensor] = {}
        self._data: dict[int, Tensor] = {}
        self._set_aside: set[int] = set()
        self._is_in_backward = False

    def run(self) -> None:
        """Raises Obstacle."""
        scene = self.scene
        entries = self._entries = entries_for(scene.roots)
        with ExitStack() as undo:
            self._undo = undo
            python = undo.enter_context(PythonState(scene.generators))
            self._stand_ins = undo.enter_context(StandIns(python, scene.weights.adapt))
            self._guard = Guard(undo, self._viewer.run_op)
            self._enter_surroundings(entries)
            for entry in entries:
                if entry.is_opaque and not entry.state:
                    python.keep_variables_of(getattr(entry.function, "__wrapped__", entry.function))
            self.set_gradients_aside(self.parameters)
            try:
                self._play(entries)
            except UpdateReached:
                self.doubt = "the update is made inside a module or a compiled function"
            except (Obstacle, OSError):
                raise
            except Exception as error:
                raise Obstacle(f"it raised {error!r}") from None
            with unobserved():
                self._viewer.at_end(self)
        self.is_shared = self._stand_ins.is_shared or scene.weights.are_gathered
        self.doubt = self.doubt or self._stand_ins.doubt
        if python.has_drawn_from_own or self._guard.has_drawn_from_own:
            self.doubt = "a module draws from a generator of the program's own, which cannot be wound back"

    def wanted_buffers(self, modules: Modules) -> dict[str, Tensor]:
        """As the playback has left them."""
        members = (one for entry in self._entries if entry.state for one in entry.state.with_buffers)
        return {name: one for name, one in buffers_of(members, modules) if name in self.scene.buffers}

    def call_module(self, original: Function, module: Module, args: Any, kwargs: Any) -> Any:
        with unobserved():
            self._stand_ins.cover(module)
        if self._is_in_backward:
            return original(module, *args, **kwargs)
        return self._viewer.on_module(module, lambda: original(module, *args, **kwargs), (args, kwargs))

    def backward(
        self,
        original: Function,
        tensors: Any,
        grad_tensors: Any = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        grad_variables: Any = None,
        inputs: Any = None,
    ) -> None:
        """Without the hooks on accumulating, by which DDP and others would take it for a pass of the job."""
        outputs = tensors_in(tensors)
        nodes = nodes_behind(outputs)
        leaves = tensors_in(inputs) or [node.variable for node in nodes if hasattr(node, "variable")]
        self.set_gradients_aside(leaves)
        if any(map(accumulation_hooks_of, leaves)):
            self.doubt = "the hooks that follow the accumulation of a gradient were left out"
        given = (grad_variables if grad_tensors is None else grad_tensors, retain_graph, create_graph)
        if self._is_in_backward:
            original(tensors, *given, inputs=inputs)
            return
        with unobserved():
            self.gauge.note_losses(outputs)
            self._viewer.before_backward(outputs)
        self._is_in_backward = True
        try:
            if any(map(is_reentrant_checkpoint, nodes)):
                original(tensors, *given, inputs=inputs)
            else:
                for leaf, gradient in zip(
                    leaves, torch.autograd.grad(outputs, leaves, *given, allow_unused=True)
                ):
                    if gradient is not None and leaf.is_leaf:
                        leaf.grad = gradient.clone() if leaf.grad is None else leaf.grad + gradient
        finally:
            self._is_in_backward = False
        with unobserved():
            self._viewer.after_backward()

    def _enter_surroundings(self, entries: list[Entry]) -> None:
        undo, taping = self._undo, self.scene.taping
        undo.enter_context(silenced())
        undo.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        hooks = undo.enter_context(Hooks())
        hooks.replace(taping, "player", self)
        admit_modes(hooks)
        modules = [one for entry in entries if entry.state for one in entry.state.modules]
        has_compiled_function = any(is_compiled(entry.function) for entry in entries)
        self.has_compiled = has_compiled_function or any(map(is_compiled, modules))
        if DYNAMO not in sys.modules:
            return
        # Compiling anew would change what the job runs from then on.
        keeps_compiled = self._is_as_run and not has_compiled_function
        undo.enter_context(
            torch.compiler.set_stance("fail_on_recompile" if keeps_compiled else "force_eager")
        )
        if keeps_compiled:
            hooks.wrap_at(RUN_COMPILED, self.run_compiled)
        elif self.has_compiled:
            self.doubt = "compiled code was run op by op, with other rounding and other random draws"

    def run_compiled(self, original: Function, /, graph: Any, inputs: list[Any]) -> Any:
        if graph.fx_kwargs.get("cudagraphs") and torch.cuda.is_initialized():
            raise Obstacle("a CUDA graph would overwrite the job's results")
        self._guard.save([inputs[at] for at in graph.mutated_input_idxs])
        return original(graph, inputs)

    def _play(self, entries: list[Entry]) -> None:
        sources = [one for entry in entries for one in entry.sources]
        uses = Counter(one.entry.number for one in sources if one.entry)
        inner = [one for one in sources if isinstance(one, Inner)]
        for entry in entries:
            past = past_frames(entry.frames)
            args, kwargs = call_from_past(past, mapped, entry.arguments, Source, self._tensor_from)
            changed = (
                changed_by(entry.function, args, kwargs)
                if not entry.is_opaque and entry.nodes is not None
                else []
            )
            first_node = next_node_number()
            wanted = [one for one in inner if one.entry is entry]
            self._guard.wanted_nodes = {first_node + one.node for one in wanted}
            with self._as_it_began(entry):
                result = call_from_past(past, entry.function, *args, **kwargs)
            self._results[entry.number] = results = tensors_in(result) + changed
            self._catch(entry, wanted, first_node)
            self._compare_graphs(entry, next_node_number() - first_node)
            with unobserved():
                self._viewer.after_entry(entry, results)
            if (shown := self.scene.shown) and shown.entry is entry:
                self.shown = results[shown.position].detach()
            for source in entry.sources:
                if source.entry:
                    uses[source.entry.number] -= 1
                    if not uses[source.entry.number] and source.entry.kind:
                        del self._results[source.entry.number]

    @contextmanager
    def _as_it_began(self, entry: Entry) -> Iterator[None]:
        with ExitStack() as stack:
            if entry.state:
                with unobserved():
                    self._stand_ins.rewind(entry.state)
            generators = entry.generators or DefaultGenerators()
            generators.restore()
            for draw in entry.draws:
                stack.enter_context(draw.repeated())
            self._guard.rewound = [draw.generator for draw in entry.draws]
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.set_grad_enabled(entry.has_gradients))
            types = dict(entry.autocasts)
            for kind in ("cpu", "cuda"):
                if kind in types or torch.is_autocast_enabled(kind):
                    stack.enter_context(torch.autocast(kind, types.get(kind), enabled=kind in types))
            stack.enter_context(self._guard)
            yield
        if not entry.generators and generators.have_moved():
            self.doubt = "it draws from Python's or NumPy's generator, whose state was not kept"

    def _tensor_from(self, source: Source) -> Tensor:
        if isinstance(source, Held):
            if id(source) not in self._data:
                self._data[id(source)] = self._data_from(source)
            return self._data[id(source)]
        assert source.entry
        try:
            if isinstance(source, Inner):
                return self._inner[source.entry.number, source.node, source.position]
            assert isinstance(source, Result)
            return self._results[source.entry.number][source.position]
        except LookupError:
            raise Obstacle("a call gave other tensors than it had given") from None

    def _data_from(self, held: Held) -> Tensor:
        made = held.made_as
        if held.is_stale():
            self.doubt = "a tensor that it read has been changed since"
        with unobserved():
            if made and made.entry and made.entry.number in self._results:
                again = self._results[made.entry.number][made.position]
                if _are_equal(again, held.tensor):
                    return again
        with torch.inference_mode(False), unobserved():
            tensor = held.tensor.clone() if held.is_copy else self.scene.weights.stand_in(held.tensor)
        if tensor.requires_grad:
            self.set_gradients_aside([tensor])
        else:
            with unobserved():
                self._viewer.on_data(tensor)
        return tensor.detach().requires_grad_() if held.needs_gradient else tensor

    def _catch(self, entry: Entry, wanted: list[Inner], first_node: int) -> None:
        for one in wanted:
            for tensor in self._guard.caught[first_node + one.node]:
                is_at_node = tensor.grad_fn and number_of_node(tensor.grad_fn) == first_node + one.node
                if is_at_node and tensor.output_nr == one.position:
                    self._inner[entry.number, one.node, one.position] = tensor
        self._guard.caught.clear()

    def _compare_graphs(self, entry: Entry, nodes: int) -> None:
        """Wrappers, compilers and the casts that autocast keeps all change the count for no cause."""
        is_comparable = not (
            self.has_compiled or self._stand_ins.is_shared or self.scene.weights.are_gathered
        )
        if entry.state and is_comparable and not entry.autocasts and entry.nodes not in (None, nodes):
            self.doubt = "it took another path through the model"

    def set_gradients_aside(self, leaves: Sequence[Tensor]) -> None:
        for leaf in leaves:
            if leaf.is_leaf and id(leaf) not in self._set_aside:
                self._set_aside.add(id(leaf))
                self._undo.callback(setattr, leaf, "grad", leaf.grad)
                leaf.grad = None


for _own in (Playback.backward, Playback.run_compiled):
    skip_compilation(_own, callees=False)


def entries_for(roots: Sequence[Entry]) -> list[Entry]:
    found, waiting = {one.number: one for one in roots}, list(roots)
    while waiting:
        for source in waiting.pop().sources:
            entry = source.entry
            if isinstance(source, Held) and source.made_as and not _is_finite(source.tensor):
                entry = source.made_as.entry
            if entry and entry.number not in found:
                found[entry.number] = entry
                waiting.append(entry)
    return [found[number] for number in sorted(found)]


def _is_finite(tensor: Tensor) -> bool:
    with unobserved():
        values = floats_of(tensor)
        return values is None or bool(values.isfinite().all())


def _are_equal(again: Tensor, kept: Tensor) -> bool:
    first, second = floats_of(again), floats_of(kept)
    if first is None or second is None or again.dtype != kept.dtype or first.shape != second.shape:
        return False
    return have_same_values(first, second)
