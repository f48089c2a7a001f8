"""Keeps track of every variable, without keeping any alive."""

from __future__ import annotations

import gc
import weakref
from collections import Counter
from collections.abc import Iterable
from typing import Any

from detcheck._adapters.tensorflow.activity import activity
from detcheck._adapters.tensorflow.internals import (
    INITIALISE_VARIABLES,
    MAKE_COUNTERS_AND_METRICS,
    MAKE_GENERATORS,
    MAKE_VARIABLES,
    READ_VARIABLES,
    VARIABLE_INSIDES,
    EagerTensor,
    MirroredVariable,
    OpFailure,
    Tensor,
    UnreadVariable,
    execute,
    handle_in,
    is_reference_type,
    kept_by,
    make_variable,
    note_on,
    read_variable,
    tf,
    value_in_graph,
)
from detcheck._protocol.records import Phase, Use
from detcheck._recorder.hooks import Function, Hooks


class Variable:
    """The variable's handle holds it."""

    def __init__(self, handle: Tensor, dtype: int) -> None:
        handle._detcheck_variable = self
        self.handle = weakref.ref(handle)
        self.dtype = dtype
        self.name = ""  # It keeps none if it is no state of the training.
        self.is_parameter = False
        self.is_slot = False
        self.replica: int | None = None  # Its place among copies that are meant to be alike.
        self.storage = b""
        self.use: Use | None = None  # As the latest op event left it.

    def read(self) -> Tensor | None:
        handle = self.handle()
        return None if handle is None else read_variable(handle, self.dtype)


class Variables:
    def __init__(self) -> None:
        self._named: list[Variable] = []
        self._generators: list[Variable] = []
        self._names: Counter[str] = Counter()
        self._has_news = False

    def install(self, hooks: Hooks) -> None:
        # Counters and metrics change no training, and a generator counts only through what it draws.
        for places, around in (
            (MAKE_VARIABLES, self._make),
            (INITIALISE_VARIABLES, activity.around(phase=Phase.INIT)),
            (MAKE_COUNTERS_AND_METRICS, activity.around(is_bookkeeping=True)),
            (MAKE_GENERATORS, activity.around(is_bookkeeping=True, makes_generator=True)),
        ):
            for place in places:
                hooks.wrap_at(place, around)

    def __bool__(self) -> bool:
        return bool(self._named)

    def alive(self) -> list[Variable]:
        """When a discarded model is collected differs from run to run, so new variables bring that about."""
        if self._has_news:
            self._has_news = False
            gc.collect()
            self._named[:] = [variable for variable in self._named if variable.handle() is not None]
        return list(self._named)

    def generators(self) -> list[Variable]:
        return list(self._generators)

    def _make(self, original: Function, made: Any, /, *args: Any, **kwargs: Any) -> None:
        original(made, *args, **kwargs)
        handle = _handle_of(made)
        if handle is None or isinstance(made, UnreadVariable):
            return
        dtype = made.dtype.base_dtype.as_datatype_enum
        if not isinstance(handle, EagerTensor):
            if handle.graph.building_function:
                return
            # A session keeps its variables to itself, so each has a double here; see `sessions`.
            reader = handle if is_reference_type(handle.dtype) else value_in_graph(made)
            if reader is None:
                return
            readers_in(handle.graph)[handle.name] = reader
            handle = doubles_in(handle.graph).setdefault(handle.name, make_variable(dtype))
        variable = variable_of(handle) or Variable(handle, dtype)
        if activity.makes_generator:
            self._generators.append(variable)
        if not variable.name and not activity.is_bookkeeping:
            name = made.name.removesuffix(":0")
            self._names[name] += 1
            variable.name = name if self._names[name] == 1 else f"{name}#{self._names[name]}"
            self._named.append(variable)
            self._has_news = True


def values_of(variables: Iterable[Variable]) -> dict[Variable, Tensor]:
    """Of those that are alive and initialised. One op for each device costs far less than one for each."""
    by_device: dict[str, dict[Variable, Tensor]] = {}
    for variable in variables:
        if (handle := variable.handle()) is not None:
            by_device.setdefault(handle.device, {})[variable] = handle
    values = {}
    for device, handles in by_device.items():
        attributes = ("N", len(handles), "dtypes", [variable.dtype for variable in handles])
        try:
            read = execute(READ_VARIABLES, list(handles.values()), attributes, len(handles), device)
        except OpFailure:
            read = [variable.read() for variable in handles]
        values.update({variable: value for variable, value in zip(handles, read) if value is not None})
    return values


def doubles_in(graph: Any) -> dict[str, Tensor]:
    """The handles that stand for a session's variables, by the names of the graph's own."""
    return kept_by(graph, "doubles")


def readers_in(graph: Any) -> dict[str, Any]:
    """The graph's tensors that give their values, by the same names."""
    return kept_by(graph, "readers")


def variable_of(handle: Tensor) -> Variable | None:
    variable: Variable | None = note_on(handle, "_detcheck_variable")
    return variable


def variables_in(held: Any) -> list[Variable]:
    """The shards or replicas of anything that a program uses as a variable."""
    if isinstance(held, (list, tuple)):
        return [variable for item in held for variable in variables_in(item)]
    if not isinstance(held, tf.Tensor) and not hasattr(held, "__dict__"):
        return []
    # A v1 optimizer differentiates with respect to a reference variable's own tensor.
    if (handle := held if isinstance(held, tf.Tensor) else _handle_of(held)) is not None:
        if not isinstance(handle, EagerTensor):
            handle = doubles_in(handle.graph).get(handle.name)
        return [variable] if (variable := variable_of(handle)) else []
    inside = next((vars(held)[name] for name in VARIABLE_INSIDES if vars(held).get(name) is not None), ())
    variables = variables_in(inside)
    if isinstance(held, MirroredVariable):
        for at, copy in enumerate(variables):
            copy.name, copy.replica = variables[0].name, at
    return variables


def _handle_of(held: Any) -> Any:
    """Or the tensor of a reference variable."""
    handle = handle_in(held)
    return handle if isinstance(handle, tf.Tensor) else None
