"""The values that leave the framework, which are the results of a program that takes no step."""

from __future__ import annotations

import os
import pickle
import tempfile
from typing import IO

from detcheck._protocol.records import Part, Phase, Probe, Use
from detcheck._protocol.uses import is_finite
from detcheck._recorder.hooks import Hooks
from detcheck._recorder.recorder import Recorder

_FINITE, _NONFINITE, _SET_ASIDE = range(3)


class Results:
    """Whether a program takes a step is known only at its end, so until then its results wait on disk."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._files: dict[int, IO[bytes]] = {}
        self.hooks = Hooks()  # The adapter's, on the ways out. They are removed at the first step.
        os.register_at_fork(after_in_child=self._files.clear)

    @property
    def are_wanted(self) -> bool:
        return self._recorder.is_on and self._recorder.step == 0

    def has_nonfinite(self) -> bool:
        return _NONFINITE in self._files

    def add(self, source: str, use: Use) -> None:
        which = _FINITE if is_finite(use) else _NONFINITE
        if which not in self._files:
            # Unbuffered, so that a forked child has nothing to flush into it.
            self._files[which] = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        pickle.dump((f"result at {source}", use), self._files[which])

    def set_nonfinite_aside(self) -> None:
        """Printing a non-finite gradient is no error if the update is skipped and training continues."""
        if file := self._files.pop(_NONFINITE, None):
            self._files.setdefault(_SET_ASIDE, file)

    def take_nonfinite_back(self) -> None:
        """The first that were set aside."""
        if file := self._files.pop(_SET_ASIDE, None):
            self._files[_NONFINITE] = file

    def send(self) -> None:
        for file in filter(None, map(self._files.get, (_FINITE, _NONFINITE))):
            end = file.tell()
            file.seek(0)
            while file.tell() < end:
                name, use = pickle.load(file)
                self._recorder.send(Probe(name, use, Part.RESULT, Phase.FORWARD))

    def stop(self) -> None:
        self.hooks.close()
        self._files.clear()
