"""The reference's values on disk: a file of bytes for each rank, and an index with a line for each value."""

from __future__ import annotations

import ctypes
import glob
import json
import os
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.tensors import name_of_type


class Entry(NamedTuple):
    rank: int
    step: int
    module: str  # Or the name of a parameter. A draw has its op's.
    call: int  # Of that module, within the step.
    slot: str
    kind: str = ""  # The module's class.
    ops: Sequence[Sequence[str]] = ()  # The signature and the line of each in the stretch that made it.
    epsilon: float = 0
    narrow_terms: int = 0
    size: float = 0
    time: int = 0
    shape: Sequence[int] = ()
    dtype: str = ""
    offset: int = 0

    @property
    def key(self) -> str:
        return f"{self.rank}/{self.step}/{self.module}/{self.call}/{self.slot}"

    def other(self, slot: str) -> str:
        return self._replace(slot=slot).key


class Writer:
    def __init__(self, folder: str, rank: int, most_bytes: int) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        self._values = os.open(os.path.join(folder, f"{rank}.values"), flags, 0o600)
        self._index = os.open(os.path.join(folder, f"{rank}.index"), flags, 0o600)
        self._most_bytes = most_bytes
        self._end = self._time = 0
        self._offsets: dict[object, int] = {}
        self.is_full = False

    def write(self, entry: Entry, tensor: Tensor, identity: object) -> None:
        """Values with one `identity` are stored once."""
        if identity not in self._offsets:
            self.is_full = self.is_full or self._end + tensor.nbytes > self._most_bytes
            if self.is_full:
                return
            dense = tensor.detach().resolve_neg().cpu().contiguous()
            _write_all(self._values, (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))
            self._offsets[identity], self._end = self._end, self._end + dense.nbytes
        self._time += 1
        dtype = name_of_type(tensor.dtype)
        entry = entry._replace(
            time=self._time, shape=tensor.shape, dtype=dtype, offset=self._offsets[identity]
        )
        _write_all(self._index, json.dumps(entry).encode() + b"\n")


def _write_all(file: int, content: ctypes.Array[ctypes.c_char] | bytes) -> None:
    rest = memoryview(content)
    while rest:
        rest = rest[os.write(file, rest) :]


class Reader:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.entries: dict[str, Entry] = {}
        for path in sorted(glob.glob(os.path.join(glob.escape(folder), "*.index"))):
            with open(path) as lines:
                self.entries |= {(one := Entry(*json.loads(line))).key: one for line in lines}
        self.ranks = sorted({one.rank for one in self.entries.values()})

    def load(self, entry: Entry, device: torch.device) -> Tensor:
        tensor = torch.empty(entry.shape, dtype=getattr(torch, entry.dtype), device="cpu")
        with open(os.path.join(self._folder, f"{entry.rank}.values"), "rb") as file:
            file.seek(entry.offset)
            file.readinto((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))
        return tensor.to(device)
