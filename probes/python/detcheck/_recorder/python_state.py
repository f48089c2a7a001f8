"""Puts back the state in Python that doing a step again may change: generators, variables and containers."""

from __future__ import annotations

import copy
import dis
import gc
import io
import pickle
import random
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import partial
from types import FunctionType
from typing import Any

from detcheck._recorder.place import Owner, is_users_class, owner_of_code

CONTAINERS = (list, dict, set, deque)
_CALLS_FOLLOWED = 2
_CALLS_TESTED_AT_FIRST = 8
_CALLS_BETWEEN_TESTS = 31  # A prime, so that each of a step's calls gets its turn.


class DefaultGenerators:
    """The states of Python's and NumPy's, as they are now."""

    __slots__ = ("_numpy", "_python")

    def __init__(self) -> None:
        numpy = sys.modules.get("numpy.random")
        self._python = random.getstate()
        self._numpy = numpy.get_state(legacy=False) if numpy else None

    def restore(self) -> None:
        random.setstate(self._python)
        if self._numpy:
            sys.modules["numpy.random"].set_state(self._numpy)

    def have_moved(self) -> bool:
        now = DefaultGenerators()
        return now._python != self._python or pickle.dumps(now._numpy) != pickle.dumps(self._numpy)


class DrawsInModels:
    """Copying those generators is slow, so it is done only for the few models that draw from them."""

    def __init__(self) -> None:
        self._has_drawn = False
        self._calls = 0

    def before_call(self) -> DefaultGenerators | None:
        self._calls += 1
        is_tested = self._calls <= _CALLS_TESTED_AT_FIRST or self._calls % _CALLS_BETWEEN_TESTS == 0
        return DefaultGenerators() if self._has_drawn or is_tested else None

    def after_call(self, before: DefaultGenerators) -> None:
        self._has_drawn = self._has_drawn or before.have_moved()


def own_generators() -> list[tuple[Callable[[], Any], Callable[[Any], object]]]:
    """How to get and set the state of each that the program has made."""
    numpy = sys.modules.get("numpy.random")
    defaults = (random.random.__self__, numpy.get_bit_generator() if numpy else None)  # type: ignore[attr-defined]
    found: list[tuple[Callable[[], Any], Callable[[Any], object]]] = []
    for thing in gc.get_objects():
        kind = type(thing)
        if kind is random.Random and thing is not defaults[0]:
            found.append((thing.getstate, thing.setstate))
        elif numpy and issubclass(kind, numpy.BitGenerator) and thing is not defaults[1]:
            found.append((partial(getattr, thing, "state"), partial(setattr, thing, "state")))
        elif numpy and kind is numpy.RandomState and thing is not numpy.random.__self__:
            found.append((partial(thing.get_state, legacy=False), thing.set_state))
    return found


class PythonState(ExitStack):
    """Leaving it puts back all that it has been told to keep."""

    def __init__(self, generators: list[tuple[Callable[[], Any], Callable[[Any], object]]]) -> None:
        super().__init__()
        self.has_drawn_from_own = False  # From a generator whose earlier state is not known.
        self._kept: dict[int, object] = {}
        self.callback(DefaultGenerators().restore)
        for get, set_ in generators:
            self.callback(self._restore_generator, get, set_, get())

    def keep_variables_of(self, function: Any, calls: int = _CALLS_FOLLOWED) -> None:
        """Those outside it that one of the user's functions can change, such as a hook's counter or log."""
        if not self._is_new(function):
            return
        if isinstance(function, partial):
            for part in (function.func, *function.args, *function.keywords.values()):
                self._keep(part, calls + 1)
            return
        own = getattr(function, "__func__", function)
        if not isinstance(own, FunctionType):
            own = getattr(type(function), "__call__", None)  # noqa: B004
        if not isinstance(own, FunctionType) or owner_of_code(own.__code__.co_filename) is not Owner.USER:
            return
        if own is not function:
            self._keep(getattr(function, "__self__", function), 0)
        variables = own.__globals__
        for instruction in dis.get_instructions(own):
            if instruction.opname == "STORE_GLOBAL" and instruction.argval in variables:
                self.callback(variables.__setitem__, instruction.argval, variables[instruction.argval])
            elif instruction.opname == "LOAD_GLOBAL":
                self._keep(variables.get(instruction.argval), calls)
        for cell in own.__closure__ or ():
            with suppress(ValueError):  # It is empty.
                self.callback(setattr, cell, "cell_contents", cell.cell_contents)
                self._keep(cell.cell_contents, calls)

    def keep_attributes_of(self, holder: object) -> None:
        """Of an object of one of the user's own classes."""
        if is_users_class(type(holder)) and hasattr(holder, "__dict__") and self._keep_content(vars(holder)):
            for value in vars(holder).values():
                self._keep_content(value)

    def _keep(self, value: Any, calls: int) -> None:
        if isinstance(value, (FunctionType, partial)):
            if calls:
                self.keep_variables_of(value, calls - 1)
        elif self._keep_content(value):
            for held in value.values() if isinstance(value, dict) else ():
                self._keep_content(held)
        elif not isinstance(value, type):
            self.keep_attributes_of(value)

    def _keep_content(self, value: Any) -> bool:
        is_kept = is_container(value) and self._is_new(value)
        if is_kept:
            self.callback(_refill, value, copy.copy(value))
        return is_kept

    def _is_new(self, value: object) -> bool:
        is_new = id(value) not in self._kept
        self._kept[id(value)] = value
        return is_new

    def _restore_generator(self, get: Callable[[], Any], set_: Callable[[Any], object], state: Any) -> None:
        if pickle.dumps(get()) != pickle.dumps(state):
            self.has_drawn_from_own = True
            set_(state)


def is_container(value: object) -> bool:
    return isinstance(value, CONTAINERS) and type(value).__module__ in ("builtins", "collections")


def _refill(container: Any, content: Any) -> None:
    def identities(one: Any) -> list[int]:
        return [*map(id, one), *map(id, one.values() if isinstance(one, dict) else ())]

    if identities(container) != identities(content):
        container.clear()
        (container.extend if isinstance(container, (list, deque)) else container.update)(content)


class _OtherThreadsOnly(io.TextIOBase):
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._silent = threading.get_ident()

    def write(self, text: str) -> int:
        is_passed = self._stream is not None and threading.get_ident() != self._silent
        return int(self._stream.write(text)) if is_passed else len(text)


@contextmanager
def silenced() -> Iterator[None]:
    """What this thread prints has been printed once already."""
    with redirect_stdout(_OtherThreadsOnly(sys.stdout)), redirect_stderr(_OtherThreadsOnly(sys.stderr)):
        yield
