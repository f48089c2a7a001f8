"""Whether a program takes a step is known only at its end, so until then its results wait on disk."""

from __future__ import annotations

import tempfile
from typing import IO

from detcheck._protocol import wire as _wire
from detcheck._protocol.wire import Part, Phase, Use
from detcheck._recorder.recorder import Recorder


class WaitingResults:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._file: IO[bytes] | None = None

    def __bool__(self) -> bool:
        return self._file is not None

    def add(self, source: str, use: Use) -> None:
        record = _wire.pack_text(f"result at {source}") + _wire.pack_count(len(use)) + use
        # Unbuffered, so that a forked child has nothing to flush into it.
        self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._file.write(_wire.SIZE.pack(len(record)) + record)

    def send(self) -> None:
        if self._file is None:
            return
        self._file.seek(0)
        while size := self._file.read(_wire.SIZE.size):
            fields = _wire.Reader(self._file.read(_wire.SIZE.unpack(size)[0]))
            self._recorder.probe(fields.text(), bytes(fields.raw(fields.count())), Part.RESULT, Phase.FORWARD)

    def forget(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
