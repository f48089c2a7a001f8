"""The values that leave the framework. They are the results of a program that takes no step.

In one that does, a NaN or Inf among them counts as logged.
"""

from __future__ import annotations

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import IO

from detcheck._protocol.records import Found, Part, Phase, Probe, Use
from detcheck._protocol.uses import is_finite
from detcheck._recorder.recorder import Recorder

_FINITE, _NONFINITE, _SET_ASIDE = range(3)
_MOST_LOGGED_AT_A_LINE = 64


class Results:
    """Whether a program takes a step is known only at its end, so until then its results wait on disk."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._files: dict[int, IO[bytes]] = {}
        self._logged: Counter[str] = Counter()
        os.register_at_fork(after_in_child=self._files.clear)

    @property
    def are_wanted(self) -> bool:
        return self._recorder.is_on and self._recorder.step == 0

    def has_nonfinite(self) -> bool:
        return _NONFINITE in self._files

    def add(self, source: str, use: Use) -> None:
        self._recorder.caught.after_work()
        which = _FINITE if is_finite(use) else _NONFINITE
        if which not in self._files:
            # Unbuffered, so that a forked child has nothing to flush into it.
            self._files[which] = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        pickle.dump((source, use), self._files[which])

    def log(self, source: str, use: Use) -> None:
        """Of a value with a NaN or Inf."""
        self._logged[source] += 1
        if self._logged[source] <= _MOST_LOGGED_AT_A_LINE:
            self._recorder.send(
                Probe(source, use, Part.RESULT, Phase.FORWARD, found=Found.LOGGED, is_compared=False)
            )

    def set_nonfinite_aside(self) -> None:
        """Printing a non-finite gradient is no error if the update is skipped and training continues."""
        if file := self._files.pop(_NONFINITE, None):
            self._files.setdefault(_SET_ASIDE, file)

    def take_nonfinite_back(self) -> None:
        """The first that were set aside."""
        if file := self._files.pop(_SET_ASIDE, None):
            self._files[_NONFINITE] = file

    def send(self) -> None:
        for which in (_FINITE, _NONFINITE):
            for source, use in self._read(which):
                self._recorder.send(Probe(f"result at {source}", use, Part.RESULT, Phase.FORWARD))

    def stop(self) -> None:
        """The program takes steps after all."""
        for source, use in self._read(_NONFINITE):
            self.log(source, use)
        self._files.clear()

    def _read(self, which: int) -> Iterator[tuple[str, Use]]:
        if file := self._files.get(which):
            end = file.tell()
            file.seek(0)
            while file.tell() < end:
                yield pickle.load(file)
