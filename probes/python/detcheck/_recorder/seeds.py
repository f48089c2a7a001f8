"""Stands in for the system's entropy, so that unseeded generators can be noticed, repeated and pinned."""

from __future__ import annotations

import os
import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from detcheck._protocol.records import Pin, RunSettings
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.place import Owner, owner_of

_PYTHON = Pin(
    "seed", "python", "call `random.seed(0)` before the first draw, and give each `random.Random` a seed"
)
_NUMPY = Pin(
    "seed", "numpy", "call `numpy.random.seed(0)` before the first draw, and give each `default_rng` a seed"
)


class GlobalGenerator:
    """A library's default generator, which counts as unseeded if it moves before the program seeds it."""

    def __init__(
        self, seeds: Seeds, pin: Pin, seed: Callable[[int], object], state: Callable[[], object]
    ) -> None:
        self._seeds = seeds
        self._pin = pin
        self._seed = seed
        self._state = state
        self._unmoved: object = None

    def restart(self) -> None:
        self._seed(self._seeds.fresh(self._pin))
        self._unmoved = self._state()

    def look(self) -> None:
        if self._unmoved is not None and self._state() != self._unmoved:
            self._seeds.unseeded.add(self._pin)

    def draw_unnoticed(self, draw: Function, *args: Any) -> Any:
        self.look()
        drawn = draw(*args)
        if self._unmoved is not None:
            self._unmoved = self._state()
        return drawn

    def reseed(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        """In place of the library's seeding function, which asks the system if it is given no seed."""
        self.look()
        if all(value is None for value in (*args, *kwargs.values())):
            return self.restart()
        self._unmoved = None
        return original(*args, **kwargs)


class Seeds:
    def __init__(self, settings: RunSettings, hooks: Hooks, *, at_startup: bool) -> None:
        self.unseeded: set[Pin] = set()
        self._hooks = hooks
        self._pins = settings.pins
        self._at_startup = at_startup
        self._generators: list[GlobalGenerator] = []
        self._pinned_so_far: dict[Pin, int] = {}
        # Nothing tells one child of multiprocessing from another this early, and they must not draw alike.
        is_child = "--multiprocessing-fork" in getattr(sys, "argv", ())
        name = ascii((settings.entropy, os.environ.get("RANK"), getattr(sys, "argv", ())))
        self._entropy = random.SystemRandom() if is_child else random.Random(name)
        if at_startup:
            self._python = self.watch(_PYTHON, random.seed, random.getstate)
            hooks.wrap(random, "seed", self._python.reseed)
            hooks.wrap(random, "getrandbits", self._draw_bits)
            hooks.wrap(random.Random, "__init__", self._make_python_generator)
            hooks.when_imported("numpy.random", self._watch_numpy)

    def fresh(self, pin: Pin) -> int:
        """A seed for a generator that the program gave none."""
        if pin not in self._pins:
            return self._entropy.getrandbits(32)
        self._pinned_so_far[pin] = self._pinned_so_far.get(pin, -1) + 1
        return self._pinned_so_far[pin]

    def watch(self, pin: Pin, seed: Callable[[int], object], state: Callable[[], object]) -> GlobalGenerator:
        self._generators.append(GlobalGenerator(self, pin, seed, state))
        if self._at_startup:
            self._generators[-1].restart()
        return self._generators[-1]

    def drawn_unseeded(self) -> set[Pin]:
        for generator in self._generators:
            generator.look()
        return self.unseeded

    def after_fork(self) -> None:
        self._entropy = random.SystemRandom()
        if self._at_startup:
            self._python.restart()  # As Python itself has just done.

    def for_own_generator(self, pin: Pin, _bits: int = 0) -> int:
        self.unseeded.add(pin)
        return self.fresh(pin)

    def _make_python_generator(self, original: Function, generator: random.Random, x: Any = None) -> None:
        # The standard library's own generators name temporary files.
        caller = owner_of(sys._getframe(2).f_code.co_filename)
        if x is None and type(generator) is random.Random and caller is Owner.USER:
            x = self.for_own_generator(_PYTHON)
        original(generator, x)

    def _draw_bits(self, original: Function, count: int) -> Any:
        """A library that draws an id as it is imported, as `rich` does, has made no draw of the program's."""
        caller = sys._getframe(2).f_code
        is_import = caller.co_name == "<module>" and owner_of(caller.co_filename) is Owner.LIBRARY
        return self._python.draw_unnoticed(original, count) if is_import else original(count)

    def _watch_numpy(self, module: Any) -> None:
        generator = self.watch(_NUMPY, module.seed, lambda: _numpy_state(module))
        self._hooks.wrap(module, "seed", generator.reseed)
        self._hooks.replace(module.bit_generator, "randbits", partial(self.for_own_generator, _NUMPY))


def _numpy_state(module: Any) -> object:
    state = module.get_state(legacy=False)["state"]
    return {name: value.tobytes() if hasattr(value, "tobytes") else value for name, value in state.items()}
