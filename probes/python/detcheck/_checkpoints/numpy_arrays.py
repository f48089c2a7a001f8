"""Reads a pickled NumPy array or scalar from the arguments of the call that would rebuild it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from detcheck._checkpoints.entries import Entry
from detcheck._checkpoints.pickles import StandIn, global_name
from detcheck._checkpoints.strides import row_major_strides, to_row_major

_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}


def _type_name(dtype: StandIn) -> str:
    code = dtype.args[0]
    if isinstance(code, type):  # Of ml_dtypes, such as bfloat16.
        return global_name(code).rpartition(".")[2]
    if code[0] in _KINDS:
        return f"{_KINDS[code[0]]}{8 * int(code[1:])}"
    if code[0] in "mM":  # A time, whose unit comes last.
        return f"{code}[{dtype.state[-1][1][0].decode()}]"
    return "bool" if code == "b1" else str(code)


def _swap_bytes(data: bytes, width: int) -> bytes:
    swapped = bytearray(len(data))
    for at in range(width):
        swapped[at::width] = data[width - 1 - at :: width]
    return bytes(swapped)


def _array(shape: Sequence[int], dtype: StandIn, is_fortran_order: bool, data: Any) -> Any:
    if isinstance(data, list):  # Of Python objects.
        return {"shape": shape, "flat": data}
    name = _type_name(dtype)

    def read() -> bytes | bytearray:
        elements = data.encode("latin1") if isinstance(data, str) else bytes(memoryview(data))
        if not elements:
            return elements
        item_size = len(elements) // math.prod(shape)
        if dtype.state[1] == ">":
            elements = _swap_bytes(elements, item_size // 2 if name.startswith("complex") else item_size)
        if is_fortran_order:
            return to_row_major(elements, shape, row_major_strides(shape[::-1])[::-1], item_size)
        return elements

    return Entry("", name, shape, [read])


def unpack_array(call: StandIn) -> Any:
    """An Entry, or the contents of an array of objects. None if it is no array."""
    if call.name == "numpy._core.multiarray._reconstruct" and len(call.state) == 5:
        return _array(*call.state[1:])
    if call.name == "numpy._core.multiarray.scalar" and isinstance(call.args[1], (bytes, str)):
        return _array((), call.args[0], False, call.args[1])
    if call.name == "numpy._core.numeric._frombuffer" and call.args[3] in ("C", "F"):
        data, dtype, shape, order = call.args[:4]
        return _array(shape, dtype, order == "F", data)
    return None
