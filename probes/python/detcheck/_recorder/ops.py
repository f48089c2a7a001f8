"""Sends the events of ops and scopes, and decides which to run again, how often, and where to pause."""

from __future__ import annotations

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from detcheck._protocol import records
from detcheck._protocol.forms import framed_op
from detcheck._protocol.pending import resolved
from detcheck._protocol.records import (
    Differing,
    Evidence,
    Origin,
    OtherSide,
    Phase,
    ReplayMode,
    Site,
    Use,
    Values,
)
from detcheck._protocol.uses import DIGEST, STORAGE, is_finite, is_known_finite, is_narrow
from detcheck._recorder.adapter import Execution, Tensor, Tensors
from detcheck._recorder.probes import make_inspector
from detcheck._recorder.ranges import Ranges
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.threads import ProgramThread

# An op is replayed in every step, so one replay each adds up. A race may be rare, and gets more chances.
_REPLAYS = 1
_REPLAYS_OF_A_RACE = 8
_STEPS_REPLAYED_WHOLE = 4
_MOST_REMEMBERED = 1 << 16
_REPLAY_PERIOD = 3
# After its first assignments at a line, a worker gives the others time to come between it and its read.
_PAUSES = 2
_PAUSE_SECONDS = 0.05
_MOST_UNSENT_RELEASES = 256


class OpCall(NamedTuple):
    """One op or scope as an adapter saw it. `operands` go with `reads`, and `results` with `writes`."""

    site: Site
    reads: Sequence[Use]
    writes: Sequence[Use]
    operands: Sequence[Tensor]
    results: Sequence[Tensor]
    execution: Execution | None = None  # None if it cannot be run again, or `Ops.may_replay` said no.
    arguments: int = 0
    generator: int = 0
    has_infinite_argument: bool = False
    assigns: bool = False
    may_vary: bool = True  # False where no order of threads could change its result.
    has_nan_argument: bool = False
    recomputes: bool = False
    differs: bool = False  # Of a compiled region: it may differ from its eager form.


class Ops:
    """Call it with the recorder's lock held, but for `scope` and `let_others_in`."""

    def __init__(self, recorder: Recorder, tensors: Tensors) -> None:
        self._recorder = recorder
        self._settings = recorder.settings
        self._tensors = tensors
        self._ranges = Ranges(recorder, tensors)
        self._varied: set[Site] = set()
        self._replayed: set[tuple[object, ...]] = set()  # The ids of sites that are kept, with views.
        self._vary_elsewhere: set[Site] = set()
        self._shared: set[bytes] = set()
        self.is_any_shared = False
        self._assignments: Counter[tuple[int, Site]] = Counter()
        self._sent: Counter[int] = Counter()  # By thread.
        # Many programs stop at a NaN loss, before a backward pass could show which tensor the loss is.
        self.unused_loss: tuple[Tensor, Use] | None = None  # Unless it is known to be finite.

    def may_replay(self, site: Site, may_vary: bool) -> bool:
        """Whether the op's operands must be kept as they are now."""
        settings = self._settings
        is_sought = (may_vary and self.seeks_variation(site)) or self._ranges.may_replay(site)
        return settings.inspect or settings.other_side is not None or is_sought

    def report(self, call: OpCall, could_be_loss: Callable[[Tensor], bool] | None = None) -> None:
        """The loss is taken to be the latest op's first result for which `could_be_loss` holds."""
        if could_be_loss and (self.unused_loss is not None or not all(map(is_known_finite, call.writes))):
            if call.site.phase is Phase.BACKWARD:
                self.unused_loss = None
            elif found := [pair for pair in zip(call.results, call.writes) if could_be_loss(pair[0])]:
                loss, use = found[0]
                self.unused_loss = (
                    None if is_known_finite(use) else (self._tensors.without_history(loss), use)
                )
        settings, thread = self._settings, self._recorder.threads.current
        is_remarkable = call.generator or call.assigns or call.has_infinite_argument or call.has_nan_argument
        if is_remarkable or call.differs or settings.replay or settings.inspect or settings.other_side:
            self._send(call, lambda op: op)
            return
        head, middle = self._recorder.op_form(call.site, thread, call.recomputes, 0)
        self._send_framed(thread, framed_op(head, call.arguments, middle, call.reads, call.writes))

    def report_framed(self, site: Site, thread: ProgramThread, messages: bytes) -> None:
        """In place of `report`, for ops whose events are all there is to say. No variable may be shared."""
        if self.unused_loss is not None and site.phase is Phase.BACKWARD:
            self.unused_loss = None
        self._send_framed(thread, messages)

    def bring_in(self, site: Site, use: Use, tensor: Tensor) -> None:
        """For values that no op made."""
        self.report(OpCall(site, (), [use], (), [tensor]))

    def bring_in_if(self, has_come_in: Callable[[], bool], site: Site, use: Use) -> None:
        """That is asked once the pending digests are read."""
        flags = (False, False, False, False)
        op = records.Op(
            self._recorder.number_of(site), 0, 0, *flags, 0, False, OtherSide.SAME, None, (), [use]
        )
        self._recorder.send_later(lambda: op if has_come_in() else None)

    @contextmanager
    def scope(self, site: Site) -> Iterator[Callable[[OpCall], None]]:
        """Gives the function that ends the scope. If no op is reported inside, the scope counts as one."""
        recorder, thread = self._recorder, self._recorder.threads.current.number
        with recorder.lock:
            recorder.send(records.ScopeBegin(recorder.number_of(site)))
        before, ends = self._sent[thread], list[OpCall]()

        def end(call: OpCall) -> None:
            ends.append(call)
            self._send(call, partial(records.ScopeEnd, is_opaque=self._sent[thread] == before))

        try:
            yield end
        finally:
            if not ends:
                with recorder.lock:
                    end(OpCall(site, (), (), (), ()))

    def share(self, use: bytes, name: str) -> None:
        """Names a variable, so that threads which race for it are found. Hold the lock while its ops run."""
        if not self.is_shared(use):
            self._shared.add(use[: STORAGE.size])
            self.is_any_shared = True
            self._recorder.send(records.SharedVariable(STORAGE.unpack_from(use)[0], name))

    def is_shared(self, use: bytes) -> bool:
        """Of anything that starts with a storage."""
        return use[: STORAGE.size] in self._shared

    def let_others_in(self, site: Site) -> None:
        """After an op has overwritten a shared variable."""
        worker = self._recorder.threads.current.number
        if worker > 0 and self._settings.inspect and site.phase is not Phase.INIT:
            self._assignments[worker, site] += 1
            if self._assignments[worker, site] <= _PAUSES:
                time.sleep(_PAUSE_SECONDS)

    def is_replay_due(self, site: Site, reads: Sequence[Use]) -> bool:
        """For an op whose order of work follows from its shapes, so that any step can show it to vary."""
        step, key = self._recorder.step, (id(site), *[use[STORAGE.size : -DIGEST.size] for use in reads])
        if key not in self._replayed:
            if len(self._replayed) >= _MOST_REMEMBERED:
                self._replayed.clear()
            self._replayed.add(key)
            return True
        # The sites take turns, so that every step costs the same.
        return step < _STEPS_REPLAYED_WHOLE or (step + self._recorder.number_of(site)) % _REPLAY_PERIOD == 0

    def seeks_variation(self, site: Site) -> bool:
        return self._settings.replay and site.origin is Origin.COMPUTED and site not in self._varied

    def _send(self, call: OpCall, as_event: Callable[[records.Op], records.Event]) -> None:
        recorder, site, execution = self._recorder, call.site, call.execution
        replays, differing, varies_elsewhere = 0, None, False
        if execution and call.results and call.may_vary and self.seeks_variation(site):
            replays, differing = self._replay(site, execution, call.results)
            if differing:
                self._varied.add(site)
            elif site.note and site not in self._vary_elsewhere and execution.varies_elsewhere():
                self._vary_elsewhere.add(site)
            varies_elsewhere = site in self._vary_elsewhere

        other_side = OtherSide.DIFFERS if call.differs else OtherSide.SAME
        if self._settings.other_side and call.results and site.origin in (Origin.COMPUTED, Origin.DRAW):
            other_side = self._compare_with_other_side(call)
        inspector, differs = None, other_side is OtherSide.DIFFERS
        if self._settings.inspect and (differs or differing or _has_nonfinite_to_explain(call)):
            inspector = make_inspector(self._tensors, call.operands, call.results, site, execution)
        self._before_sending(recorder.threads.current)
        is_measured = self._settings.replay and call.results and is_narrow(call.writes[0])
        op = records.Op(
            recorder.number_of(site),
            call.arguments,
            call.generator,
            call.has_infinite_argument,
            call.has_nan_argument,
            call.recomputes,
            call.assigns,
            replays,
            varies_elsewhere,
            other_side,
            self._ranges.measure(site, call.operands, call.results[0], execution) if is_measured else None,
            call.reads,
            call.writes,
        )
        recorder.send(as_event(op), inspector, differing)
        self._after_sending()

    def _send_framed(self, thread: ProgramThread, messages: bytes) -> None:
        self._before_sending(thread)
        self._recorder.send_framed(messages)
        self._after_sending()

    def _after_sending(self) -> None:
        if len(self._recorder.released) > _MOST_UNSENT_RELEASES:
            self._recorder.send_releases()

    def _before_sending(self, thread: ProgramThread) -> None:
        if thread.has_handed_over and self.is_any_shared:
            self._recorder.send(records.Handover())
        thread.has_handed_over = False
        self._sent[thread.number] += 1

    def _compare_with_other_side(self, call: OpCall) -> OtherSide:
        others = call.execution.again(mode=ReplayMode.OTHER_SIDE) if call.execution else None
        if not others:
            return OtherSide.UNTRIED
        return OtherSide.SAME if self._contents(others) == self._contents(call.results) else OtherSide.DIFFERS

    def _replay(
        self, site: Site, execution: Execution, results: Sequence[Tensor]
    ) -> tuple[int, Differing | None]:
        """Returns the number of replays that were made too."""
        may_race = execution.may_race()
        wanted = _REPLAYS_OF_A_RACE if may_race else _REPLAYS
        count, differing = self._compare(
            results, (execution.again() for _ in range(wanted)), Evidence.OBSERVED
        )
        if count < wanted:
            self._recorder.unseen(f"whether `{site.op}` at {site.source} repeats: a replay of it failed")
        if differing and execution.is_excerpt:
            alone = (execution.again() for _ in range(_REPLAYS_OF_A_RACE))
            _, differing = self._compare(execution.again() or results, alone, Evidence.OBSERVED)
        if differing or not (may_race and self._settings.provoke):
            return count, differing
        orders = itertools.islice(execution.other_orders(), 1 + _REPLAYS_OF_A_RACE)
        more, differing = self._compare(next(orders, []), orders, Evidence.PROVOKED)
        return count + more, differing

    def _compare(
        self, own: Sequence[Tensor], others: Iterable[list[Tensor] | None], evidence: Evidence
    ) -> tuple[int, Differing | None]:
        """Returns how many of the others there were too. It holds one at a time."""
        expected = self._contents(own)
        seen, count = {expected}, 0
        pair: list[Values | None] = []
        for other in filter(None, others):
            seen.add(contents := self._contents(other))
            at = next((at for at, (x, y) in enumerate(zip(expected, contents)) if x != y), None)
            if at is not None and not pair:
                pair = [self._tensors.values_of(own[at]), self._tensors.values_of(other[at])]
            count += 1
            del other
        return count, Differing(evidence, len(seen), *pair) if pair else None

    def _contents(self, tensors: Sequence[Tensor]) -> tuple[bytes, ...]:
        return tuple(map(resolved, list(map(self._tensors.content_of, tensors))))


def _has_nonfinite_to_explain(call: OpCall) -> bool:
    """If its operands are gone, there is no experiment to make unless they were all finite."""
    return not all(map(is_finite, call.writes)) and (bool(call.operands) or all(map(is_finite, call.reads)))
