"""Keeps the states of the default generators, so that a resumed run can be tested with them restored."""

from __future__ import annotations

import os
import pickle
import random
from collections.abc import Callable
from typing import Any, NamedTuple

from detcheck._protocol.records import GeneratorState, Pin, RunSettings
from detcheck._recorder.hooks import Hooks

_KIND = "restored generator"
# A run that saves no checkpoint itself may be resumed from any step.
_STEPS_KEPT = 256


class _Generator(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]
    advice: str


class GeneratorStates:
    def __init__(self, settings: RunSettings, hooks: Hooks) -> None:
        self._is_wanted = settings.probes_all_state
        self._pinned = dict(pin.subject.split("=") for pin in settings.pins if pin.kind == _KIND)
        self._generators: dict[str, _Generator] = {}
        self._kept: dict[tuple[str, int], bytes] = {}
        self.add(random.getstate, random.setstate, "random.getstate", "random.setstate")
        if self._is_wanted:
            hooks.when_imported(
                "numpy.random",
                lambda own: self.add(
                    own.get_state, own.set_state, "numpy.random.get_state", "numpy.random.set_state"
                ),
            )

    def add(self, get: Callable[[], Any], set_: Callable[[Any], object], getter: str, setter: str) -> None:
        advice = (
            f"save `{getter}()` in the checkpoint, and give it to `{setter}` just before training goes on"
        )
        self._generators[f"{getter} {os.environ.get('RANK')}"] = _Generator(get, set_, advice)

    def keep(self, step: int, *, is_checkpoint: bool) -> None:
        """`step` is the one that a resumed run would begin with."""
        if self._is_wanted and (is_checkpoint or step < _STEPS_KEPT):
            self._kept.update(
                {(name, step): pickle.dumps(one.get()) for name, one in self._generators.items()}
            )

    def restore_pinned(self) -> None:
        for name in self._pinned.keys() & self._generators.keys():
            self._generators[name].set(pickle.loads(bytes.fromhex(self._pinned[name])))

    def of_those_in_use(self) -> list[GeneratorState]:
        last = {name: state for (name, _), state in self._kept.items()}
        in_use = {name for (name, _), state in self._kept.items() if state != last[name]}
        return [
            GeneratorState(step, Pin(_KIND, f"{name}={state.hex()}", self._generators[name].advice))
            for (name, step), state in self._kept.items()
            if name in in_use
        ]
