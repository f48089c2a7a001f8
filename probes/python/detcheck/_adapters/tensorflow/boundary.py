"""Tells the recorder of the backward passes, gradients and updates that marks stand for."""

from __future__ import annotations

from collections.abc import Sequence

from detcheck._adapters.tensorflow.internals import EagerTensor, Tensor
from detcheck._adapters.tensorflow.marks import Backward, Gradient, Gradients, Mark, Update
from detcheck._adapters.tensorflow.sites import OpLocation, site_of
from detcheck._adapters.tensorflow.state import TensorFlowState
from detcheck._adapters.tensorflow.tensors import array_of
from detcheck._adapters.tensorflow.variables import Variable
from detcheck._protocol.records import Invalid, Level, Origin, Part, Phase
from detcheck._protocol.uses import has_nans, is_finite
from detcheck._recorder.probes import Probes
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.steps import Steps


class Boundary:
    def __init__(self, recorder: Recorder, probes: Probes, state: TensorFlowState, steps: Steps) -> None:
        self._recorder = recorder
        self._probes = probes
        self._state = state
        self._steps = steps
        self.has_optimizer = False
        self._has_threads = False
        # The parameters, as the latest backward pass of a program without an optimizer found them.
        self._before_update_by_hand: list[bytes] = []
        self._has_stepped_by_hand = False
        self._after_overflow: list[bytes] = []  # The parameters, once a pass has followed the first one.

    def before_call(self, marks: Sequence[Mark]) -> None:
        """Of a graph that may reach these marks."""
        updates = [mark for mark in marks if isinstance(mark, Update)]
        with self._recorder.lock:
            if updates:
                self.has_optimizer = True
                self._recorder.threads.count_own_steps()
            if any(isinstance(mark, Backward) for mark in marks):
                self.before_backward()
            for update in updates:
                self.before_update(update)

    def before_backward(self) -> None:
        """A gate that is written in Python shows only in that the update does not come."""
        with self._recorder.lock:
            self.end_step_if_updated_by_hand()
            if self._steps.is_gate_shut():
                self._steps.end_step()
            if self._may_update_by_hand():
                self._before_update_by_hand = self._state.parameter_contents()

    def end_step_if_updated_by_hand(self) -> None:
        """Such an update shows only afterwards."""
        with self._recorder.lock:
            if not self._may_update_by_hand() or not self._steps.current.passes:
                return
            before, now = self._before_update_by_hand, self._state.parameter_contents()
            # Parameters that are NaN look the same after any update.
            if (before and now[: len(before)] != before) or (
                self._has_stepped_by_hand and any(map(has_nans, now))
            ):
                self._has_stepped_by_hand = True
                if all(map(is_finite, now)):  # A gate has kept their gradients out.
                    self._steps.drop_bad_losses()
                self._steps.end_step()

    def _may_update_by_hand(self) -> bool:
        """Beside an optimizer, a change by hand is part of its step."""
        self._has_threads = self._has_threads or self._recorder.threads.current.number != 0
        return self._recorder.is_on and not (
            self.has_optimizer or self._has_threads or self._steps.program_ends_steps
        )

    def is_dry_run(self, update: Update, gradients: Sequence[object]) -> bool:
        with self._recorder.lock:
            are_zero = (isinstance(one, EagerTensor) and not array_of(one).any() for one in gradients)
            return self._steps.is_dry_run(update.optimizer, lambda: all(are_zero))

    def before_update(self, update: Update) -> None:
        with self._recorder.lock:
            self.has_optimizer = True
            self._recorder.threads.count_own_steps()
            self._steps.before_update(update.optimizer, update)

    def after_build(self, slots: Sequence[Variable]) -> None:
        """An eager update makes its slots, and perhaps restores them, once it has begun."""
        with self._recorder.lock:
            self._state.probe_variables(slots, Phase.INIT)

    def on_mark(self, mark: Mark, tensors: Sequence[Tensor]) -> None:
        with self._recorder.lock:
            if not self._recorder.is_on:
                return
            if isinstance(mark, Backward):
                self._after_backward(tensors[0] if mark.has_loss else None, tensors[mark.has_loss :])
            elif isinstance(mark, Gradients):
                self._probe_gradients(mark, tensors)
            else:
                if not self._steps.current.has_gradients:
                    self._recorder.unseen("the losses and gradients inside regions that XLA compiled")
                self._steps.after_update(mark, may_accumulate=mark.accumulates)

    def after_withheld(self, marks: Sequence[Mark]) -> None:
        """Of a function that has taken the branch without the update."""
        steps = self._steps
        with self._recorder.lock:
            if steps.current.passes == 0 or steps.program_ends_steps:
                return
            # One that takes gradients too may just be accumulating them.
            may_accumulate = any(isinstance(mark, Backward) for mark in marks)
            if not may_accumulate or steps.is_gate_shut(is_known_withheld=True):
                self._state.expect([mark for mark in marks if isinstance(mark, Update)])
                steps.end_step()

    def finish(self) -> bool:
        """With no step, returns whether the program's gate has kept each overflow from the parameters."""
        state, steps, is_stepless = self._state, self._steps, self._recorder.step == 0
        if is_stepless and self._after_overflow and self._after_overflow == state.parameter_contents():
            steps.results.take_nonfinite_back()
        steps.finish()
        # Bad gradients that are shown, and that no variable keeps, were the program's aim and met no gate.
        if not is_stepless or (steps.results.has_nonfinite() and state.are_finite(state.everything())):
            return False
        return (
            steps.check_pass()
            and state.are_finite(state.parameters())
            and not steps.current.has_kept_bad_loss
        )

    def _after_backward(self, loss: Tensor | None, gradients: Sequence[Tensor]) -> None:
        steps = self._steps
        if steps.check_pass() and steps.results.are_wanted:
            steps.results.set_nonfinite_aside()
            self._after_overflow = self._after_overflow or self._state.parameter_contents()
        # The parameters have only just become known.
        if not self._before_update_by_hand and self._may_update_by_hand():
            self._before_update_by_hand = self._state.parameter_contents()
        if loss is not None:
            steps.note_loss(loss)
        steps.after_backward(lambda: all(map(self._probes.is_finite, gradients)), can_ask_later=True)

    def _probe_gradients(self, mark: Gradients, tensors: Sequence[Tensor]) -> None:
        recorder, step = self._recorder, self._steps.current
        remaining, digests = iter(tensors), []
        for gradient in mark.gradients if recorder.settings.probes is not Level.NONE else ():
            name = f"grad:{gradient.name}"
            if gradient.is_sparse:
                self._probes.probe(
                    f"{name} (indices)", indices := next(remaining), Part.GRADIENT, Phase.REDUCE
                )
            digests.append(self._probes.probe(name, values := next(remaining), Part.GRADIENT, Phase.REDUCE))
            if gradient.is_sparse and (flaw := _flaw_of_rows(gradient, indices, values)):
                site = site_of(
                    OpLocation(mark.place, "apply_gradients", Phase.UPDATE), "outside", Origin.COMPUTED
                )
                recorder.send(Invalid(recorder.number_of(site), flaw))
                recorder.stop()
        are_finite = step.has_finite_gradients and all(map(is_finite, digests))
        if are_finite and step.passes > 1:  # A later batch has taken their place.
            self._steps.drop_bad_losses()
        self._steps.note_gradients(digests)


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
