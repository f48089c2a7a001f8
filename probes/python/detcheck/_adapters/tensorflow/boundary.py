"""The gradient boundary: losses, gradients before an update, variables around it, and a step's end."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from detcheck._adapters.tensorflow.internals import Tensor
from detcheck._adapters.tensorflow.marks import Backward, Gradient, Gradients, Mark, Update
from detcheck._adapters.tensorflow.results import Results
from detcheck._adapters.tensorflow.sites import OpLocation, site_of
from detcheck._adapters.tensorflow.state import TrainingState
from detcheck._adapters.tensorflow.tensors import array_of
from detcheck._adapters.tensorflow.threads import is_foreign_thread
from detcheck._adapters.tensorflow.variables import Variable
from detcheck._protocol.wire import SKIPPED, Level, Origin, Part, Phase, is_finite
from detcheck._recorder.recorder import Recorder


@dataclass
class _Step:
    passes: int = 0  # Backward ones.
    has_overflowed: bool = False  # In one of them.
    # Of the latest. They need no look of their own if they go straight to an optimizer.
    unchecked_gradients: Sequence[Tensor] = ()
    # NamedTensor back until it is known whether their batch is dropped.
    bad_losses: list[Tensor] = field(default_factory=list)
    has_kept_bad_loss: bool = False  # Its gradients were finite, so no gate had cause to drop it.
    begun: set[object] = field(default_factory=set)  # The optimizers whose variables have been probed.
    updates: list[Update] = field(default_factory=list)
    has_gradients: bool = False
    has_finite_gradients: bool = True


@dataclass
class _Lane:
    step: _Step = field(default_factory=_Step)
    started: set[object] = field(default_factory=set)
    last_updates: list[Update] = field(default_factory=list)
    usual_passes: int = 0  # The fewest that an update has followed.
    is_stuck: bool = False  # An update is overdue since an overflow.


class Boundary:
    def __init__(self, recorder: Recorder, state: TrainingState, results: Results) -> None:
        self._recorder = recorder
        self._state = state
        self._results = results
        self._lanes: dict[int, _Lane] = {}
        self._program_ends_steps = False
        self._after_overflow: list[bytes] = []  # The parameters, once a pass has followed the first one.

    @property
    def _lane(self) -> _Lane:
        number = self._recorder.threads.actor.lane.number
        return self._lanes.get(number) or self._lanes.setdefault(number, _Lane())

    @property
    def _is_worker(self) -> bool:
        """A worker leaves alone the variables that it does not train, since others may be changing them."""
        return self._recorder.threads.actor.lane.number > 0

    def before_call(self, marks: Sequence[Mark]) -> None:
        """Of a graph that may reach these marks."""
        updates = [mark for mark in marks if isinstance(mark, Update)]
        with self._recorder.lock:
            if updates:
                self._take_lane()
            if any(isinstance(mark, Backward) for mark in marks):
                self.before_backward()
            for update in updates:
                self.before_update(update)

    def before_backward(self) -> None:
        """A gate that is written in Python shows only in that the update does not come."""
        with self._recorder.lock:
            self._check_gradients()
            if self._lane.usual_passes > 0 and not self._program_ends_steps and self._is_gate_shut():
                self._lane.is_stuck = True
                self._end_step()

    def before_update(self, update: Update) -> None:
        with self._recorder.lock:
            self._take_lane()
            lane = self._lane
            is_new = update.optimizer not in lane.started
            if is_new or (
                self._recorder.settings.probes_all_state and update.optimizer not in lane.step.begun
            ):
                self._probe_values(
                    [update], Phase.INIT if is_new else Phase.REDUCE, with_others=not lane.step.begun
                )
            lane.started.add(update.optimizer)
            lane.step.begun.add(update.optimizer)

    def after_build(self, slots: Sequence[Variable]) -> None:
        """An eager update makes its slots, and perhaps restores them, once it has begun."""
        with self._recorder.lock:
            self._state.probe_variables(slots, Phase.INIT)

    def after_restore(self) -> None:
        if self._recorder.settings.probes_all_state:
            self._lane.started.clear()

    def on_mark(self, mark: Mark, tensors: Sequence[Tensor]) -> None:
        with self._recorder.lock:
            if not self._recorder.is_on:
                return
            if isinstance(mark, Backward):
                self._after_backward(tensors[0] if mark.has_loss else None, tensors[mark.has_loss :])
            elif isinstance(mark, Gradients):
                self._probe_gradients(mark, tensors)
            else:
                self._after_update(mark)

    def after_withheld(self, marks: Sequence[Mark]) -> None:
        """Of a function that has taken the branch without the update."""
        with self._recorder.lock:
            lane = self._lane
            if lane.step.passes == 0 or self._program_ends_steps:
                return
            # One that takes gradients too may just be accumulating them.
            if any(isinstance(mark, Backward) for mark in marks):
                self._check_gradients()
                if not self._is_gate_shut(lane.step.has_kept_bad_loss):
                    return
                lane.is_stuck = True
            lane.last_updates = [mark for mark in marks if isinstance(mark, Update)]
            self._end_step()

    def end_step_by_request(self) -> None:
        with self._recorder.lock:
            is_first, self._program_ends_steps = not self._program_ends_steps, True
            # The optimizer could not know of the program's wish, and has just ended this step.
            if self._recorder.is_on and not (
                is_first and self._recorder.step > 0 and not self._lane.step.passes
            ):
                self._end_step()

    def probe_stepless_run(self) -> bool:
        """Returns whether a gate of the program's own has kept each overflow from the parameters."""
        if self._after_overflow and self._after_overflow == self._state.parameter_contents():
            self._results.take_nonfinite_back()
        self._results.send()
        is_sound = self._state.are_finite(self._state.parameters())
        self._check_gradients()
        self._send_bad_losses()
        self._state.probe_variables(self._state.everything(), Phase.UPDATE)
        # Bad gradients that are shown, and that no variable keeps, were the program's aim and met no gate.
        if self._results.has_nonfinite() and self._state.are_finite(self._state.everything()):
            return False
        return is_sound and self._lane.step.has_overflowed and not self._lane.step.has_kept_bad_loss

    def probe_last_state(self) -> None:
        """What follows the last update counts as a skipped step."""
        self._send_bad_losses(SKIPPED)
        has_workers = any(number > 0 for number in self._lanes)
        if not has_workers and self._lane.step.passes > max(1, self._lane.usual_passes):
            self._recorder.unseen("the backward passes that no update followed, at the end of the run")
        if has_workers or self._state.has_changed_in_nonfinite():
            self._state.probe_variables(self._state.everything(), Phase.UPDATE)
            is_unfinished = not has_workers and 0 < self._lane.step.passes < self._lane.usual_passes
            self._recorder.end_step(not has_workers, 0, accumulates=is_unfinished)

    def _take_lane(self) -> None:
        """A thread that makes updates counts steps of its own."""
        threads = self._recorder.threads
        is_own_thread = threading.current_thread() is not threading.main_thread() and not is_foreign_thread()
        if is_own_thread and threads.actor.lane.number == 0:
            threads.enter()

    def _is_gate_shut(self, has_other_cause: bool = False) -> bool:
        """Whether an update is due, and a NaN or Inf explains that it has not come."""
        lane = self._lane
        if lane.step.passes < lane.usual_passes:
            return False
        has_cause = has_other_cause or lane.is_stuck or lane.step.has_overflowed
        return has_cause or self._state.has_changed_in_nonfinite()

    def _check_gradients(self) -> bool:
        """Returns whether those that were waiting have overflowed."""
        step = self._lane.step
        gradients, step.unchecked_gradients = step.unchecked_gradients, ()
        overflows = not all(map(self._state.is_finite, gradients))
        step.has_overflowed = step.has_overflowed or overflows
        return overflows

    def _after_backward(self, loss: Tensor | None, gradients: Sequence[Tensor]) -> None:
        step = self._lane.step
        self._check_gradients()
        if step.has_overflowed and self._results.are_wanted:
            self._results.set_nonfinite_aside()
            self._after_overflow = self._after_overflow or self._state.parameter_contents()
        step.passes += 1
        step.unchecked_gradients = gradients
        is_bad = loss is not None and not self._state.is_finite(loss)
        if is_bad and self._check_gradients():
            step.bad_losses.append(loss)
        elif loss is not None:
            step.has_kept_bad_loss = step.has_kept_bad_loss or is_bad
            self._state.probe("loss", loss, Part.LOSS, Phase.FORWARD)

    def _send_bad_losses(self, flags: int = 0) -> None:
        step = self._lane.step
        losses, step.bad_losses = step.bad_losses, []
        for loss in losses:
            self._state.probe("loss", loss, Part.LOSS, Phase.FORWARD, flags)

    def _probe_gradients(self, mark: Gradients, tensors: Sequence[Tensor]) -> None:
        step = self._lane.step
        step.has_gradients = True
        step.unchecked_gradients = ()
        remaining = iter(tensors)
        for gradient in mark.gradients if self._recorder.settings.level is not Level.NONE else ():
            name = f"grad:{gradient.name}"
            if gradient.is_sparse:
                self._state.probe(
                    f"{name} (indices)", indices := next(remaining), Part.GRADIENT, Phase.REDUCE
                )
            use = self._state.probe(name, values := next(remaining), Part.GRADIENT, Phase.REDUCE)
            step.has_finite_gradients = step.has_finite_gradients and is_finite(use)
            if gradient.is_sparse and (flaw := _flaw_of_rows(gradient, indices, values)):
                location = OpLocation(mark.place, "apply_gradients", Phase.UPDATE)
                self._recorder.invalid(site_of(location, "outside", Origin.COMPUTED), flaw)
                self._recorder.stop()
        # The gradients that they spoilt are gone, and a later batch has taken their place.
        self._send_bad_losses(SKIPPED if step.has_finite_gradients and step.passes > 1 else 0)

    def _after_update(self, update: Update) -> None:
        lane = self._lane
        if not lane.step.has_gradients:
            self._recorder.unseen("the losses and gradients inside regions that XLA compiled")
        lane.step.updates.append(update)
        if lane.step.passes > 0 and not lane.is_stuck:
            lane.usual_passes = min(lane.usual_passes or lane.step.passes, lane.step.passes)
        lane.is_stuck = False
        if not self._program_ends_steps:
            self._end_step()

    def _probe_values(self, updates: list[Update], phase: Phase, *, with_others: bool) -> bool:
        trained = [variable for update in updates for variable in (*update.parameters, *update.slots)]
        trained = trained or self._state.parameters()
        is_unchanged = self._state.probe_variables(trained, phase)
        if with_others and not self._is_worker:
            self._state.probe_others(trained, phase)
        return is_unchanged

    def _end_step(self) -> None:
        lane, step = self._lane, self._lane.step
        self._send_bad_losses()
        lane.last_updates = step.updates or lane.last_updates
        is_unchanged = self._probe_values(lane.last_updates, Phase.UPDATE, with_others=True)
        was_withheld = not step.has_finite_gradients if step.has_gradients else step.passes or step.updates
        lane.step = _Step()
        self._results.stop()
        is_skipped = is_unchanged and bool(was_withheld)
        accumulates = is_skipped and any(update.accumulates for update in step.updates)
        self._recorder.end_step(is_skipped, self._state.generator_state(), accumulates)


def _flaw_of_rows(gradient: Gradient, indices: Tensor, values: Tensor) -> str:
    """A kernel on a GPU would drop such rows, or read past them, without a word."""
    places, shape = array_of(indices), gradient.shape
    what = f"the gradient of `{gradient.name}`"
    if places.shape != tuple(values.shape[: places.ndim]):
        return f"{what} has indices of shape {list(places.shape)} and rows of shape {list(values.shape)}"
    if not shape or None in shape:
        return ""
    if (row := list(values.shape[places.ndim :])) != list(shape[1:]):
        return f"{what} has rows of shape {row}, and the variable's are {list(shape[1:])}"
    outside = places[(places < 0) | (places >= shape[0])]
    return f"{what} has the index {outside[0]}, and the variable has {shape[0]} rows" if outside.size else ""
