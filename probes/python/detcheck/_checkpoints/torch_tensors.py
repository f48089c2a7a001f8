"""A pickled PyTorch tensor is a call of one of `torch._utils._rebuild_*`. This reads the call's arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from detcheck._checkpoints.entries import Entry, Unreadable
from detcheck._checkpoints.pickles import StandIn, global_name
from detcheck._checkpoints.strides import is_row_major, offset_of, to_row_major
from detcheck._checkpoints.torch_file import Storage, item_size_of

# The tensor itself, and the values beside it by their names.
Unpacked = tuple[Any, dict[str, Any]]


def dtype_name(dtype: Any) -> str:
    return global_name(dtype).removeprefix("torch.")


def storage_entry(storage: Storage) -> Entry:
    return Entry("", storage.dtype, [storage.region.size // item_size_of(storage.dtype)], [storage.region])


def _view(dtype: str, storage: Storage, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Entry:
    if len(shape) != len(strides) or min([offset, *shape, *strides]) < 0:
        raise Unreadable(f"it is damaged: no tensor has the shape {shape} and the strides {strides}")
    if math.prod(shape) == 0:
        return Entry("", dtype, shape, [])
    item_size = item_size_of(dtype)
    span = 1 + offset_of([size - 1 for size in shape], strides)
    region = storage.region.within(offset * item_size, span * item_size)
    if is_row_major(shape, strides):
        return Entry("", dtype, shape, [region])
    return Entry("", dtype, shape, [lambda: to_row_major(region.read(), shape, strides, item_size)])


def _quantised(storage: Storage, offset: int, shape: Any, strides: Any, quantiser: Any, *_: Any) -> Unpacked:
    """The integers, and what PyTorch's methods of these names would give."""
    names = ["qscheme", "q_scale", "q_zero_point"]
    if len(quantiser) > len(names):
        names = ["qscheme", "q_per_channel_scales", "q_per_channel_zero_points", "q_per_channel_axis"]
    beside = dict(zip(names, quantiser))
    if storage.dtype in ("quint4x2", "quint2x4"):  # Several elements share a byte.
        return storage, beside | {"size": shape, "stride": strides, "storage_offset": offset}
    return _view(storage.dtype.removeprefix("q"), storage, offset, shape, strides), beside


def _sparse(layout: Any, data: Any) -> Unpacked:
    is_coordinates = layout.args == ("torch.sparse_coo",)
    names = ["indices"] if is_coordinates else ["compressed_indices", "plain_indices"]
    return layout, dict(zip([*names, "values", "size"], data))


def _attributes(state: Any) -> dict[str, Any]:
    """Of a subclass, or those that a program has set on a tensor."""
    return (state or {}) if isinstance(state, (dict, type(None))) else {"__state__": state}


def unpack_tensor(call: StandIn) -> Unpacked | None:
    """None if it is no tensor, or of a kind whose arguments are compared like any other object's."""
    module, _, function = call.name.rpartition(".")
    if module not in ("torch._utils", "torch._tensor"):
        return None
    args = call.args
    # The last argument of these two, if it is there, holds the flags `conj` and `neg` of a lazy view.
    if function in ("_rebuild_tensor", "_rebuild_tensor_v2"):
        return _view(args[0].dtype, *args[:4]), dict(*args[6:])
    if function == "_rebuild_tensor_v3":
        return _view(dtype_name(args[6]), *args[:4]), dict(*args[7:])
    if function == "_rebuild_qtensor":
        return _quantised(*args)
    if function == "_rebuild_sparse_tensor":
        return _sparse(*args)
    if function in ("_rebuild_parameter", "_rebuild_device_tensor_from_cpu_tensor"):
        return args[0], {}
    if function == "_rebuild_parameter_with_state":
        return args[0], _attributes(args[3])
    if function == "_rebuild_from_type_v2":
        rebuild, _subclass, arguments, state = args
        return rebuild(*arguments), _attributes(state)
    return None
