"""Decides the shape of each input, and where its values come from."""

from __future__ import annotations

import os
import re
import struct
import zipfile
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import onnx

from detcheck._import.graph import CannotImport, Node, Value, type_name, value_of_type
from detcheck._import.options import Options
from detcheck._import.support import WIDENED
from detcheck._safetensors import read_header

_BATCH = 4
_OTHER_SIZE = 32
_MASKING = -1e3
_FILE_AND_KEY = re.compile(r"(.*?\.(npy|npz|safetensors|csv|tsv))(?::(.+))?", re.IGNORECASE | re.DOTALL)
# Ops that pass whole numbers on, and the inputs that they take them from.
_PASSING = dict.fromkeys(("Cast", "Expand", "Flatten", "Pad", "Reshape", "Slice", "Split"), (0,)) | {
    "Squeeze": (0,),
    "Transpose": (0,),
    "Unsqueeze": (0,),
    "Where": (1, 2),
}


class DataFile(NamedTuple):
    path: str
    keys: dict[str, Any]
    shape: list[int | None]


def _stored_shapes(path: str, kind: str) -> dict[str, list[int | None]]:
    if kind == "npy":
        return {"": list(np.load(path, mmap_mode="r").shape)}
    if kind == "npz":
        with np.load(path) as arrays:
            return {key: list(arrays[key].shape) for key in arrays}
    return {key: entry["shape"] for key, entry in read_header(path)[0].items()}


def _data_file(text: str, rank: int | None) -> DataFile:
    parts = _FILE_AND_KEY.fullmatch(text)
    if parts is None:
        raise CannotImport(f"{text}: a data file ends in .npy, .npz, .safetensors, .csv or .tsv")
    path, kind, key = parts[1], parts[2].lower(), parts[3] or ""
    first = path.replace("{step}", "0")
    if not os.path.isfile(first):
        raise CannotImport(f"{first}: no such file")
    if kind in ("csv", "tsv"):
        if not key:
            raise CannotImport(f"{path}: name its columns, as in {path}:width,height")
        columns = key.split(",")
        if rank == len(columns) == 1:
            return DataFile(path, {"column": key}, [None])
        return DataFile(path, {"columns": columns}, [None, len(columns)])
    try:
        shapes = _stored_shapes(first, kind)
    except (ValueError, EOFError, KeyError, TypeError, struct.error, zipfile.BadZipFile) as error:
        raise CannotImport(f"{first}: it is no valid .{kind} file ({error})") from None
    if not key and len(shapes) == 1:
        return DataFile(path, {}, *shapes.values())
    if key.replace("{step}", "0") not in shapes:
        raise CannotImport(f"{path}: name one of its tensors after a colon: {', '.join(shapes)}")
    return DataFile(path, {"key": key}, shapes[key.replace("{step}", "0")])


def _bound_of(index: Value, node: Node) -> int | None:
    """How many things a node chooses among with this value."""
    if node.optional(1) is not index or node[0].shape is None:
        return None
    if node.op in ("Gather", "GatherElements", "ScatterElements"):
        return node[0].shape[int(node.get("axis", 0))]
    return node[0].shape[1] if node.op in ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss") else None


def _hides(mask: Value, node: Node) -> bool:
    """Whether a node shuts attention out where this is true."""
    fill = node[1].constant if node.op == "Where" and node[0] is mask else None
    return fill is not None and fill.size > 0 and bool(fill.max() < _MASKING)


def _made_up(start: Value, readers: dict[Value, list[Node]]) -> dict[str, Any]:
    uses, waiting, seen = [], [start], {start}
    while waiting:
        value = waiting.pop()
        for node in readers[value]:
            uses.append((value, node))
            if node.op == "Concat" or any(node.optional(at) is value for at in _PASSING.get(node.op, ())):
                waiting += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)
    if bound := min(filter(None, (_bound_of(*use) for use in uses)), default=None):
        return {"integers": [0, bound]}
    if start.is_float:
        return {"normal": [0, 1]}
    # Ones serve as a length, a count, a divisor, and a mask of what counts.
    return {"fill": 0 if any(_hides(*use) for use in uses) else 1}


class Feeds:
    def __init__(self, described: list[onnx.ValueInfoProto], options: Options) -> None:
        self._options = options
        self._sizes = dict(options.dims)
        self.files: dict[Value, DataFile] = {}
        self.values: dict[str, Value] = {}
        self.of_graph: dict[str, Value] = {}  # By the names that ONNX's nodes read.
        axes = {info.name: self._declare(info) for info in described}
        free = {axis for names in axes.values() for axis in names if isinstance(axis, str)}
        if unknown := set(options.dims) - free:
            raise CannotImport(
                f"no axis is named `{min(unknown)}`; the free ones: {', '.join(sorted(free)) or 'none'}"
            )
        firsts = {names[0] for names in axes.values() if names}
        if options.batch is not None and options.batch not in firsts and not firsts & free:
            raise CannotImport(
                "its batch size is fixed; export it with a free first axis, or leave out --batch"
            )
        for axis in free & firsts:
            self._sizes.setdefault(axis, options.batch or _BATCH)
        for name, value in self.of_graph.items():
            value.shape = tuple(
                a if isinstance(a, int) else self._sizes.get(a, _OTHER_SIZE) for a in axes[name]
            )

    def _declare(self, info: onnx.ValueInfoProto) -> list[int | str]:
        """Gives each axis's size, or its name where it is free."""
        value = value_of_type(info.type)
        value.name = self._options.names.get(info.name, info.name)
        self.of_graph[info.name] = value
        if not value.dtype:
            raise CannotImport(f"input `{info.name}` is no tensor")
        file = self.attach(value)
        if value.shape is None and file is None:
            raise CannotImport(f"input `{info.name}` has no shape; give it a file with --data")
        shape = value.shape if value.shape is not None else [None] * len(file.shape if file else ())
        names = [dim.dim_param for dim in info.type.tensor_type.shape.dim] or [""] * len(shape)
        axes = [
            size if size is not None else names[at] or f"{info.name}:{at}" for at, size in enumerate(shape)
        ]
        for axis, size in list(zip(axes, file.shape if file else ()))[1:]:
            if isinstance(axis, str) and size is not None:
                self._sizes.setdefault(axis, size)
        return axes

    def attach(self, value: Value) -> DataFile | None:
        """Makes it an input, which reads the file that the user named for it, if any."""
        self.values[value.name] = value
        if value.name in self._options.files:
            rank = None if value.shape is None else len(value.shape)
            self.files[value] = _data_file(self._options.files[value.name], rank)
        return self.files.get(value)

    def declarations(self, nodes: list[Node], folder: str) -> dict[Value, dict[str, Any]]:
        """Each input as a model file in this folder declares it. It is empty for one with an array."""
        if unknown := set(self._options.files) - set(self.values):
            raise CannotImport(f"it has no input `{min(unknown)}`; its inputs: {', '.join(self.values)}")
        readers = defaultdict(list)
        for node in nodes:
            for value in node.given:
                readers[value].append(node)
        declared: dict[Value, dict[str, Any]] = {}
        for value in self.values.values():
            dtype = type_name(value.dtype)
            if value.name in self._options.arrays:
                array = self._options.arrays[value.name]
                if list(array.shape) != value.sizes:
                    raise CannotImport(
                        f"`{value.name}` must have shape {value.sizes}, not {list(array.shape)}"
                    )
                if array.dtype.kind == "f" and not value.is_float:
                    raise CannotImport(f"`{value.name}` must hold whole numbers, not {array.dtype}")
                value.initial = array.astype(onnx.helper.tensor_dtype_to_np_dtype(value.dtype))
                declared[value] = {}
            elif value in self.files:
                declared[value] = self._read(value, folder) | {"dtype": WIDENED.get(dtype, dtype)}
            else:
                source = _made_up(value, readers)
                declared[value] = {**source, "shape": value.sizes, "dtype": WIDENED.get(dtype, dtype)}
        rows = {file.path: file.shape[0] for value, file in self.files.items() if "batch" in declared[value]}
        if len(set(rows.values()) - {None}) > 1:
            counts = ", ".join(f"{count} in {path}" for path, count in rows.items() if count is not None)
            raise CannotImport(f"the data files differ in their rows: {counts}")
        return declared

    def _read(self, value: Value, folder: str) -> dict[str, Any]:
        path, keys, stored = self.files[value]
        wanted = value.sizes or []
        if len(stored) != len(wanted) or stored[1:] != wanted[1:]:
            shown = ", ".join("rows" if size is None else str(size) for size in stored)
            raise CannotImport(f"{path} holds [{shown}], but input `{value.name}` takes {wanted}")
        batch = {} if stored == wanted else {"batch": wanted[0]}
        within = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        return {"file": os.path.relpath(within, os.path.realpath(folder)), **keys, **batch}
