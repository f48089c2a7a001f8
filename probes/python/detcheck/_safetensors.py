"""Writes and reads safetensors files, holding one tensor at a time."""

import json
import os
import struct
from collections.abc import Callable, Iterator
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


def read_header(path: str) -> tuple[dict[str, Any], int]:
    """The tensors' entries, and where their bytes begin."""
    with open(path, "rb") as file:
        (size,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(min(size, os.path.getsize(path))))
    return {name: entry for name, entry in dict(header).items() if name != "__metadata__"}, 8 + size


def read_safetensors(path: str) -> Iterator[tuple[str, str, bytes]]:
    """Each tensor's name, type and bytes."""
    header, start = read_header(path)
    with open(path, "rb") as file:
        for name, entry in header.items():
            begin, end = entry["data_offsets"]
            file.seek(start + begin)
            yield name, entry["dtype"], file.read(end - begin)
