"""Keeps the op that this process is at in a file, which outlasts an abort. Events wait in a buffer."""

from __future__ import annotations

import os
from contextlib import suppress


class LastOp:
    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, f"{os.getpid()}.began")
        self._file: int | None = None

    def begin(self, op: str, source: str) -> None:
        if self._file is None:
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT)
        # Only the first line is read.
        os.pwrite(self._file, os.fsencode(f"{op} at {source}\n"), 0)

    def forget(self) -> None:
        """The file stays open, for threads that are still at work."""
        with suppress(FileNotFoundError):
            os.unlink(self._path)
