"""A named tensor of a checkpoint, and where its bytes are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Union


class Unreadable(Exception):
    """Says why a checkpoint cannot be read."""


class Region(NamedTuple):
    """A range of a file's bytes."""

    path: str
    start: int
    size: int

    def read(self) -> bytes:
        with open(self.path, "rb") as file:
            file.seek(self.start)
            return file.read(self.size)

    def within(self, start: int, size: int) -> Region:
        if not 0 <= start <= start + size <= self.size:
            raise Unreadable("it is truncated or damaged: some of its data lies past the end")
        return Region(self.path, self.start + start, size)


# Bytes that are not in a file are made on demand, so that only one tensor is in memory at a time.
Part = Union[Region, Callable[[], Union[bytes, bytearray]]]


class Entry(NamedTuple):
    name: str
    dtype: str  # As NumPy and PyTorch name it. A type that detcheck does not know is compared as bytes.
    shape: Sequence[int]
    parts: Sequence[Part]  # Together, its elements: little-endian and row-major.


def text_entry(name: str, text: bytes) -> Entry:
    return Entry(name, "text", [], [lambda: text])
