"""Hooks on tapes and optimizers. They tell the boundary at once in eager code, and leave marks in a graph."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from detcheck._adapters.tensorflow.activity import activity
from detcheck._adapters.tensorflow.boundary import Boundary
from detcheck._adapters.tensorflow.internals import (
    APPLY_LISTS,
    APPLY_ONCE_BUILT,
    APPLY_PAIRS,
    AUTOGRAPH_LOOP,
    DIFFERENTIATE_GRAPH,
    MAKE_OPTIMIZERS,
    SCALE_LOSS,
    VECTORIZE,
    loss_scale_weights_of,
    number_of_replica,
    ops,
    tf,
    trained_by,
)
from detcheck._adapters.tensorflow.marks import (
    Backward,
    Gradient,
    Gradients,
    Mark,
    Marks,
    OptimizerKey,
    Update,
)
from detcheck._adapters.tensorflow.session_plan import mark_in_session
from detcheck._adapters.tensorflow.sites import Sites
from detcheck._adapters.tensorflow.variables import Variable, variables_in
from detcheck._protocol.records import Phase
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.recorder import Recorder


class Training:
    def __init__(self, recorder: Recorder, sites: Sites, marks: Marks, boundary: Boundary) -> None:
        self._recorder = recorder
        self._sites = sites
        self._marks = marks
        self._boundary = boundary
        self._optimizers: weakref.WeakKeyDictionary[Any, OptimizerKey] = weakref.WeakKeyDictionary()

    def install(self, hooks: Hooks) -> None:
        hooks.wrap(tf.GradientTape, "__enter__", self._enter_tape)
        hooks.wrap(tf.GradientTape, "gradient", self._differentiate_tape)
        hooks.wrap_at(DIFFERENTIATE_GRAPH, self._differentiate)
        hooks.wrap_at(VECTORIZE, activity.around(is_vectorizing=True))
        hooks.wrap_at(AUTOGRAPH_LOOP, _loop)
        for places, around in (
            (MAKE_OPTIMIZERS, self._make),
            (APPLY_LISTS, self._apply_lists),
            (APPLY_PAIRS, self._apply_pairs),
            (APPLY_ONCE_BUILT, self._once_built),
            (SCALE_LOSS, _scale_loss),
        ):
            for place in places:
                hooks.wrap_at(place, around)

    def _make(self, original: Function, /, *args: Any, **kwargs: Any) -> None:
        self._boundary.has_optimizer = True
        original(*args, **kwargs)

    def _enter_tape(self, original: Function, tape: Any) -> Any:
        if activity.phase is None:
            activity.guess = Phase.FORWARD
            if tf.executing_eagerly() and self._recorder.is_on:
                self._boundary.before_backward()
        return original(tape)

    def _differentiate_tape(
        self, original: Function, /, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any
    ) -> Any:
        return self._differentiate(partial(original, tape), target, sources, *args, **kwargs)

    def _differentiate(self, original: Function, /, ys: Any, xs: Any, *args: Any, **kwargs: Any) -> Any:
        is_outermost = activity.phase is None
        with activity.during(phase=Phase.BACKWARD):
            gradients = original(ys, xs, *args, **kwargs)
        learned = variables_in(tf.nest.flatten(xs)) if is_outermost else []
        if learned:
            _count_as_parameters(learned)
            activity.guess = Phase.REDUCE
            targets = tf.nest.flatten(ys)
            is_loss = len(targets) == 1 and isinstance(targets[0], tf.Tensor)
            is_loss = is_loss and targets[0].shape.num_elements() == 1 and targets[0].dtype.is_floating
            loss = [getattr(targets[0], "_detcheck_unscaled", targets[0])] if is_loss else []
            found = (
                one.values if isinstance(one, tf.IndexedSlices) else one for one in tf.nest.flatten(gradients)
            )
            tensors = [one for one in found if isinstance(one, tf.Tensor)]
            self._mark(Backward(is_loss), loss + tensors, tensors)
        return gradients

    def _apply_lists(
        self, original: Function, /, optimizer: Any, grads: Any, trainable_variables: Any = None
    ) -> Any:
        if trainable_variables is not None:
            trainable_variables = list(trainable_variables)
        trained = trainable_variables or trained_by(optimizer)
        return self._apply(
            optimizer, list(zip(grads, trained)), partial(original, optimizer, grads, trainable_variables)
        )

    def _apply_pairs(
        self, original: Function, /, optimizer: Any, grads_and_vars: Any, *args: Any, **kwargs: Any
    ) -> Any:
        pairs = list(grads_and_vars)
        return self._apply(optimizer, pairs, partial(original, optimizer, pairs, *args, **kwargs))

    def _apply(self, optimizer: Any, pairs: list[Any], apply: Function) -> Any:
        parameters = [] if activity.update else variables_in([variable for _, variable in pairs])
        # Keras may be running on another framework.
        if not parameters or not self._recorder.is_on:
            return apply()
        _count_as_parameters(parameters)
        update = Update(
            self._optimizers.setdefault(optimizer, OptimizerKey()), parameters, _slots_of(optimizer)
        )
        update.accumulates = bool(getattr(optimizer, "gradient_accumulation_steps", None))
        if tf.executing_eagerly():
            if self._boundary.is_dry_run(update, [gradient for gradient, _ in pairs]):
                return apply()
            self._boundary.before_update(update)
        replica = tf.distribute.get_replica_context()
        number = int(tf.get_static_value(number_of_replica(replica)) or 0) if replica else 0
        gradients, tensors = _gradients_in(pairs, f" (replica {number})" if number else "")
        mark = Gradients(gradients, self._sites.place_here())
        self._mark(mark, tensors, [])
        with activity.during(phase=Phase.UPDATE, update=update):
            result = apply()
        activity.guess = Phase.UPDATE if tf.inside_function() else Phase.FORWARD
        update.slots = _slots_of(optimizer)
        if _is_for_session():
            mark_in_session(mark, tensors, [result])
        if replica is None or _is_last_local(replica, number):
            self._mark(update, [], [result])
        return result

    def _once_built(self, original: Function, /, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        update = activity.update
        if update and self._recorder.settings.probes_all_state and tf.executing_eagerly():
            known = set(update.slots)
            late = [slot for slot in _slots_of(optimizer) if slot not in known]
            update.slots += late
            self._boundary.after_build(late)
        return original(optimizer, *args, **kwargs)

    def _mark(self, mark: Mark, tensors: Sequence[Any], causes: Sequence[Any]) -> None:
        """In a session, it is reached by any run that needs one of `causes`."""
        if activity.is_vectorizing:
            return
        if tf.executing_eagerly():
            self._boundary.on_mark(mark, tensors)
        elif _is_for_session():
            mark_in_session(mark, tensors, causes)
        else:
            self._marks.leave(mark, tensors)


def _loop(original: Function, over: Any, *rest: Any) -> Any:
    """AutoGraph would make the body of a loop over a dataset a part of the input pipeline, out of sight."""
    return original(iter(over) if isinstance(over, tf.data.Dataset) and tf.inside_function() else over, *rest)


def _is_for_session() -> bool:
    return not tf.executing_eagerly() and not ops.get_default_graph().building_function


def _is_last_local(replica: Any, number: int) -> bool:
    """The replicas of one process make one update together."""
    count = len(replica.strategy.extended.worker_devices) if replica.num_replicas_in_sync > 1 else 1
    return number % count == count - 1


def _scale_loss(original: Function, /, optimizer: Any, loss: Any) -> Any:
    scaled = original(optimizer, loss)
    if isinstance(scaled, tf.Tensor) and isinstance(loss, tf.Tensor) and scaled is not loss:
        scaled._detcheck_unscaled = loss
    return scaled


def _count_as_parameters(variables: list[Variable]) -> None:
    """Not every trainable variable is one: that is only `tf.Variable`'s default."""
    for variable in variables:
        variable.is_parameter = True


def _slots_of(optimizer: Any) -> list[Variable]:
    own = optimizer.variables() if callable(optimizer.variables) else optimizer.variables
    of_scale = loss_scale_weights_of(optimizer)
    slots = list(dict.fromkeys(variables_in([*own, *of_scale.values()])))
    for slot in slots:
        slot.is_slot = True
    return slots


def _gradients_in(pairs: list[Any], suffix: str) -> tuple[list[Gradient], list[Any]]:
    gradients = []
    tensors: list[Any] = []
    for gradient, variable in pairs:
        is_sparse = isinstance(gradient, tf.IndexedSlices)
        is_dense = isinstance(gradient, (tf.Tensor, np.ndarray)) or variables_in(gradient)
        if (is_sparse or is_dense) and (own := variables_in(variable)):
            shape = tf.TensorShape(variable.shape)
            gradients.append(
                Gradient(own[0].name + suffix, is_sparse, shape.as_list() if shape.rank else None)
            )
            tensors += map(
                tf.convert_to_tensor, (gradient.indices, gradient.values) if is_sparse else [gradient]
            )
    return gradients, tensors
