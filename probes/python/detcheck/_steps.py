"""Lets a program say where its steps end."""

from collections.abc import Callable

listeners: list[Callable[[], None]] = []


def step() -> None:
    """Ends a training step. From the first call on, optimizers no longer do.

    It does nothing in a program that detcheck is not probing.
    """
    for listener in listeners:
        listener()
