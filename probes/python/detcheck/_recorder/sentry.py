"""The light side of `detcheck watch`: sends each step's figures, and pauses at those that may be amiss.

Whatever goes wrong here turns the watch off, and the job goes on.
"""

from __future__ import annotations

import math
import signal
import sys
import threading
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from detcheck._protocol import records
from detcheck._protocol.channel import Channel, read_start
from detcheck._protocol.records import Occasion, Outcome, Reply, Update, Vitals
from detcheck._protocol.requests import Exit, Request, Resume
from detcheck._recorder.environment import describe_environment

# The other ranks may be waiting in a collective, which NCCL gives up after 10 minutes.
_PATIENCE_SECONDS = 300
_SECONDS_BETWEEN_SENDS = 1
# detcheck compares a step with far more of them, and asks for a far higher jump.
_STEPS_COMPARED = 4
_NORM_JUMP = 3
_LOSS_JUMP = 0.3


class JobStopped(SystemExit):
    """For `--stop`."""


class Sentry:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.working_folder = read_start(folder).working_folder
        self.is_on = True
        self.on_off: Callable[[], None] = lambda: None
        self.describe: Callable[[], tuple[int, int, Outcome]] | None = None  # Its rank, and their count.
        self.on_end: Callable[[], None] = lambda: None
        self.job = ""  # The name that its ranks have agreed on.
        self._begin()

    def _begin(self) -> None:
        self._channel = Channel(self.folder, _PATIENCE_SECONDS)
        self._has_said_hello = False
        self._refusal = ""
        self._due = 0.0
        self._recent: dict[int, deque[tuple[float, float]]] = defaultdict(lambda: deque((), _STEPS_COMPARED))

    def after_fork(self) -> None:
        self._channel.close()
        self._begin()

    def needs_pause(self, vitals: Vitals) -> bool:
        if vitals.has_bad_weights:
            return False
        if vitals.spoiled or vitals.update is Update.SKIPPED:
            return True
        if vitals.occasion is not Occasion.STEP:
            return vitals.occasion is not Occasion.END
        loss, norm = vitals.loss or 0.0, math.hypot(*vitals.norms)
        if not math.isfinite(loss + norm):
            return True
        recent = self._recent[vitals.optimizer]
        most_loss, most_norm = map(max, zip(*recent)) if recent else (math.inf, math.inf)
        recent.append((loss, norm))
        return norm > _NORM_JUMP * most_norm or loss > most_loss + _LOSS_JUMP * abs(most_loss)

    def report(self, vitals: Vitals) -> None:
        self._say_hello()
        self._channel.send(vitals)
        if (now := time.monotonic()) >= self._due:
            self._due = now + _SECONDS_BETWEEN_SENDS
            self._channel.flush()

    def pause(self, vitals: Vitals, answer: Callable[[Request], Reply]) -> None:
        """Answers requests until it is resumed. Raises JobStopped if it is told to."""
        self.report(vitals)
        request = self._channel.receive()
        if not isinstance(request, (Resume, Exit)):
            with _signals_put_off():
                while not isinstance(request, (Resume, Exit)):
                    self._channel.send(answer(request))
                    request = self._channel.receive()
        if isinstance(request, Exit) and vitals.occasion is not Occasion.END:
            self.turn_off()
            raise JobStopped(1)

    def refuse(self, reason: str) -> None:
        """Says, once, that the job trains in a way that cannot be watched."""
        if self.is_on and not self._refusal:
            self._refusal = reason
            with suppress(OSError):
                self._channel.send(records.Refusal(reason))
                self._channel.flush()

    def fail(self, error: Exception) -> None:
        """Call it for any exception of the probe's. It raises one that was meant for the job."""
        if _is_from_signal_handler(error):
            raise error
        self.refuse(f"the probe failed, and the job went on without it: {error!r}")
        self.turn_off()

    def turn_off(self) -> None:
        self.is_on = False
        self.on_off()
        self._channel.close()

    def finish(self, failure: str = "") -> None:
        try:
            if self.is_on:
                self.on_end()
            if self.is_on and self._has_said_hello:
                self._send_outcome(failure)
                self._channel.send(records.Finished())
                self._channel.flush()
        except Exception as error:
            self.fail(error)
        self.turn_off()

    def _say_hello(self) -> None:
        if not self._has_said_hello and self.describe:
            self._has_said_hello = True
            rank, ranks, _ = self.describe()
            self._channel.send(records.Hello(records.VERSION, rank, ranks, "", ranks > 1, self.job))
            self._send_outcome()

    def _send_outcome(self, failure: str = "") -> None:
        known = self.describe()[2] if self.describe else Outcome()
        environment = {**describe_environment(), **known.environment}
        self._channel.send(known._replace(environment=environment, failure=failure))


def _handlers() -> dict[int, Any]:
    return {number: one for number in signal.valid_signals() if callable(one := signal.getsignal(number))}


def _is_from_signal_handler(error: Exception) -> bool:
    codes = {getattr(getattr(one, "func", one), "__code__", None) for one in _handlers().values()}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


@contextmanager
def _signals_put_off() -> Iterator[None]:
    """A handler that saves a checkpoint must not find the model in the middle of a replay."""
    handlers = _handlers() if threading.current_thread() is threading.main_thread() else {}
    arrived: list[int] = []
    for number in handlers:
        signal.signal(number, lambda number, _frame: arrived.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in arrived:
            handlers[number](number, sys._getframe())
