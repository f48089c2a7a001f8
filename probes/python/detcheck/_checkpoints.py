"""Copies the tensors of a PyTorch or TensorFlow checkpoint into a safetensors file, one at a time."""

from __future__ import annotations

import importlib
import math
import os
import pickle
import sys
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from detcheck._safetensors import Entry, write_safetensors


def _of_text(name: str, text: bytes) -> Entry:
    return Entry(name, "text", [], len(text), lambda: text)


def _torch_entries(name: str, value: Any) -> Iterator[Entry]:
    import torch

    if isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _torch_entries(f"{name}.{key}" if name else str(key), item)
    elif isinstance(value, torch.Tensor):
        tensor = value.detach().int_repr() if value.is_quantized else value.detach().to_dense()
        dtype = str(tensor.dtype).removeprefix("torch.")
        size = tensor.numel() * tensor.element_size()
        yield Entry(
            name,
            dtype,
            list(tensor.shape),
            size,
            lambda: tensor.contiguous().view(-1).view(torch.uint8).numpy(),
        )
    elif isinstance(value, float):
        yield from _torch_entries(name, torch.tensor(value, dtype=torch.float64))
    elif isinstance(value, int) and abs(value) < 2**63:
        yield from _torch_entries(name, torch.tensor(value))
    else:
        yield _of_text(name, repr(sorted(value, key=repr) if isinstance(value, set) else value).encode())


def _read_torch(path: str) -> Iterator[Entry]:
    import torch

    try:
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        sys.exit("it is no checkpoint, or holds objects that `weights_only=True` refuses; save a state_dict")
    return _torch_entries("", saved)


def _read_tensorflow(prefix: str) -> Iterator[Entry]:
    reader = importlib.import_module("tensorflow").train.load_checkpoint(prefix)
    types = reader.get_variable_to_dtype_map()
    for key, shape in reader.get_variable_to_shape_map().items():
        name = key.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE")
        if types[key].name != "string":
            read = partial(lambda key: reader.get_tensor(key).tobytes(), key)
            yield Entry(name, types[key].name, shape, math.prod(shape) * types[key].size, read)
        elif key != "_CHECKPOINTABLE_OBJECT_GRAPH":
            value = reader.get_tensor(key)
            yield _of_text(name, value if isinstance(value, bytes) else repr(value.tolist()).encode())


def convert(source: str, target: str) -> None:
    prefix = source.removesuffix(".index")
    is_tensorflow = os.path.isdir(source) or os.path.exists(prefix + ".index")
    entries = list(_read_tensorflow(prefix) if is_tensorflow else _read_torch(source))
    for name, count in Counter(entry.name for entry in entries).items():
        if count > 1:
            sys.exit(f"more than one tensor is named `{name}`")
    write_safetensors(entries, target)


if __name__ == "__main__":
    convert(*sys.argv[1:])
