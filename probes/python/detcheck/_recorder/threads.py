"""The threads of a process, and the steps that they count."""

from __future__ import annotations

import itertools
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# How long the other threads may take for a step, before a run that is to stop no longer waits for them.
_PATIENCE_SECONDS = 20
# A thread that has yet to make its first update has no lane.
_LATECOMER_SECONDS = 2

_handovers = itertools.count()


class ThreadStream:
    """A sequence of steps, which becomes a stream. ThreadStream 0 has all that is in no other."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.step = 0
        self.began = time.perf_counter()
        self.has_stopped = False


class Actor:
    """A thread, with any that only take turns on its behalf."""

    def __init__(self, number: int, lane: ThreadStream) -> None:
        self.number = number
        self.lane = lane
        self.hand_over()

    def hand_over(self) -> None:
        """It has passed work to another thread, or taken some."""
        self.last_handover = next(_handovers)


class _Local(threading.local):
    actor: Actor | None = None


class Threads:
    def __init__(self, lock: Any) -> None:
        self._lanes = {0: ThreadStream(0)}
        self._local = _Local()
        self._numbers = itertools.count(1)
        self._started = weakref.WeakKeyDictionary({threading.main_thread(): 0})
        self._vacant: set[int] = set()
        self._lock = lock
        self._stopping = threading.Condition(lock)

    @property
    def actor(self) -> Actor:
        actor = self._local.actor
        if actor is None:
            number = self._started.get(threading.current_thread())
            actor = self._local.actor = Actor(
                next(self._numbers) if number is None else number, self._lanes[0]
            )
        return actor

    @property
    def has_workers(self) -> bool:
        return len(self._lanes) > 1

    @contextmanager
    def acting_for(self, actor: Actor) -> Iterator[None]:
        own, self._local.actor = self._local.actor, actor
        try:
            yield
        finally:
            self._local.actor = own

    def number(self, thread: threading.Thread) -> None:
        """As it is started, since the order in which threads first do something is chance."""
        with self._lock:
            number = self._started[thread] = min(self._vacant, default=0) or next(self._numbers)
            self._vacant.discard(number)

    def retire(self, thread: threading.Thread) -> None:
        """Once it has been joined. Threads that follow one another are then one worker."""
        with self._lock:
            if thread is not threading.main_thread() and thread in self._started:
                self._vacant.add(self._started.pop(thread))

    def enter(self) -> None:
        """From now on, this thread's steps are its own."""
        number = self.actor.number
        self.actor.lane = self._lanes.setdefault(number, ThreadStream(number))

    def join(self) -> None:
        """What this thread sends from now on follows every lane's steps."""
        main = self.actor.lane = self._lanes[0]
        main.step = max(lane.step for lane in list(self._lanes.values()))

    def wait_for_others(self) -> None:
        """Gives up the lock until no lane takes steps any more."""
        self.actor.lane.has_stopped = True
        seen = None
        while self.has_workers and seen != (seen := self._steps()):
            threads = list(self._lanes.values())
            is_last = all(lane.has_stopped or lane.number == lane.step == 0 for lane in threads)
            self._stopping.wait(_LATECOMER_SECONDS if is_last else _PATIENCE_SECONDS)

    def release_waiting(self) -> None:
        with self._stopping:
            self._stopping.notify_all()

    def _steps(self) -> list[int]:
        return [lane.step for lane in list(self._lanes.values())]
