"""This process's connection to detcheck."""

from __future__ import annotations

import socket

from detcheck._protocol.wire import SIZE, Reader

_BATCH = 256


class Channel:
    """Connects at the first flush, so that a process with nothing to say stays unknown."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._socket: socket.socket | None = None
        self._waiting: list[bytes] = []

    @property
    def is_used(self) -> bool:
        return bool(self._socket or self._waiting)

    def send(self, message: bytes) -> None:
        self._waiting.append(message)
        if len(self._waiting) >= _BATCH:
            self.flush()

    def flush(self) -> None:
        messages, self._waiting = self._waiting, []
        self._connected().sendall(b"".join(messages))

    def receive(self) -> Reader:
        self.flush()
        return Reader(self._receive(SIZE.unpack(self._receive(SIZE.size))[0]))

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
