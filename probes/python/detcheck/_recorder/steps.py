"""Works out where steps end and which are skipped, from an adapter's losses, backward passes and updates.

Call it with the recorder's lock held.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from detcheck._protocol import uses
from detcheck._protocol.pending import is_pending
from detcheck._protocol.records import Part, Phase, Update
from detcheck._recorder.adapter import Tensor, TrainingState
from detcheck._recorder.ops import Ops
from detcheck._recorder.probes import Probes
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.results import Results


@dataclass
class Step:
    passes: int = 0  # Backward ones.
    has_overflowed: bool = False  # In one of them.
    # Of the latest. Its gradients need no look of their own if they go straight to an optimizer.
    is_pass_finite: Callable[[], bool] | None = None
    # Those that are NaN or Inf, by pass. They are held back until it is known whether their batch is dropped.
    bad_losses: dict[int, list[Tensor]] = field(default_factory=dict)
    # Of its first pass, with digests.
    unread_losses: list[tuple[Tensor, bytes]] = field(default_factory=list)
    has_kept_bad_loss: bool = False  # Its gradients were finite, so no gate had cause to drop it.
    begun: list[object] = field(default_factory=list)  # The optimizers.
    updates: list[Any] = field(default_factory=list)
    has_applied: bool = False  # One of them was not refused by a loss scaler.
    has_gradients: bool = False
    gradient_digests: list[bytes] = field(default_factory=list)

    @property
    def has_finite_gradients(self) -> bool:
        return all(map(uses.is_finite, self.gradient_digests))


@dataclass
class _Stream:
    step: Step = field(default_factory=Step)
    started: weakref.WeakSet[object] = field(default_factory=weakref.WeakSet)
    usual_passes: int = 0  # The fewest that an update has followed.
    is_stuck: bool = False  # An update is overdue since an overflow.


class Steps:
    def __init__(self, recorder: Recorder, probes: Probes, ops: Ops, state: TrainingState) -> None:
        self._recorder = recorder
        self._probes = probes
        self._ops = ops
        self._state = state
        self._streams: dict[int, _Stream] = defaultdict(_Stream)
        self._dry_run: weakref.WeakSet[object] = weakref.WeakSet()
        self.results = Results(recorder)
        self.program_ends_steps = False
        self.has_gate = False  # A loss scaler, or a gate of the program's own that has been seen to shut.

    @property
    def _stream(self) -> _Stream:
        return self._streams[self._recorder.threads.current.stream.number]

    @property
    def current(self) -> Step:
        return self._stream.step

    def note_loss(self, loss: Tensor) -> None:
        """Before `after_backward`."""
        step, digest = self.current, self._probes.queue_digest(loss)
        # Among several passes, only the gradients right after its own show what becomes of a bad loss.
        if is_pending(digest) and self._stream.usual_passes == 1 and not step.passes:
            step.unread_losses.append((loss, digest))
            self._probes.probe("loss", loss, Part.LOSS, Phase.FORWARD, only_if=lambda: uses.is_finite(digest))
        elif uses.is_finite(digest):
            self._probes.probe("loss", loss, Part.LOSS, Phase.FORWARD)
        else:
            step.bad_losses.setdefault(step.passes, []).append(loss)

    def has_bad_losses(self) -> bool:
        self._read_losses()
        return bool(self.current.bad_losses)

    def _read_losses(self) -> None:
        """It may wait for the device."""
        step = self.current
        for loss, digest in step.unread_losses:
            if not uses.is_finite(digest):
                step.bad_losses.setdefault(0, []).append(loss)
        step.unread_losses = []

    def after_backward(self, is_finite: Callable[[], bool], *, can_ask_later: bool = False) -> None:
        """`is_finite` tells of the gradients. Asking later takes gradients that no later pass changes."""
        step = self.current
        self.check_pass()
        step.is_pass_finite = is_finite if can_ask_later else None
        if step.passes in step.bad_losses and is_finite():
            step.has_kept_bad_loss = True
            for loss in step.bad_losses.pop(step.passes):
                self._probes.probe("loss", loss, Part.LOSS, Phase.FORWARD)
        step.passes += 1
        self._recorder.caught.after_work()

    def check_pass(self) -> bool:
        """Returns whether a pass of this step has overflowed."""
        step = self.current
        is_finite, step.is_pass_finite = step.is_pass_finite, None
        step.has_overflowed = step.has_overflowed or (is_finite is not None and not is_finite())
        return step.has_overflowed

    def drop_bad_losses(self) -> None:
        """The non-finite gradients that came from them have been cleared, and no update has used them."""
        for loss in self._take_bad_losses():
            self.has_gate = True
            self._probes.abandon(loss)

    def is_dry_run(self, optimizer: object, is_empty: Callable[[], bool]) -> bool:
        """A first update with no gradient, or with zeros, is no step. It makes a checkpoint's slots."""
        is_first = optimizer not in self._stream.started and optimizer not in self._dry_run
        if self.current.passes or not is_first or not is_empty():
            return False
        self._dry_run.add(optimizer)
        return True

    def before_update(self, optimizer: object, update: Any) -> None:
        stream = self._stream
        is_new = optimizer not in stream.started
        if is_new or (self._recorder.settings.probes_all_state and optimizer not in stream.step.begun):
            self._state.probe_before_update(
                update, Phase.INIT if is_new else Phase.REDUCE, not stream.step.begun
            )
        stream.started.add(optimizer)
        stream.step.begun.append(optimizer)

    def after_restore(self) -> None:
        if self._recorder.settings.probes_all_state:
            self._stream.started.clear()
            self._recorder.generator_states.restore_pinned()

    def note_gradients(self, digests: list[bytes]) -> None:
        """Of those that an optimizer is given, once they have been probed."""
        step = self.current
        step.has_gradients, step.is_pass_finite = True, None
        step.gradient_digests += digests
        self._send_bad_losses()

    def after_update(self, update: Any, *, is_applied: bool = True, may_accumulate: bool = False) -> None:
        """An optimizer that `may_accumulate` adds up the gradients of several calls, with no gate."""
        stream, step = self._stream, self.current
        step.updates.append(update)
        step.has_applied = step.has_applied or is_applied
        if step.passes > 0 and not stream.is_stuck:
            stream.usual_passes = min(stream.usual_passes or step.passes, step.passes)
        stream.is_stuck = False
        if not self.program_ends_steps:
            self.end_step(Update.NOT_DUE if may_accumulate else Update.SKIPPED)

    def is_gate_shut(self, *, is_known_withheld: bool = False) -> bool:
        """Whether an update is due, and a NaN or Inf explains that it has not come. End the step if so."""
        stream, has_overflowed = self._stream, self.check_pass()
        if self.program_ends_steps or stream.step.passes < stream.usual_passes:
            return False
        if not (is_known_withheld or stream.usual_passes):
            return False
        has_cause = has_overflowed or stream.is_stuck or (is_known_withheld and stream.step.has_kept_bad_loss)
        stream.is_stuck = has_cause or self._state.has_gone_nonfinite()
        return stream.is_stuck

    def accepts_request(self) -> bool:
        """For `detcheck.step()`. At its first call, an optimizer may have ended this step already."""
        is_first, self.program_ends_steps = not self.program_ends_steps, True
        return self._recorder.is_on and not (is_first and self._recorder.step > 0 and not self.current.passes)

    def end_step(self, if_withheld: Update = Update.SKIPPED) -> None:
        step = self.current
        self._send_bad_losses()
        is_unchanged = self._state.probe_after_step(step.updates)
        self._read_losses()
        self._send_bad_losses()
        # A program, or an optimizer of its own, may have a gate that only its effect shows.
        is_withheld = not step.has_finite_gradients if step.has_gradients else step.passes or step.updates
        is_skipped = bool((step.updates and not step.has_applied) or (is_unchanged and is_withheld))
        self.has_gate = self.has_gate or (is_skipped and step.has_gradients)
        self._stream.step, self._ops.unused_loss = Step(), None
        self.results.stop()
        self._recorder.end_step(if_withheld if is_skipped else Update.MADE, self._state.generator_state())

    def finish(self) -> None:
        """What follows the last update is a skipped step. A process without updates is one long step."""
        step, has_workers = self.current, self._recorder.threads.has_workers
        self._read_losses()
        if self._ops.unused_loss and not uses.is_finite(self._ops.unused_loss[1]):
            self._probes.abandon(self._ops.unused_loss[0])
        if self._recorder.step == 0:
            self.results.send()
            self._send_bad_losses()
            self._state.probe_all()
            if step.passes > 1 and not self.has_gate:
                self._state.probe_waiting_gradients()
            return
        is_unfinished = not has_workers and 0 < step.passes < self._stream.usual_passes
        is_waiting = is_unfinished and not self.has_gate and self._state.probe_waiting_gradients()
        self.drop_bad_losses()
        if not has_workers and step.passes > 1:
            self._recorder.unseen("the backward passes that no update followed, at the end of the run")
        if has_workers or is_waiting or self._state.has_gone_nonfinite():
            self._state.probe_all()
            update = Update.NOT_DUE if is_unfinished else Update.MADE if has_workers else Update.SKIPPED
            self._recorder.end_step(update, self._state.generator_state())
        else:
            self._state.probe_late_changes()

    def _take_bad_losses(self) -> list[Tensor]:
        by_pass, self.current.bad_losses = self.current.bad_losses, {}
        return [loss for losses in by_pass.values() for loss in losses]

    def _send_bad_losses(self) -> None:
        for loss in self._take_bad_losses():
            self._probes.probe("loss", loss, Part.LOSS, Phase.FORWARD)
