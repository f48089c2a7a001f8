"""The functions of detcheck/kernels.h."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from ctypes import c_char_p, c_double, c_int, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]
CUDA_MODULE = _PACKAGE.parents[1] / "detcheck-cuda.so"
ON_HOST, ON_CUDA = 1, 2
# DLPack's code and bits.
TYPES = {
    "float32": (2, 32),
    "float64": (2, 64),
    "float16": (2, 16),
    "bfloat16": (4, 16),
    "int32": (0, 32),
    "int64": (0, 64),
    "bool": (6, 8),
}
_DRAW = (c_int, c_void_p, c_double, c_double, c_uint64, c_char_p)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "open_cpu": (c_void_p, c_int, c_char_p, c_void_p),
    "open_gpu": (c_void_p, c_char_p, c_int, c_void_p),
    "close": (None, c_void_p),
    "make_plan": (c_void_p, c_char_p),
    "free_plan": (None, c_void_p),
    "run": (c_int, c_void_p, c_void_p, c_char_p),
    "draw_uniform": _DRAW,
    "draw_normal": _DRAW,
}
_REFUSED = 1
address_bytes = struct.Struct("P").pack


class Uncovered(Exception):
    """The reference kernels do not take an op in this form."""


class KernelFailure(RuntimeError):
    """They could not do what they take, or cannot be used on a device."""


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(_PACKAGE / "libkernels.so"))
    except OSError as error:
        raise KernelFailure(f"detcheck's reference kernels cannot be loaded: {error}") from None
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, f"detcheck_{name}")
        function.restype, function.argtypes = result, arguments
    return library


def _last_error() -> str:
    return str(_library().detcheck_last_error().decode(errors="replace"))


def _raise_for(status: int) -> None:
    if status == _REFUSED:
        raise Uncovered(_last_error())
    raise KernelFailure(f"detcheck's reference kernels failed: {_last_error()}")


class Layout:
    """A DLTensor but for its address. It must outlive the call that is given its bytes."""

    def __init__(
        self, dtype: str, shape: Sequence[int], strides: Sequence[int], place: int, ordinal: int
    ) -> None:
        if dtype not in TYPES:
            raise Uncovered(f"the kernels have no {dtype}")
        self._numbers = (ctypes.c_int64 * (2 * len(shape)))(*shape, *strides)
        start = ctypes.addressof(self._numbers)
        self.bytes = struct.pack(
            "iiiBBHPPQ", place, ordinal, len(shape), *TYPES[dtype], 1, start, start + 8 * len(shape), 0
        )


class Plan:
    def __init__(self, description: str) -> None:
        self._free = _library().detcheck_free_plan
        self.handle = _library().detcheck_make_plan(description.encode())
        if not self.handle:
            raise Uncovered(_last_error())

    def __del__(self) -> None:
        self._free(self.handle)


class Device:
    """For one thread."""

    _handle = None

    def __init__(self, handle: int | None) -> None:
        if not handle:
            raise KernelFailure(f"detcheck's reference kernels cannot be used: {_last_error()}")
        self._library, self._handle = _library(), handle

    @classmethod
    def cpu(cls, threads: int, isa: str | None, lender: Any) -> Device:
        return cls(_library().detcheck_open_cpu(threads, isa and isa.encode(), lender))

    @classmethod
    def gpu(cls, ordinal: int, stream: int, module: Path = CUDA_MODULE) -> Device:
        if not module.exists():
            raise KernelFailure(
                "detcheck was built without the CUDA Toolkit, so its kernels cannot use a GPU"
            )
        return cls(_library().detcheck_open_gpu(bytes(module), ordinal, stream))

    def run(self, plan: Plan, tensors: bytes) -> None:
        if status := self._library.detcheck_run(self._handle, plan.handle, tensors):
            _raise_for(status)

    def draw(self, kind: str, first: float, second: float, key: int, tensor: bytes) -> None:
        if status := getattr(self._library, f"detcheck_draw_{kind}")(
            self._handle, first, second, key, tensor
        ):
            _raise_for(status)

    def __del__(self) -> None:
        if self._handle:
            self._library.detcheck_close(self._handle)
