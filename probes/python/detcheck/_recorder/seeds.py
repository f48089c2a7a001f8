"""Stands in for the system's entropy, so that unseeded generators can be noticed, repeated and pinned."""

from __future__ import annotations

import linecache
import os
import random
import re
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from detcheck._protocol.records import Line, OutsideInput, Pin, RunSettings
from detcheck._recorder.digest import hash_bytes
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.inputs import Inputs
from detcheck._recorder.place import Owner, owner_of_code, user_frames

_PYTHON = Pin("seed", "python", "call `random.seed(0)` before the first draw")
_NUMPY = Pin("seed", "numpy", "call `numpy.random.seed(0)` before the first draw")
_INSIDE_LIBRARIES = Pin("seed", "libraries", "give a seed to each library that makes a generator of its own")
_SEEDED_AT_ONCE = re.compile(r"RandomState\((?!\s*(seed\s*=\s*)?(None)?\s*\))")
_DRAWS = re.compile(
    "(rand|choice|shuffle|permutation|sample|uniform|normal|gauss|beta|standard_|poisson|binom).*"
)


class GlobalGenerator:
    """A library's default generator, which counts as unseeded if it moves before the program seeds it."""

    def __init__(
        self, seeds: Seeds, pin: Pin, seed: Callable[[int], object], state: Callable[[], object]
    ) -> None:
        self._seeds = seeds
        self._pin = pin
        self._seed = seed
        self.state = state
        self._unmoved: object = None

    def restart(self) -> None:
        self._seed(self._seeds.fresh(self._pin))
        self._unmoved = self.state()

    def look(self) -> bool:
        """Returns whether it has moved without a seed."""
        has_moved = self._unmoved is not None and self.state() != self._unmoved
        if has_moved:
            self._seeds.note_unseeded(self._pin)
        return has_moved

    def draw_unnoticed(self, draw: Function, *args: Any) -> Any:
        self.look()
        drawn = draw(*args)
        if self._unmoved is not None:
            self._unmoved = self.state()
        return drawn

    def reseed(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        """In place of the library's seeding function, which asks the system if it is given no seed."""
        has_moved = self.look()
        if all(value is None for value in (*args, *kwargs.values())):
            self._seeds.note_line(self._pin, "the generator is given a new seed from the system")
            return self.restart()
        if has_moved:
            self._seeds.note_line(self._pin, "the generator gets its seed only after its first draw")
        self._unmoved = None
        return self._seeds.give(original, *args, **kwargs)


class Seeds:
    def __init__(self, settings: RunSettings, hooks: Hooks, inputs: Inputs, *, at_startup: bool) -> None:
        # The user's lines at which libraries have made generators. It is empty where none is known.
        self._made_by_libraries: set[str] = set()
        self._hooks = hooks
        self._inputs = inputs
        self._at_startup = at_startup
        self._generators: list[GlobalGenerator] = []
        self._drawn_from: list[tuple[Any, GlobalGenerator]] = []  # With the module of its functions.
        # One pin seeds all of a library's generators. Its advice is for those that lacked a seed.
        self._advice: dict[str, set[str]] = {}
        self._pinned = {pin.subject for pin in settings.pins if pin.kind == "seed"}
        self._given: Counter[str] = Counter()
        # Nothing tells one child of multiprocessing from another this early, and they must not draw alike.
        is_child = "--multiprocessing-fork" in getattr(sys, "argv", ())
        process = (os.environ.get("RANK"), list(getattr(sys, "argv", ())))
        # The two programs of a comparison are to draw alike.
        self._entropy = None if is_child else (settings.entropy, *(() if settings.forcing else process))
        if at_startup:
            self._python = self.watch(_PYTHON, random.seed, random.getstate)
            self._drawn_from.append((random, self._python))
            hooks.wrap(random, "seed", self._python.reseed)
            hooks.wrap(random, "getrandbits", self._draw_bits)
            hooks.wrap(random.Random, "__init__", self._make_python_generator)
            hooks.when_imported("numpy.random", self._watch_numpy)

    def fresh(self, pin: Pin) -> int:
        """A seed for a generator that the program gave none. Pinning one library changes no other's."""
        number = self._given[pin.subject]
        self._given[pin.subject] += 1
        if pin.subject in self._pinned:
            return number
        name = ascii((self._entropy, pin.subject, number)).encode() if self._entropy else os.urandom(8)
        return hash_bytes(name) % (1 << 32)

    def watch(self, pin: Pin, seed: Callable[[int], object], state: Callable[[], object]) -> GlobalGenerator:
        self._generators.append(GlobalGenerator(self, pin, seed, state))
        if self._at_startup:
            self._generators[-1].restart()
        return self._generators[-1]

    def give(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        """For `Hooks.wrap`, round a function whose first argument is a seed."""
        if args:
            args = (self._inputs.take_seed(args[0]), *args[1:])
        elif "seed" in kwargs:
            kwargs["seed"] = self._inputs.take_seed(kwargs["seed"])
        return original(*args, **kwargs)

    def note_unseeded(self, pin: Pin) -> None:
        self._advice.setdefault(pin.subject, set()).add(pin.advice)

    def note_line(self, pin: Pin, what: str) -> str:
        """The user's present line, as one at which a generator gets no seed. Returns it."""
        frames = user_frames(sys._getframe())
        if not frames:
            return ""
        line = Line("generator", self._inputs.source_of(frames[0]), what)
        self._inputs.note(OutsideInput((line,), pin=pin._replace(advice="")))
        return line.source

    def drawn_unseeded(self) -> list[Pin]:
        for generator in self._generators:
            generator.look()
        return [
            Pin("seed", library, ", and ".join(sorted(advice))) for library, advice in self._advice.items()
        ]

    def states(self) -> list[object]:
        """Of Python's and NumPy's default generators."""
        return [generator.state() for _, generator in self._drawn_from]

    @property
    def perhaps_unseeded(self) -> list[Pin]:
        sources = ", ".join(sorted(filter(None, self._made_by_libraries)))
        advice = _INSIDE_LIBRARIES.advice + (f", as at {sources}" if sources else "")
        return [_INSIDE_LIBRARIES._replace(advice=advice)] if self._made_by_libraries else []

    def after_fork(self) -> None:
        self._entropy = None
        if self._at_startup:
            self._python.restart()  # As Python itself has just done.

    def watch_draws(self) -> None:
        """In a loader's worker, where no op is seen. Elsewhere the wrappers would upset torch.compile."""
        lines: set[Line] = set()

        def draw(generator: GlobalGenerator, original: Function, /, *args: Any, **kwargs: Any) -> Any:
            caller = sys._getframe(2)
            if owner_of_code(caller.f_code.co_filename) is Owner.USER:
                source = self._inputs.source_of((caller.f_code.co_filename, caller.f_lineno))
                line = Line("draw", source, "a loader's worker draws other numbers")
                if line not in lines:
                    lines.add(line)
                    self._inputs.note(OutsideInput((line,), hash_bytes(ascii(generator.state()).encode())))
            return original(*args, **kwargs)

        for module, generator in self._drawn_from:
            for name in filter(_DRAWS.fullmatch, module.__all__):
                self._hooks.wrap(module, name, partial(draw, generator))

    def for_own_generator(self, pin: Pin) -> int:
        source = self.note_line(pin, "a generator is made without a seed")
        self.note_unseeded(
            pin._replace(advice=f"give a seed to the generator at {source}") if source else pin
        )
        return self.fresh(pin)

    def _make_python_generator(self, original: Function, generator: random.Random, x: Any = None) -> None:
        # The standard library's own generators name temporary files.
        caller = sys._getframe(2)
        owner = owner_of_code(caller.f_code.co_filename) if type(generator) is random.Random else None
        if owner is Owner.USER:
            x = self.for_own_generator(_PYTHON) if x is None else self._inputs.take_seed(x)
        elif owner is Owner.LIBRARY and x is None and _is_called_for_user(caller):
            x = self._for_librarys_generator(has_line=True)
        original(generator, x)

    def _for_librarys_generator(self, *, has_line: bool) -> int:
        what = "a library makes a generator without a seed"
        self._made_by_libraries.add(self.note_line(_INSIDE_LIBRARIES, what) if has_line else "")
        return self.fresh(_INSIDE_LIBRARIES)

    def _draw_bits(self, original: Function, count: int) -> Any:
        """A library that draws an id as it is imported, as `rich` does, has made no draw of the program's."""
        caller = sys._getframe(2).f_code
        is_import = caller.co_name == "<module>" and owner_of_code(caller.co_filename) is Owner.LIBRARY
        return self._python.draw_unnoticed(original, count) if is_import else original(count)

    def _watch_numpy(self, module: Any) -> None:
        generator = self.watch(_NUMPY, module.seed, lambda: _numpy_state(module))
        self._drawn_from.append((module, generator))
        self._hooks.wrap(module, "seed", generator.reseed)
        self._hooks.wrap(module, "default_rng", self.give)
        self._hooks.replace(module.bit_generator, "randbits", self._ask_for_entropy)

    def _ask_for_entropy(self, _bits: int) -> int:
        """NumPy also asks for a generator that it then seeds, or into which it copies another's state."""
        caller: Any = sys._getframe(1)
        while caller.f_code.co_filename in (__file__, Hooks.wrap.__code__.co_filename):
            caller = caller.f_back
        is_seeded = _SEEDED_AT_ONCE.search(linecache.getline(caller.f_code.co_filename, caller.f_lineno))
        if owner_of_code(caller.f_code.co_filename) is Owner.USER:
            if not is_seeded:
                return self.for_own_generator(_NUMPY)
            seed = self._inputs.describe_seed(user_frames(caller))
            # Its value cannot be seen, but it is from the clock or the system.
            if seed.pin.kind and len(seed.lines) > 1:
                self._inputs.note(OutsideInput(seed.lines, hash_bytes(os.urandom(8))))
        is_copy = caller.f_globals.get("__name__") == "numpy.random._pickle"
        return self._for_librarys_generator(
            has_line=not (is_seeded or is_copy) and _is_called_for_user(caller)
        )


def _is_called_for_user(frame: FrameType | None) -> bool:
    """And not as a library is imported."""
    while frame is not None and owner_of_code(frame.f_code.co_filename) is not Owner.USER:
        if frame.f_code.co_name == "<module>" or frame.f_code.co_filename.startswith("<frozen importlib"):
            return False
        frame = frame.f_back
    return frame is not None


def _numpy_state(module: Any) -> object:
    state = module.get_state(legacy=False)["state"]
    return {name: value.tobytes() if hasattr(value, "tobytes") else value for name, value in state.items()}
