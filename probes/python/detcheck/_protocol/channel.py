"""This process's connection to detcheck."""

from __future__ import annotations

import io
import os
import socket

from detcheck._protocol.codec import SIZE, packer, unpack
from detcheck._protocol.records import VERSION, Message, Request, Start

_BATCH = 256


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

    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, "socket")
        self._socket: socket.socket | None = None
        self._waiting: list[bytes] = []
        self._pack = packer(Message)

    @property
    def is_used(self) -> bool:
        return bool(self._socket or self._waiting)

    def send(self, message: Message) -> None:
        packed = self._pack(message)
        self._waiting.append(SIZE.pack(len(packed)) + packed)
        if len(self._waiting) >= _BATCH:
            self.flush()

    def flush(self) -> None:
        messages, self._waiting = self._waiting, []
        self._connected().sendall(b"".join(messages))

    def receive(self) -> Request:
        self.flush()
        request: Request = unpack(
            Request, io.BytesIO(self._receive(SIZE.unpack(self._receive(SIZE.size))[0]))
        )
        return request

    def close(self) -> None:
        if self._socket:
            self._socket.close()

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
            self._socket.settimeout(None)  # The program may have set a default.
            self._socket.connect(self._path)
        return self._socket
