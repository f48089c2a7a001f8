"""The executor's own fingerprint, through detcheck's small C library."""

from __future__ import annotations

import array
import ctypes
import hashlib
import struct
from collections.abc import Sequence


class Digester:
    """Not for two threads at once."""

    def __init__(self, library: str, framework: str) -> None:
        """`framework` is the path of a loaded library, whose OpenMP threads are borrowed if it has any."""
        # It keeps the GIL: giving it up for each tensor would invite a thread switch each time.
        functions = ctypes.PyDLL(library)
        self._alone, self._together = functions.detcheck_digest, functions.detcheck_digest_together
        self._alone.argtypes = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p)
        self._together.argtypes = (*self._alone.argtypes, ctypes.c_void_p, ctypes.c_uint)
        self._alone.restype = self._together.restype = None
        self._norms, self._norms.restype = functions.detcheck_norms, None
        self._norms.argtypes = (*[ctypes.c_char_p] * 2, ctypes.c_int64, *[ctypes.c_void_p] * 2, ctypes.c_uint)
        self._parallel = getattr(ctypes.CDLL(framework), "GOMP_parallel", None)
        self._digest = ctypes.create_string_buffer(24)

    def digest(self, address: int, walk: bytes, threads: int = 1) -> bytes:
        if threads > 1 and self._parallel:
            self._together(address, walk, self._digest, self._parallel, threads)
        else:
            self._alone(address, walk, self._digest)
        return self._digest.raw

    def norms(self, addresses: list[int], sizes: list[int], threads: int = 1) -> list[float]:
        """Of dense float32 tensors in host memory."""
        count = len(addresses)
        norms = (ctypes.c_double * count)()
        places = (array.array("q", numbers).tobytes() for numbers in (addresses, sizes))
        self._norms(*places, count, norms, self._parallel, threads)
        return norms[:]


def bind_native(library: str, name: str, host: object) -> None:
    """Gives the host some functions of the library; see `native/binding.h`."""
    bind = ctypes.PyDLL(library)[f"detcheck_bind_{name}"]
    bind.argtypes, bind.restype = (ctypes.py_object,), ctypes.py_object
    bind(host)


def pack_walk(dtype: int, sizes: Sequence[int], strides: Sequence[int]) -> bytes:
    return struct.pack(f"<{2 + 2 * len(sizes)}q", dtype, len(sizes), *sizes, *strides)


def hash_bytes(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little")
