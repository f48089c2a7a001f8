"""Notes the stages of tf.data pipelines whose threads may race, and makes them serial under a pin."""

from __future__ import annotations

import inspect
from typing import Any

from detcheck._adapters.tensorflow.internals import DATASET, config, function_of_stage, tf
from detcheck._adapters.tensorflow.operators import operator_of
from detcheck._adapters.tensorflow.sites import Sites, locations_of
from detcheck._protocol.records import Line, Origin, OutsideInput, Pin
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder

# A Keras layer draws by advancing a variable.
_DRAWS = ("Rng", "AssignVariableOp", "AssignAddVariableOp")


class Pipelines:
    def __init__(self, recorder: Recorder, sites: Sites) -> None:
        self._recorder = recorder
        self._sites = sites

    def install(self, hooks: Hooks) -> None:
        for name in ("map", "interleave"):
            hooks.wrap_at(f"{DATASET}.{name}", self._add_stage)
        hooks.wrap(tf.io.gfile, "listdir", self._list)

    def _list(self, original: Function, path: Any) -> list[str]:
        return self._recorder.inputs.order(path, original(path))

    def _add_stage(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        if call.arguments.get("num_parallel_calls") in (None, 1) or config.is_op_determinism_enabled():
            return original(*args, **kwargs)
        source = self._sites.place_here().source
        advice = (
            f"drop `num_parallel_calls` at {source}; or keep its order, and draw with "
            "`tf.random.stateless_*` from a seed for each element"
        )
        pin = Pin("serial stage", source, advice)
        if pin in self._recorder.settings.pins:
            call.arguments.update(num_parallel_calls=None, deterministic=None)
            return original(*call.args, **call.kwargs)

        dataset = original(*args, **kwargs)
        stage = function_of_stage(dataset)
        lines = _draws_in(stage.function.graph) if stage else []
        if call.arguments.get("deterministic") is False:
            lines.append(Line("stage", source, "elements are passed on in the order that they are ready"))
        # Python functions and an option of the whole pipeline may race too, which only the pin can show.
        parallel = Line("stage", source, "its function is called by several threads at once")
        self._recorder.inputs.note(OutsideInput((*lines, parallel), pin=pin, is_racy=True))
        return dataset


def _draws_in(graph: Any) -> list[Line]:
    """Lines are known only where ops are probed."""
    lines = []
    for op in graph.get_operations():
        operator, location = operator_of(op.type), locations_of(graph).get(op.name)
        is_draw = (
            operator
            and operator.is_stateful
            and (operator.origin is Origin.DRAW or op.type.startswith(_DRAWS))
        )
        if is_draw and location:
            lines.append(
                Line("draw", location.place.source, "parallel calls take turns at one generator by chance")
            )
    return list(dict.fromkeys(lines))
