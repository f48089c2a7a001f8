"""Answers probes/live/foreign_checkpoint.cpp, through files in the folder that is the one argument.

`request` holds the checkpoints' paths, each ended by a NUL. `listing.json` gets an object for each: either
`failure`, or `tensors` and the `data_files` beside it that belong to it. A tensor's bytes are given as
ranges of numbered files in the same folder, which are links to the user's files wherever that saves a copy.
"""

import json
import os
import sys
from collections.abc import Iterable
from typing import BinaryIO

from detcheck._checkpoints.distributed import read_distributed
from detcheck._checkpoints.entries import Entry, Part, Region, Unreadable
from detcheck._checkpoints.objects import entries_of
from detcheck._checkpoints.tensorflow import read_tensorflow
from detcheck._checkpoints.torch_file import load_file


class ByteRanges:
    """File 0 holds the bytes that do not lie in order in any file of the user's."""

    def __init__(self, folder: str, copies: BinaryIO) -> None:
        self._folder = folder
        self._copies = copies
        self._links: dict[str, int] = {}

    def of(self, part: Part) -> list[int]:
        """A file's number, a start and a length."""
        if not isinstance(part, Region):
            return [0, self._copies.tell(), self._copies.write(part())]
        if part.path not in self._links:
            self._links[part.path] = len(self._links) + 1
            os.symlink(part.path, os.path.join(self._folder, str(self._links[part.path])))
        return [self._links[part.path], part.start, part.size]


def _read(path: str) -> tuple[Iterable[Entry], set[str]]:
    if os.path.basename(path) == ".metadata":
        return read_distributed(path)
    if path.endswith(".index"):
        return read_tensorflow(path.removesuffix(".index"))
    return entries_of("", load_file(path)), set()


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _listing_of(path: str, ranges: ByteRanges) -> dict[str, object]:
    try:
        entries, data_files = _read(path)
        tensors = [
            {
                "name": _printable(entry.name),
                "type": entry.dtype,
                "shape": [int(size) for size in entry.shape],
                "parts": [ranges.of(part) for part in entry.parts],
            }
            for entry in entries
        ]
    except (Unreadable, OSError, ImportError) as error:
        return {"failure": _printable(str(error))}
    except Exception as error:  # A damaged pickle can raise anything, and must not cost the other files.
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        return {"failure": _printable(f"it is damaged, or in a form that detcheck does not know ({cause})")}
    return {"tensors": tensors, "data_files": [_printable(name) for name in data_files]}


def main(folder: str) -> None:
    with open(os.path.join(folder, "request"), "rb") as request:
        paths = os.fsdecode(request.read()).split("\0")[:-1]
    with open(os.path.join(folder, "0"), "wb") as copies:
        ranges = ByteRanges(folder, copies)
        listings = [_listing_of(path, ranges) for path in paths]
    with open(os.path.join(folder, "listing.json"), "w") as file:
        json.dump(listings, file)


if __name__ == "__main__":
    main(sys.argv[1])
