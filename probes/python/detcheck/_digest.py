"""The executor's own fingerprint, through detcheck's small C library."""

from __future__ import annotations

import ctypes
import hashlib
import struct
from collections.abc import Sequence


class Digester:
    """Not for two threads at once."""

    def __init__(self, library: str) -> None:
        # It keeps the GIL: giving it up for each tensor would invite a thread switch each time.
        self._function = ctypes.PyDLL(library).detcheck_digest
        self._function.argtypes = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p)
        self._function.restype = None
        self._digest = ctypes.create_string_buffer(24)

    def digest(self, address: int, walk: bytes) -> bytes:
        self._function(address, walk, self._digest)
        return self._digest.raw


def pack_walk(dtype: int, sizes: Sequence[int], strides: Sequence[int]) -> bytes:
    return struct.pack(f"<{2 + 2 * len(sizes)}q", dtype, len(sizes), *sizes, *strides)


def hash_bytes(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little")
