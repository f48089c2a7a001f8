"""Digests that are still on a device. Each stands in events as a ticket, and all are read in one go.

A ticket has a digest's size, so it can be joined into a use and packed. Hold the recorder's lock.
"""

from __future__ import annotations

import os
import struct
import tempfile
from typing import IO, Protocol

# Where a digest has its counts of NaN and Inf, which are never negative.
_MARK = bytes.fromhex("d37c51a96e0b84f29d26e7483ac1b5e0")
_NUMBER = struct.Struct("<Q")
_SIZE = _NUMBER.size + len(_MARK)
_MOST_IN_MEMORY = 1 << 24


class Queue(Protocol):
    def read(self) -> bytes:
        """Waits for the digests that it has had tickets for since the last call, and gives them in order."""


class _Tickets:
    def __init__(self) -> None:
        self.unread: list[Queue] = []
        self.count_read = 0
        # A ticket may be kept for as long as its tensor lives, so no digest is ever dropped.
        self.digests: IO[bytes] = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY, buffering=0)  # noqa: SIM115

    def digest_for(self, ticket: bytes) -> bytes:
        (number,) = _NUMBER.unpack_from(ticket)
        if number >= self.count_read:
            self._read()
        self.digests.seek(number * _SIZE)
        return self.digests.read(_SIZE)

    def _read(self) -> None:
        contents = {queue: queue.read() for queue in dict.fromkeys(self.unread)}
        starts = {queue: iter(range(0, len(content), _SIZE)) for queue, content in contents.items()}
        self.digests.seek(self.count_read * _SIZE)
        self.digests.write(
            b"".join(contents[queue][(start := next(starts[queue])) : start + _SIZE] for queue in self.unread)
        )
        self.count_read += len(self.unread)
        self.unread = []


_tickets = _Tickets()
os.register_at_fork(after_in_child=lambda: _Tickets.__init__(_tickets))


def ticket_from(queue: Queue) -> bytes:
    _tickets.unread.append(queue)
    return _NUMBER.pack(_tickets.count_read + len(_tickets.unread) - 1) + _MARK


def is_pending(use: bytes) -> bool:
    """Of anything that ends in a digest or a ticket."""
    return use.endswith(_MARK)


def resolved(use: bytes) -> bytes:
    """With the digest in place of a ticket at its end. It may wait for the device."""
    return use[:-_SIZE] + _tickets.digest_for(use[-_SIZE:]) if use.endswith(_MARK) else use


def has_unread() -> bool:
    return bool(_tickets.unread)


def filled_in(messages: bytes) -> bytes:
    if not (_tickets.count_read or _tickets.unread):
        return messages
    *parts, last = messages.split(_MARK)
    cut = -_NUMBER.size
    return b"".join([part[:cut] + _tickets.digest_for(part[cut:]) for part in parts]) + last
