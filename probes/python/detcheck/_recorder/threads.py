"""The threads of a process: their numbers, their steps, the work that they hand over, and their end."""

from __future__ import annotations

import itertools
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from detcheck._recorder.hooks import Function, Hooks

# How long the other threads may take for a step, before a run that is to stop no longer waits for them.
_PATIENCE_SECONDS = 20
# A thread that has yet to make its first update has no stream.
_LATECOMER_SECONDS = 2
_PATIENCE_AT_EXIT_SECONDS = 1


class ThreadStream:
    """A sequence of steps. Number 0 has all that is in no other."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.step = 0
        self.began = time.perf_counter()
        self.has_stopped = False


class ProgramThread:
    """A thread, with any that only take turns on its behalf."""

    def __init__(self, number: int, stream: ThreadStream) -> None:
        self.number = number
        self.stream = stream
        self.has_handed_over = False  # Since its last op, it has passed work to another thread or taken some.


class _Local(threading.local):
    thread: ProgramThread | None = None


def is_foreign_thread() -> bool:
    """Whether the framework started it, and has called back into Python."""
    return isinstance(threading.current_thread(), threading._DummyThread)


class Threads:
    def begin(self, lock: Any) -> None:
        """Also after a fork."""
        self._streams = {0: ThreadStream(0)}
        self._main = ProgramThread(0, self._streams[0])
        self._local = _Local()
        self._numbers = itertools.count(1)
        self._started: weakref.WeakKeyDictionary[threading.Thread, int] = weakref.WeakKeyDictionary()
        self._vacant: set[int] = set()
        self._lock = lock
        self._stopping = threading.Condition(lock)

    def install(self, hooks: Hooks) -> None:
        import queue
        from concurrent.futures import Future

        hooks.wrap(threading.Thread, "start", self._start)
        hooks.wrap(threading.Thread, "join", self._join)
        hooks.wrap(threading.Event, "wait", self._wait)
        hooks.wrap(threading.Semaphore, "acquire", self._wait)
        for name in ("put", "get", "join"):
            hooks.wrap(queue.Queue, name, self.hand_over)
        for name in ("__init__", "set_running_or_notify_cancel", "result"):
            hooks.wrap(Future, name, self.hand_over)

    @property
    def current(self) -> ProgramThread:
        thread = self._local.thread
        if thread is None:
            own = threading.current_thread()
            thread = self._local.thread = (
                self._main
                if own is threading.main_thread() or is_foreign_thread()
                else ProgramThread(self._started.get(own) or next(self._numbers), self._streams[0])
            )
        return thread

    @property
    def has_workers(self) -> bool:
        return len(self._streams) > 1

    @contextmanager
    def acting_for(self, thread: ProgramThread) -> Iterator[None]:
        own, self._local.thread = self._local.thread, thread
        try:
            yield
        finally:
            self._local.thread = own

    def count_own_steps(self) -> None:
        """From now on, unless this is the main thread."""
        number = self.current.number
        self.current.stream = self._streams.setdefault(number, ThreadStream(number))

    def join_streams(self) -> None:
        """What this thread sends from now on follows every stream's steps."""
        main = self.current.stream = self._streams[0]
        main.step = max(self._steps())

    def wait_for_others(self) -> None:
        """Gives up the lock until no stream takes steps any more."""
        self.current.stream.has_stopped = True
        seen = None
        while self.has_workers and seen != (seen := self._steps()):
            streams = list(self._streams.values())
            is_last = all(one.has_stopped or one.number == one.step == 0 for one in streams)
            self._stopping.wait(_LATECOMER_SECONDS if is_last else _PATIENCE_SECONDS)

    def release_waiting(self) -> None:
        with self._stopping:
            self._stopping.notify_all()

    def hand_over(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        """For `Hooks.wrap`, round a call after which others may have changed what the thread wrote."""
        self.current.has_handed_over = True
        return original(*args, **kwargs)

    def _steps(self) -> list[int]:
        return [stream.step for stream in list(self._streams.values())]

    def _start(self, original: Function, thread: threading.Thread) -> None:
        """A thread is numbered as it starts, since the order in which threads first act is chance."""
        if hasattr(thread, "detcheck_caller"):  # It only takes turns for that one.
            original(thread)
            return
        with self._lock:
            number = self._started[thread] = min(self._vacant, default=0) or next(self._numbers)
            self._vacant.discard(number)
        self.hand_over(original, thread)

    def _join(self, original: Function, /, thread: threading.Thread, *args: Any, **kwargs: Any) -> None:
        """Threads that follow one another are one worker."""
        self.hand_over(original, thread, *args, **kwargs)
        with self._lock:
            if not thread.is_alive() and thread in self._started:
                self._vacant.add(self._started.pop(thread))

    def _wait(self, original: Function, /, *args: Any, **kwargs: Any) -> bool:
        """A wait that times out was only a sleep."""
        if is_set := bool(original(*args, **kwargs)):
            self.current.has_handed_over = True
        return is_set


def interrupt_main_thread() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def abandon_helpers_at_exit() -> None:
    """Python joins threads and children as it exits. A real job's may be saving, and are left alone."""
    if "DETCHECK_GUARDS_FILES" in os.environ:
        threading.Thread(target=_interrupt_joins, daemon=True).start()


def _interrupt_joins() -> None:
    main = threading.main_thread()
    while True:
        time.sleep(_PATIENCE_AT_EXIT_SECONDS)
        frame = sys._current_frames().get(main.ident or 0)
        is_joining = frame and os.path.basename(frame.f_code.co_filename) in ("threading.py", "popen_fork.py")
        if is_joining and not main.is_alive():
            interrupt_main_thread()
