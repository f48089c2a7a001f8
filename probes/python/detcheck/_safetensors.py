"""Writes a safetensors file, holding one tensor at a time."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

# A type that is not here keeps its name, and is compared as bytes.
_TYPES = {"bool": "BOOL", "bfloat16": "BF16"} | {
    f"{kind}{bits}": f"{kind[0].upper()}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
}


class Entry(NamedTuple):
    name: str
    dtype: str
    shape: list[int]
    size: int  # In bytes.
    read: Callable[[], Any]  # Gives a buffer.


def write_safetensors(entries: list[Entry], target: str) -> None:
    header: dict[str, object] = {}
    offset = 0
    for entry in entries:
        dtype = _TYPES.get(entry.dtype, entry.dtype)
        header[entry.name] = {
            "dtype": dtype,
            "shape": entry.shape,
            "data_offsets": [offset, offset + entry.size],
        }
        offset += entry.size
    text = json.dumps(header).encode()
    with open(target, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for entry in entries:
            if entry.size > 0:
                file.write(entry.read())
