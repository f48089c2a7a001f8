"""Probes the runs of a v1 session, by fetching more than the program asked for.

A session keeps its variables to itself, so each has an eager double that follows it from run to run. For
per-op probes, each run is made again eagerly on the doubles, with the data and draws that it had.
"""

from contextlib import suppress
from functools import partial
from typing import Any

from detcheck._adapters.tensorflow.boundary import Boundary
from detcheck._adapters.tensorflow.call import Call
from detcheck._adapters.tensorflow.internals import (
    MAKE_CALLABLE,
    MAKE_CALLABLE_FROM_OPTIONS,
    RUN_SESSION,
    OpFailure,
    Tensor,
    assign_variable,
    context,
    kept_by,
    make_tensor,
    op_registry,
    tf,
)
from detcheck._adapters.tensorflow.memory import Memory
from detcheck._adapters.tensorflow.observer import Observer
from detcheck._adapters.tensorflow.operators import Operator, operator_of
from detcheck._adapters.tensorflow.results import WaysOut
from detcheck._adapters.tensorflow.session_plan import Item, Plan, can_fetch, is_reference, takes_references
from detcheck._adapters.tensorflow.sites import OpLocation, Sites, locations_of
from detcheck._adapters.tensorflow.variables import doubles_in, readers_in, variable_of
from detcheck._protocol.records import Origin
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder

_READ = Operator("ReadVariableOp", op_registry.get("ReadVariableOp"))


class Sessions:
    def __init__(
        self, recorder: Recorder, sites: Sites, memory: Memory, boundary: Boundary, ways_out: WaysOut
    ) -> None:
        self._recorder = recorder
        self._sites = sites
        self._memory = memory
        self._boundary = boundary
        self._ways_out = ways_out
        self._observer = Observer(recorder, memory)

    def install(self, hooks: Hooks) -> None:
        hooks.wrap_at(RUN_SESSION, self._run)
        hooks.wrap_at(MAKE_CALLABLE, _make_callable)
        hooks.wrap_at(MAKE_CALLABLE_FROM_OPTIONS, self._make_callable_from_options)

    def _make_callable_from_options(self, original: Function, session: Any, options: Any) -> Any:
        """tf-keras runs its graphs by these, which bypass `_do_run`."""
        made, graph = original(session, options), session.graph
        feeds, fetches, targets = (
            [graph.as_graph_element(name) for name in names]
            for names in (options.feed, options.fetch, options.target)
        )
        is_plain = not (options.tensor_connection or options.feed_devices or options.fetch_devices)
        is_plain = is_plain and all(map(graph.is_feedable, feeds))
        if not is_plain or not all(graph.is_fetchable(one) for one in fetches + targets):
            self._recorder.unseen("the runs that tf-keras makes of a session with tensors as feeds")
            return made

        def run(*values: Any, run_metadata: Any = None) -> Any:
            return session.run(
                [fetches, targets], dict(zip(feeds, values)), options.run_options, run_metadata
            )[0]

        return run

    def _run(
        self,
        original: Function,
        session: Any,
        handle: Any,
        targets: Any,
        fetches: Any,
        feeds: Any,
        *rest: Any,
    ) -> Any:
        if handle is not None or not self._recorder.is_on:
            self._recorder.unseen("the partial runs of a session")
            return original(session, handle, targets, fetches, feeds, *rest)
        graph = session.graph
        arrays = {tensor.deref().name: array for tensor, array in feeds.items()}
        fed = [tensor.deref() for tensor in feeds]
        plans = kept_by(graph, "plans")
        key = (frozenset(one.name for one in (*targets, *fetches)), frozenset(arrays))
        if key not in plans:
            plans[key] = Plan(graph, [*targets, *(one.op for one in fetches)], set(arrays))
        plan: Plan = plans[key]
        sees_ops = self._recorder.sees_ops()
        extra = [one for marked in plan.marked for one in marked.tensors]
        if sees_ops:
            extra += [one for op, eager, _ in plan.items if not eager for one in op.outputs if can_fetch(one)]
        wanted = {one.name: one for one in (*fetches, *extra) if one.name not in arrays}

        self._boundary.before_call([marked.mark for marked in plan.marked])
        self._recorder.last_op.begin("Session.run", self._sites.place_here().source)
        arrays.update(zip(wanted, original(session, None, targets, list(wanted.values()), feeds, *rest)))
        ends = _values_of_variables(session, original) if plan.changes_variables else {}

        def fetched(tensor: Any) -> Tensor:
            return make_tensor(arrays[tensor.name], tensor.dtype.base_dtype.as_datatype_enum)

        with context.eager_mode(), self._recorder.lock:
            values = {}
            if sees_ops:
                values = {one.name: fetched(one) for one in fed if can_fetch(one)}
                for item in plan.items:
                    self._follow(plan, item, values, fetched)
            self._catch_up(graph, ends, is_explained=sees_ops and not plan.hides_ops)

            def real(tensor: Any) -> Tensor:
                return self._memory.in_place_of(values.get(tensor.name), fetched(tensor))

            for marked in plan.marked:
                self._boundary.on_mark(marked.mark, list(map(real, marked.tensors)))
            for one in filter(can_fetch, fetches):
                self._ways_out.note(real(one))
        return [arrays[one.name] for one in fetches]

    def _follow(self, plan: Plan, item: Item, values: dict[str, Tensor], fetched: Function) -> None:
        op = item.op
        if plan.hides_ops:
            self._recorder.unseen(
                "the ops inside a session's conditions and loops; their results count as data"
            )
        location = locations_of(op.graph).get(op.name) or self._sites.location_here(
            op.type, op.name.rpartition("/")[0]
        )
        if op.type == "Const":
            value = op.get_attr("value")
            self._memory.read(
                values.setdefault(op.outputs[0].name, make_tensor(tf.make_ndarray(value), value.dtype)),
                location,
            )
        elif item.eager is None:
            if outputs := {one.name: fetched(one) for one in op.outputs if can_fetch(one)}:
                inputs = [values[one.name] for one in op.inputs if one.name in values]
                call = Call(_as_source(op.type), inputs, (), len(outputs), "")
                self._observer.observe(call, location, lambda: list(outputs.values()))
                values.update(outputs)
        else:
            try:
                inputs = [self._input(plan, op, one, values, location) for one in op.inputs]
                count = (
                    len(op_registry.get(item.eager.name).output_arg)
                    if takes_references(op)
                    else len(op.outputs)
                )
                call = Call(item.eager, inputs, item.attributes, count, "")
                values.update(
                    zip((one.name for one in op.outputs), self._observer.observe(call, location, call.run))
                )
            except (KeyError, OpFailure):
                self._recorder.unseen(f"the `{op.type}` of a session, which could not be run again")

    def _input(
        self, plan: Plan, op: Any, tensor: Any, values: dict[str, Tensor], location: OpLocation
    ) -> Tensor:
        if tensor.name in values or tensor.name not in plan.doubles:
            return values[tensor.name]
        double = plan.doubles[tensor.name]
        places = zip(op.inputs, op.op_def.input_arg)
        if not is_reference(tensor) or any(one is tensor and argument.is_ref for one, argument in places):
            return double
        call = Call(_READ, [double], ("dtype", tensor.dtype.base_dtype.as_datatype_enum), 1, "")
        return self._observer.observe(call, location, call.run)[0]

    def _catch_up(self, graph: Any, ends: dict[str, Any], *, is_explained: bool) -> None:
        """Where every op was followed, a double can differ only in its rounding."""
        for name, array in ends.items():
            double = doubles_in(graph)[name]
            if variable := variable_of(double):
                assign_variable(double, value := make_tensor(array, variable.dtype))
                if is_explained and variable.use is not None:
                    self._memory.wrote_variable(variable, value)


def _make_callable(
    original: Function, /, session: Any, fetches: Any, feed_list: Any = None, accept_options: bool = False
) -> Any:
    """One without feeds would bypass `_do_run`."""
    made = original(session, fetches, feed_list, accept_options)
    return partial(session.run, fetches, None) if feed_list is None else made


def _as_source(name: str) -> Operator:
    """Of an op that is not run again."""
    known, source = operator_of(name), Operator(name, None)
    source.origin = Origin.DRAW if known and known.origin is Origin.DRAW else Origin.DATA
    return source


def _values_of_variables(session: Any, run: Function) -> dict[str, Any]:
    """Of those that are initialised."""
    readers = readers_in(session.graph)
    with suppress(tf.errors.OpError):
        return dict(zip(readers, run(session, None, [], list(readers.values()), {}, None, None)))
    values = {}
    for name, reader in readers.items():
        with suppress(tf.errors.OpError):
            (values[name],) = run(session, None, [], [reader], {}, None, None)
    return values
