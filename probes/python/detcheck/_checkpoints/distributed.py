"""A folder from `torch.distributed.checkpoint`.

Its pickled `.metadata` says where each chunk of a tensor is, and each chunk was written by `torch.save`.
"""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from detcheck._checkpoints.entries import Entry, Part, Region, Unreadable
from detcheck._checkpoints.objects import entries_of
from detcheck._checkpoints.pickles import unpickle
from detcheck._checkpoints.strides import copy_strided, offset_of, row_major_strides
from detcheck._checkpoints.torch_file import item_size_of, load_region, whole_file

# By the index of each one's first element in the whole tensor.
Chunks = dict[tuple[int, ...], Entry]


def _assemble(shape: Sequence[int], chunks: Chunks, item_size: int) -> bytearray:
    whole = bytearray(math.prod(shape) * item_size)
    strides = row_major_strides(shape)
    for start, chunk in chunks.items():
        target = memoryview(whole)[offset_of(start, strides) * item_size :]
        elements = b"".join(part.read() if isinstance(part, Region) else part() for part in chunk.parts)
        copy_strided(target, strides, elements, row_major_strides(chunk.shape), chunk.shape, item_size)
    return whole


def _join(name: str, shape: Sequence[int], regions: dict[tuple[int, ...], Region]) -> Entry:
    chunks: Chunks = {}
    for start, region in sorted(regions.items()):
        [chunks[start]] = entries_of(name, load_region(region))
    [dtype] = {chunk.dtype for chunk in chunks.values()}
    chunks = {start: chunk for start, chunk in chunks.items() if math.prod(chunk.shape) > 0}
    if sum(math.prod(chunk.shape) for chunk in chunks.values()) != math.prod(shape):
        raise Unreadable(f"the chunks of `{name}` do not make up its shape, {list(shape)}")
    parts: list[Part] = [partial(_assemble, shape, chunks, item_size_of(dtype))]
    if all(chunk.shape[1:] == shape[1:] for chunk in chunks.values()):  # Whole rows need no copy.
        parts = [part for chunk in chunks.values() for part in chunk.parts]
    return Entry(name, dtype, shape, parts)


def _entries(folder: str, metadata: dict[str, Any]) -> Iterator[Entry]:
    regions: dict[str, dict[tuple[int, ...], Region]] = defaultdict(dict)
    for index, stored in metadata["storage_data"].items():
        if stored.state.get("transform_descriptors"):
            raise Unreadable("it was saved with an extension, such as compression")
        file = whole_file(os.path.join(folder, stored.state["relative_path"]))
        start = index.state.get("offset") or ()
        regions[index.state["fqn"]][start] = file.within(stored.state["offset"], stored.state["length"])
    for name, described in metadata["state_dict_metadata"].items():
        if described.name.endswith(".BytesStorageMetadata"):
            yield from entries_of(name, load_region(regions[name][()]))
        elif [chunk.state["sizes"] for chunk in described.state["chunks"]] == [described.state["size"]]:
            [region] = regions[name].values()
            yield from entries_of(name, load_region(region))
        else:
            yield _join(name, described.state["size"], regions[name])


def read_distributed(path: str) -> tuple[Iterator[Entry], set[str]]:
    """The tensors, and the names of the files that hold them. `path` is that of `.metadata`."""
    with open(path, "rb") as file:
        metadata = unpickle(file).state
    data_files = {stored.state["relative_path"] for stored in metadata["storage_data"].values()}
    return _entries(os.path.dirname(path), metadata), data_files
