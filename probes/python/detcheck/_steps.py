"""Lets a program say where its steps end."""

from collections.abc import Callable
from contextlib import ExitStack

_listeners: list[Callable[[], None]] = []


def listen(listener: Callable[[], None], *, until: ExitStack) -> None:
    _listeners.append(listener)
    until.callback(_listeners.remove, listener)


def step() -> None:
    """Ends a training step. From the first call on, optimizers no longer do.

    It does nothing in a program that detcheck is not probing.
    """
    for listener in _listeners:
        listener()
