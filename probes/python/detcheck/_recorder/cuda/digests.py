"""Compiles `digest.cu` for one card with NVRTC, and launches it."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache, lru_cache
from typing import NamedTuple

from detcheck._protocol.records import DType
from detcheck._recorder.cuda.libraries import call

_MOST_AXES = 16
_THREADS = 512
_BLOCKS_PER_MULTIPROCESSOR = 4
_NEVER = (1 << 64) - 1


class Encoding(NamedTuple):
    width: int
    magnitude: int = 0
    least_nan: int = _NEVER
    most_nan: int = 0
    infinity: int = _NEVER
    nan: int = 0


def _ieee(width: int, infinity: int, nan: int) -> Encoding:
    magnitude = (1 << (8 * width - 1)) - 1
    return Encoding(width, magnitude, infinity + 1, magnitude, infinity, nan)


_ENCODINGS = {
    DType.FLOAT32: _ieee(4, 0x7F80_0000, 0x7FC0_0000),
    DType.FLOAT64: _ieee(8, 0x7FF << 52, 0x7FF8 << 48),
    DType.FLOAT16: _ieee(2, 0x7C00, 0x7E00),
    DType.BFLOAT16: _ieee(2, 0x7F80, 0x7FC0),
    DType.INT32: Encoding(4),
    DType.INT64: Encoding(8),
    DType.BOOL: Encoding(1),
}
# Their NaNs keep their bits, as on the host.
_FLOAT8 = {
    "float8_e4m3fn": Encoding(1, 0x7F, 0x7F, 0x7F),
    "float8_e5m2": _ieee(1, 0x7C, 0),
    "float8_e4m3fnuz": Encoding(1, 0xFF, 0x80, 0x80),
    "float8_e5m2fnuz": Encoding(1, 0xFF, 0x80, 0x80),
    "float8_e8m0fnu": Encoding(1, 0xFF, 0xFF, 0xFF),
}


@lru_cache(maxsize=1 << 16)
def view_of(walk: bytes, type_name: str) -> tuple[bytes, int] | None:
    """The kernel's `View`, and its words. None if it has too many axes."""
    dtype, rank, *numbers = struct.unpack(f"<{len(walk) // 8}q", walk)
    sizes, strides, count = list[int](), list[int](), 1
    for size, stride in zip(reversed(numbers[:rank]), reversed(numbers[rank:])):
        count *= size
        if sizes and stride == sizes[-1] * strides[-1]:
            sizes[-1] *= size
        elif size > 1:
            sizes.append(size)
            strides.append(stride)
    if len(sizes) > _MOST_AXES:
        return None
    encoding, unused = _FLOAT8.get(type_name) or _ENCODINGS[dtype], [1] * (_MOST_AXES - len(sizes))
    fields = (*encoding, count, max(len(sizes), 1), *sizes, *unused, *strides, *unused)
    return struct.pack(f"<{len(fields)}Q", *fields), count * (2 if encoding.width == 8 else 1)


@cache
def compile_for(architecture: int, nvrtc_path: str) -> bytes:
    """Machine code, which an older driver takes too. A card that NVRTC does not know gets PTX."""
    nvrtc, count = ctypes.CDLL(nvrtc_path), c_int()
    call(nvrtc, "nvrtcGetNumSupportedArchs", byref(count))
    known = (c_int * count.value)()
    call(nvrtc, "nvrtcGetSupportedArchs", known)
    nearest = max((one for one in known if one <= architecture), default=architecture)
    kind, target = ("CUBIN", "sm") if nearest // 10 == architecture // 10 else ("PTX", "compute")

    with open(os.path.join(os.path.dirname(__file__), "digest.cu"), "rb") as file:
        source = file.read()
    program, size = c_void_p(), c_size_t()
    call(nvrtc, "nvrtcCreateProgram", byref(program), source, b"digest.cu", 0, None, None)
    try:
        options = (c_char_p * 1)(f"--gpu-architecture={target}_{nearest}".encode())
        call(nvrtc, "nvrtcCompileProgram", program, len(options), options)
        call(nvrtc, f"nvrtcGet{kind}Size", program, byref(size))
        image = ctypes.create_string_buffer(size.value)
        call(nvrtc, f"nvrtcGet{kind}", program, image)
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))
    return image.raw


class DigestKernel:
    """Not for two threads at once. Making one raises CudaError or OSError if it cannot run here."""

    def __init__(self, ordinal: int, architecture: int, multiprocessors: int, nvrtc_path: str) -> None:
        self._driver = driver = ctypes.CDLL("libcuda.so.1")
        self._most_blocks = multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
        device, module = c_int(), c_void_p()
        self._context, self._function = c_void_p(), c_void_p()
        call(driver, "cuDeviceGet", byref(device), ordinal)
        call(driver, "cuDevicePrimaryCtxRetain", byref(self._context), device)
        with self._in_context():
            call(driver, "cuModuleLoadData", byref(module), compile_for(architecture, nvrtc_path))
            call(driver, "cuModuleGetFunction", byref(self._function), module, b"detcheck_digest")
        driver.cuLaunchKernel.argtypes = (c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p)

    def launch(self, address: int, view: tuple[bytes, int], totals: int, stream: int) -> None:
        """Adds the view's digest to the three zeros at `totals`, in the stream's own time."""
        fields, words = view
        origin, target = c_void_p(address), c_void_p(totals)
        parameters = (c_void_p * 3)(
            ctypes.addressof(origin), ctypes.cast(ctypes.c_char_p(fields), c_void_p), ctypes.addressof(target)
        )
        blocks = min(-(-words // _THREADS), self._most_blocks)
        with self._in_context():
            shape = (blocks, 1, 1, _THREADS, 1, 1, 0)
            call(self._driver, "cuLaunchKernel", self._function, *shape, stream, parameters, None)

    @contextmanager
    def _in_context(self) -> Iterator[None]:
        """The thread may have none yet, or another card's."""
        call(self._driver, "cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self._driver.cuCtxPopCurrent_v2(byref(c_void_p()))
