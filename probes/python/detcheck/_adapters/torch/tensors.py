"""Tensors as the dense memory that they are made of."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.internals import (
    identity_of_storage,
    is_zero_tensor,
    sparse_indices_of,
    sparse_values_of,
    tree_leaves,
)
from detcheck._protocol import uses
from detcheck._protocol.records import DType, Values
from detcheck._recorder.digest import pack_walk

DTYPES = {getattr(torch, code.name.lower()): code for code in DType}
_COMPLEX = {torch.complex32: DType.FLOAT16, torch.complex64: DType.FLOAT32, torch.complex128: DType.FLOAT64}
_QUANTISED = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.qint32: torch.int32}
PLAIN_TYPES = (Tensor, torch.nn.Parameter)
PLAIN_DISPATCH = Tensor.__torch_dispatch__  # Of a type that takes no ops itself.


def parts_of(tensor: Any) -> list[Tensor]:
    """The strided tensors that hold its content; the values come last."""
    if type(tensor) not in PLAIN_TYPES and hasattr(tensor, "__tensor_flatten__"):
        inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        return [part for held in inner if isinstance(held, Tensor) for part in parts_of(held)]
    if type(tensor) not in PLAIN_TYPES and _is_wrapper(tensor):
        slots = (name for kind in type(tensor).__mro__ for name in vars(kind).get("__slots__", ()))
        return all_parts_of([vars(tensor), [getattr(tensor, name, None) for name in slots]])
    if tensor.is_quantized:
        return [_integers_of(tensor)]
    layout = tensor.layout
    # Forward-mode autograd stands in for zeros with tensors that have no memory.
    if tensor.is_meta or is_zero_tensor(tensor):
        return []
    if layout is torch.strided:
        return [tensor.values()] if tensor.is_nested else [tensor]
    if layout is torch.sparse_coo:
        return [sparse_indices_of(tensor), sparse_values_of(tensor)]
    if layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    return [tensor.to_dense()]


def _is_wrapper(tensor: Tensor) -> bool:
    """Whether it is a subclass that has no memory of its own."""
    if type(tensor).__torch_dispatch__ is PLAIN_DISPATCH or tensor.layout is not torch.strided:
        return False
    try:
        return not tensor.untyped_storage().data_ptr()
    except RuntimeError:
        return True


def _integers_of(tensor: Tensor) -> Tensor:
    """A view of a quantised tensor's memory. Types of under 8 bits have no elements to view."""
    storage, dtype = tensor.untyped_storage(), _QUANTISED.get(tensor.dtype)
    if dtype is None:
        return bytes_of(storage, 0, storage.nbytes())
    blank = torch.empty(0, dtype=dtype, device=tensor.device)
    return blank.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def quantisation_of(tensor: Tensor) -> tuple[Any, ...]:
    if tensor.qscheme() is torch.per_tensor_affine:
        return tensor.q_scale(), tensor.q_zero_point()
    return tensor.q_per_channel_scales().tolist(), tensor.q_per_channel_zero_points().tolist()


def all_parts_of(values: Any) -> list[Tensor]:
    """Of the tensors in nested lists, tuples and dicts."""
    return [part for leaf in tree_leaves(values) if isinstance(leaf, Tensor) for part in parts_of(leaf)]


def is_plain_strided(tensor: Tensor) -> bool:
    return type(tensor) in PLAIN_TYPES and tensor.layout is torch.strided


def is_freed(tensor: Tensor) -> bool:
    """Sharding and offloading free the storages of tensors that live on."""
    try:
        return tensor.untyped_storage().nbytes() == 0 and tensor.numel() > 0
    except RuntimeError:  # Sparse and batched tensors have no storage.
        return False


def is_broadcast(tensor: Tensor) -> bool:
    """Whether it repeats its elements along an axis."""
    return any(stride == 0 and size > 1 for size, stride in zip(tensor.shape, tensor.stride()))


def storage_of(tensor: Tensor) -> int:
    """The address of its storage."""
    return int(identity_of_storage(tensor.untyped_storage()))


def name_of_type(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Layout:
    """Where a view lies in its storage, packed once for events and for the digest."""

    __slots__ = (
        "dtype",
        "elements",
        "end",
        "is_float8",
        "offset",
        "packed",
        "shape",
        "start",
        "strides",
        "type_name",
        "walk",
        "whole",
    )

    def __init__(self, tensor: Tensor, storage_size: int) -> None:
        self.dtype = tensor.dtype
        self.shape = tuple(tensor.shape)
        self.strides = tensor.stride()
        self.offset = int(tensor.storage_offset())
        self.elements = math.prod(self.shape)
        width = tensor.element_size()
        reach = 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))
        self.start = self.offset * width
        self.end = self.start + (reach * width if self.elements else 0)
        self.whole = self.elements * width == self.end - self.start == storage_size

        code = DTYPES.get(self.dtype)
        strides = () if tensor.is_contiguous() else self.strides
        is_integer = not (self.dtype.is_floating_point or self.dtype.is_complex)
        self.type_name = name_of_type(self.dtype)
        other_type = uses.other_type_of(self.type_name, is_integer and code is None)
        self.is_float8 = _is_float8(self.dtype)
        self.packed = uses.pack_view(
            code, self.shape, strides, self.offset, whole=self.whole, other_type=other_type
        )
        # Another type is read as its two real parts, or as its bytes.
        pieces = 1 if code is not None else 2 if self.dtype in _COMPLEX else width
        code = _COMPLEX.get(self.dtype, DType.BOOL) if code is None else code
        walk = pack_walk(code, (*self.shape, pieces), (*(stride * pieces for stride in self.strides), 1))
        if not strides:
            walk = pack_walk(code, (self.elements * pieces,), (1,))
        self.walk = walk if self.elements and self.end <= storage_size else None

    def fits(self, storage: Any) -> bool:
        return bool(self.end <= storage.nbytes())

    def view_of(self, storage: Any) -> Tensor:
        """Check `fits` first: PyTorch grows a storage that is too small for a new view."""
        blank = torch.empty(0, dtype=self.dtype, device=storage.device)
        return blank.set_(storage, self.offset, self.shape, self.strides)


_layouts: dict[tuple[Any, ...], Layout] = {}


def layout_of(tensor: Tensor, storage: Any) -> Layout:
    key = (tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset(), storage.nbytes())
    layout = _layouts.get(key)
    if layout is None:
        if len(_layouts) >= 1 << 16:
            _layouts.clear()
        layout = _layouts[key] = Layout(tensor, key[-1])
    return layout


def bytes_of(storage: Any, start: int, end: int) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage, start, (end - start,), (1,))


def _is_float8(dtype: torch.dtype) -> bool:
    return str(dtype).startswith("torch.float8")


def _is_known(dtype: torch.dtype) -> bool:
    return dtype in DTYPES or _is_float8(dtype)


def sizes_in(tensor: Tensor) -> Tensor | None:
    if not _is_known(tensor.dtype):
        return None
    wide = tensor.detach() if tensor.dtype is torch.float64 else tensor.detach().float()
    return wide.abs().nan_to_num_(0, 0).flatten()


def values_of(tensor: Tensor) -> Values | None:
    if _is_float8(tensor.dtype):
        tensor = tensor.float()
    if tensor.dtype not in DTYPES:
        return None
    dense = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor)
    content = (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()).raw if dense.nbytes else b""
    return Values(DTYPES[tensor.dtype], tensor.shape, content)


def tensor_of(values: Values) -> Tensor:
    tensor = torch.empty(values.shape, dtype=list(DTYPES)[values.dtype], device="cpu")
    ctypes.memmove(tensor.data_ptr(), values.content, tensor.nbytes)
    return tensor


def sorts_in(tensor: Tensor) -> bytes:
    if not tensor.is_floating_point() or not _is_known(tensor.dtype):
        return b""
    values = tensor.detach().float() if _is_float8(tensor.dtype) else tensor.detach()
    # `isinf` would make a copy of the values.
    sorts = values.isnan().view(torch.uint8).mul_(2)
    for infinity in (math.inf, -math.inf):
        sorts += (values == infinity).view(torch.uint8)
    sorts = sorts.cpu().contiguous()
    return bytes((ctypes.c_char * sorts.nbytes).from_address(sorts.data_ptr())) if sorts.nbytes else b""


def element_of(tensor: Tensor, at: int) -> float | None:
    if not _is_known(tensor.dtype):
        return None
    element = tensor.detach()
    for axis in reversed(range(tensor.dim())):
        at, coordinate = divmod(at, tensor.shape[axis])
        element = element.select(axis, coordinate)
    return element.double().item()


def repaired(tensor: Tensor, replaced: bytes, stand_in: float) -> Tensor:
    mask = (
        torch.frombuffer(bytearray(replaced), dtype=torch.uint8).view(tensor.shape).to(tensor.device).bool()
    )
    return (tensor.float() if _is_float8(tensor.dtype) else tensor).detach().masked_fill(mask, stand_in)


def have_same_values(first: Tensor, second: Tensor) -> bool:
    """Two NaNs count as the same."""
    return bool(((first == second) | (first.isnan() & second.isnan())).all())


def holds_one_finite_value(tensor: Tensor) -> bool:
    """Or none, as a mask does beside its Infs."""
    values = tensor if tensor.is_complex() else tensor.float()
    finite = values[values.isfinite()]
    return bool((finite == finite[:1]).all())
