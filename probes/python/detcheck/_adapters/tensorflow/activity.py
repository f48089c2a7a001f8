"""What each thread is in the middle of, as far as the probe's hooks have seen."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from detcheck._protocol.records import Phase
from detcheck._recorder.hooks import Function
from detcheck._recorder.place import Frame, Place

Frames = tuple[Frame, ...]


class Forward(NamedTuple):
    place: Place
    op: str


class Activity(threading.local):
    phase: Phase | None = None
    forward: Forward | None = None  # The op whose gradient is being computed.
    callers: Frames = ()  # Of the thread that this one works for.
    guess = Phase.FORWARD  # For an op outside any phase, from the last one that ended.
    update: Any = None  # The outermost Update, since an optimizer may call another.
    is_vectorizing = False  # The ops that are being traced are a pattern, and will not run.
    # The variables that are being made are no state of the training.
    is_bookkeeping = False
    makes_generator = False

    @contextmanager
    def during(self, **changes: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in changes}
        vars(self).update(changes)
        try:
            yield
        finally:
            vars(self).update(before)

    def around(self, **changes: Any) -> Function:
        """For `Hooks.wrap`."""

        def call(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            with self.during(**changes):
                return original(*args, **kwargs)

        return call


activity = Activity()
