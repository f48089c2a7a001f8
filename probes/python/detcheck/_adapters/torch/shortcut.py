"""The native library's way through `Memory` and `Observer`, for ordinary ops on dense tensors."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.internals import GETTER_PREFIX, IMPLEMENTATION, NATIVE_LIBRARY
from detcheck._adapters.torch.operators import Operator, Role
from detcheck._adapters.torch.tensors import PLAIN_TYPES, Layout, layout_of
from detcheck._protocol import uses
from detcheck._protocol.codec import SIZE
from detcheck._protocol.records import Use
from detcheck._recorder.digest import bind_native
from detcheck._recorder.recorder import Recorder

WORTH_THREADS = 1 << 16  # Elements, for a digest.
_CONSTANT_TYPES = (torch.dtype, torch.layout, torch.memory_format)

# An event's arguments, its reads, and the tensors that it changes.
Row = tuple[bytes, list[Use], list[Tensor]]


class _Description(NamedTuple):
    layout: Layout
    nbytes: int
    is_cpu: bool
    is_dense: bool
    is_narrow: bool
    is_number: bool
    is_light: bool  # Its digest takes one thread of the host, and nothing more.


class Shortcut:
    """`native/shortcut.cpp` reads its attributes, and adds the functions. Each gives None to give up."""

    before: Callable[[Operator, Any, dict[str, Any], int], list[Row] | None]
    after: Callable[[Operator, list[Row], Any, bytes, bytes, Any], bytes | list[Tensor] | None]
    copy_targets: Callable[[list[Row]], list[list[bytes | Tensor]] | None]
    has_met: Callable[[Any], bool | None]
    look_at: Callable[[Sequence[Tensor], bool, bool], list[Use | None]]

    tensor_types = PLAIN_TYPES
    roles = (Role.READ, Role.UPDATE, Role.OVERWRITE)
    device_type = torch.device
    implementation = IMPLEMENTATION

    def __init__(self, library: str, recorder: Recorder, memory: object) -> None:
        # The garbage collector cannot see a cycle that runs through the library.
        self.recorder, self.memory = weakref.proxy(recorder), weakref.proxy(memory)
        self.replays, self.inspects = recorder.settings.replay, recorder.settings.inspect
        self.constants = [
            None,
            True,
            False,
            *(one for one in vars(torch).values() if type(one) in _CONSTANT_TYPES),
        ]
        bind_native(library, "shortcut", self)

    @staticmethod
    def address_of_getter(name: str) -> int | None:
        return ctypes.cast(ctypes.CDLL(NATIVE_LIBRARY)[GETTER_PREFIX + name], ctypes.c_void_p).value

    @staticmethod
    def describe(tensor: Tensor) -> _Description | None:
        if tensor.is_quantized or tensor.is_meta or tensor.layout is not torch.strided:
            return None
        layout = layout_of(tensor, tensor.untyped_storage())
        if layout.walk is None:  # It is empty, or its storage has been freed.
            return None
        return _Description(
            layout,
            tensor.nbytes,
            tensor.is_cpu,
            is_dense=layout.whole or tensor.is_contiguous(),
            is_narrow=uses.is_narrow(uses.STORAGE.pack(0) + layout.packed),
            is_number=layout.elements == 1 and tensor.is_floating_point(),
            is_light=tensor.is_cpu and layout.elements < WORTH_THREADS and not layout.is_float8,
        )

    @staticmethod
    def hash_arguments(operator: Operator, args: Any, kwargs: dict[str, Any], position: int) -> bytes | None:
        """None if one of them is NaN or Inf."""
        call = (
            Call.at_position(operator, args, kwargs, position)
            if operator.is_per_tensor
            else Call(operator, args, kwargs)
        )
        is_finite = not (call.has_infinite_argument() or call.has_nan_argument())
        return SIZE.pack(call.hash_arguments()) if is_finite else None
