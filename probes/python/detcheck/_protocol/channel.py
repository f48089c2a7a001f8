"""This process's connection to detcheck."""

from __future__ import annotations

import io
import os
import socket
from collections.abc import Callable

from detcheck._protocol import pending
from detcheck._protocol.codec import SIZE, packer, unpack
from detcheck._protocol.records import VERSION, Message, Start
from detcheck._protocol.requests import Request

_BATCH = 256
_BATCH_WHILE_PENDING = 1 << 17  # Sending them would wait for the device.


def read_start(folder: str) -> Start:
    with open(os.path.join(folder, "settings"), "rb") as file:
        if unpack(int, file) != VERSION:
            raise RuntimeError(
                "the `detcheck` executable and the `detcheck` package are of different versions"
            )
        file.seek(0)
        start: Start = unpack(Start, file)
    return start


class Channel:
    """Connects at the first flush, so that a process with nothing to say stays unknown."""

    def __init__(self, folder: str, timeout: float | None = None) -> None:
        self._timeout = timeout
        self._path = os.path.join(folder, "socket")
        self._socket: socket.socket | None = None
        self._waiting: list[bytes | Callable[[], Message | None]] = []
        self._pack = packer(Message)

    @property
    def is_used(self) -> bool:
        return bool(self._socket or self._waiting)

    def send(self, message: Message) -> None:
        self.send_framed(self._framed(message))

    def send_framed(self, messages: bytes) -> None:
        self._waiting.append(messages)
        if len(self._waiting) >= _BATCH and (
            not pending.has_unread() or len(self._waiting) >= _BATCH_WHILE_PENDING
        ):
            self.flush()

    def send_later(self, make: Callable[[], Message | None]) -> None:
        """It keeps its place among the others, and is made when they are sent."""
        self._waiting.append(make)

    def flush(self) -> None:
        messages, self._waiting = self._waiting, []
        framed = (one if isinstance(one, bytes) else self._framed(one()) for one in messages)
        self._connected().sendall(pending.filled_in(b"".join(framed)), socket.MSG_NOSIGNAL)

    def receive(self) -> Request:
        self.flush()
        request: Request = unpack(
            Request, io.BytesIO(self._receive(SIZE.unpack(self._receive(SIZE.size))[0]))
        )
        return request

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    def _framed(self, message: Message | None) -> bytes:
        if message is None:
            return b""
        packed = self._pack(message)
        return SIZE.pack(len(packed)) + packed

    def _receive(self, size: int) -> bytes:
        parts = []
        while size > 0:
            parts.append(self._connected().recv(size))
            if not parts[-1]:
                raise ConnectionError("detcheck has gone")
            size -= len(parts[-1])
        return b"".join(parts)

    def _connected(self) -> socket.socket:
        if self._socket is None:
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.settimeout(self._timeout)  # The program may have set a default.
            self._socket.connect(self._path)
        return self._socket
