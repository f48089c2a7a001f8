"""A TensorFlow checkpoint, read by TensorFlow."""

import glob
import importlib
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

from detcheck._checkpoints.entries import Entry, text_entry


def _entries(reader: Any) -> Iterator[Entry]:
    types = reader.get_variable_to_dtype_map()
    for key, shape in reader.get_variable_to_shape_map().items():
        name = key.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE")
        if types[key].name != "string":
            read = partial(lambda key: reader.get_tensor(key).tobytes(), key)
            yield Entry(name, types[key].name, shape, [read])
        elif key != "_CHECKPOINTABLE_OBJECT_GRAPH":
            value = reader.get_tensor(key)
            yield text_entry(name, value if isinstance(value, bytes) else repr(value.tolist()).encode())


def read_tensorflow(prefix: str) -> tuple[Iterator[Entry], set[str]]:
    """The tensors, and the names of the files that hold them."""
    reader = importlib.import_module("tensorflow").train.load_checkpoint(prefix)
    data_files = glob.glob(glob.escape(prefix) + ".data-?????-of-?????")
    return _entries(reader), {os.path.basename(file) for file in data_files}
