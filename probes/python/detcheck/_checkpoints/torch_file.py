"""The two layouts of a file from `torch.save`: a pickle, and the storages that its tensors are views of."""

from __future__ import annotations

import io
import os
import re
import struct
import zipfile
from typing import IO, Any, NamedTuple

from detcheck._checkpoints.entries import Region, Unreadable
from detcheck._checkpoints.pickles import global_name, unpickle

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_MORE_THAN_ONE = "it holds more data than one call of `torch.save` wrote"
# The others, such as BFloat16Storage, are named after their type.
_STORAGE_TYPES = {
    "double": "float64",
    "float": "float32",
    "half": "float16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "char": "int8",
    "byte": "uint8",
    "untyped": "uint8",
    "complexdouble": "complex128",
    "complexfloat": "complex64",
}


def item_size_of(dtype: str) -> int:
    """A type's name gives its bits, and none takes less than a byte."""
    bits = re.search(r"\d+", dtype)
    return max(1, int(bits[0]) // 8) if bits else 1


class Storage(NamedTuple):
    """A tuple, so that a pickle cannot point it at another file by setting its state."""

    dtype: str
    key: str
    regions: dict[str, Region]  # Of the whole file. The legacy layout gives them only after the pickle.

    @property
    def region(self) -> Region:
        return self.regions[self.key]


def _storage_of(persistent_id: Any, regions: dict[str, Region]) -> Storage:
    _, storage_class, key, _device, _size, *view = persistent_id
    if any(view):
        raise Unreadable("it holds views of storages, as PyTorch wrote before 0.4")
    kind = global_name(storage_class).rpartition(".")[2].removesuffix("Storage").lower()
    return Storage(_STORAGE_TYPES.get(kind, kind), key, regions)


def _load_zip(file: IO[bytes], whole: Region) -> Any:
    listed = zipfile.ZipFile(file).infolist()
    if all(member.header_offset > 0 for member in listed):
        raise Unreadable(_MORE_THAN_ONE)
    members = {}
    for member in listed:
        if member.compress_type != zipfile.ZIP_STORED:
            raise Unreadable("it is a zip archive, but not one that `torch.save` wrote")
        # The data follows a header of 30 bytes, which ends with the lengths of two more fields.
        file.seek(member.header_offset + 26)
        start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        members[member.filename.partition("/")[2]] = whole.within(start, member.file_size)
    if "data.pkl" not in members or "constants.pkl" in members:  # The second is TorchScript's.
        raise Unreadable("it is a zip archive, but not one that `torch.save` wrote")
    if "byteorder" in members and members["byteorder"].read() != b"little":
        raise Unreadable("it was saved on a big-endian machine")
    regions = {name.removeprefix("data/"): region for name, region in members.items()}
    return unpickle(io.BytesIO(members["data.pkl"].read()), lambda saved: _storage_of(saved, regions))


def _load_legacy(file: IO[bytes], whole: Region) -> Any:
    regions: dict[str, Region] = {}
    item_sizes = {}

    def load_storage(persistent_id: Any) -> Storage:
        storage = _storage_of(persistent_id, regions)
        item_sizes[storage.key] = item_size_of(storage.dtype)
        return storage

    _magic, _version, _system = (unpickle(file) for _ in range(3))
    saved = unpickle(file, load_storage)
    for key in unpickle(file):
        size = int.from_bytes(file.read(8), "little") * item_sizes[key]
        regions[key] = whole.within(file.tell(), size)
        file.seek(size, os.SEEK_CUR)
    if file.read(1):
        raise Unreadable(_MORE_THAN_ONE)
    return saved


def _load(file: IO[bytes], whole: Region) -> Any:
    start = file.read(32)
    file.seek(0)
    if start.startswith(b"PK"):
        return _load_zip(file, whole)
    if _LEGACY_MAGIC in start:
        return _load_legacy(file, whole)
    raise Unreadable("it is not a file that `torch.save` wrote")


def whole_file(path: str) -> Region:
    return Region(path, 0, os.path.getsize(path))


def load_file(path: str) -> Any:
    with open(path, "rb") as file:
        return _load(file, whole_file(path))


def load_region(region: Region) -> Any:
    return _load(io.BytesIO(region.read()), region)
