"""Digests of tensors, and their bytes on the wire."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from detcheck._adapters.tensorflow.internals import (
    RESOURCE,
    VARIANT,
    Tensor,
    dtypes,
    make_tensor,
    tf,
    type_of,
    view_as_array,
)
from detcheck._protocol import uses
from detcheck._protocol.records import DType, Values
from detcheck._recorder.digest import Digester, hash_bytes, pack_walk

_CODES = {getattr(tf, code.name.lower()).as_datatype_enum: code for code in DType}
_COMPLEX = {tf.complex64.as_datatype_enum: DType.FLOAT32, tf.complex128.as_datatype_enum: DType.FLOAT64}
_FLOAT8 = {
    kind.as_datatype_enum
    for name, kind in vars(dtypes).items()
    if name.startswith("float8") and not name.endswith("_ref")
}
_STRING = tf.string.as_datatype_enum
_SHAPELESS = uses.pack_view(None, ())

# A use without its storage: the view and the digest.
Content = bytes
NO_CONTENT = _SHAPELESS + uses.NO_DIGEST


def array_of(tensor: Tensor) -> Any:
    """On the CPU it shares the tensor's memory."""
    return np.asarray(view_as_array(tensor))


def content_of(tensor: Tensor, digester: Digester) -> Content:
    dtype = type_of(tensor)
    if dtype in (RESOURCE, VARIANT):
        return NO_CONTENT
    values = view_as_array(tensor)
    if dtype == _STRING:
        texts = [values] if isinstance(values, bytes) else values.tolist()
        return _SHAPELESS + uses.DIGEST.pack(hash_bytes(repr(texts).encode()), 0, 0)
    array = np.asarray(values)
    view, walk = _layout_of(dtype, array.shape, array.itemsize)
    digest = digester.digest(array.ctypes.data, walk) if array.size else uses.NO_DIGEST
    if dtype in _FLOAT8:
        wide = array.astype(np.float32)
        digest = uses.with_counts(digest, int(np.isnan(wide).sum()), int(np.isinf(wide).sum()))
    return view + digest


def sizes_in(tensor: Tensor) -> Any:
    if not _is_known(tensor):
        return None
    return np.nan_to_num(np.abs(array_of(tensor).astype(np.float64).ravel()), posinf=0)


def holds_one_finite_value(tensor: Tensor) -> bool:
    """Or none, as a mask does beside its Infs."""
    values = array_of(tensor)
    finite = values[np.isfinite(values)]
    return bool((finite == finite[:1]).all())


def content_made_from(contents: list[Content], arguments: int) -> Content:
    """For a container such as a TensorList, which cannot be read. It is taken to hold what went into it."""
    digests = [uses.DIGEST.unpack(content[-uses.DIGEST.size :]) for content in contents]
    fingerprint = hash_bytes(b"".join(contents)) ^ arguments
    has_nans, has_infs = (any(digest[at] for digest in digests) for at in (1, 2))
    return _SHAPELESS + uses.DIGEST.pack(fingerprint, has_nans, has_infs)


@lru_cache(maxsize=1 << 14)
def _layout_of(dtype: int, shape: tuple[int, ...], width: int) -> tuple[bytes, bytes]:
    """A type that detcheck lacks is read as its two real parts, or as its bytes."""
    code = _CODES.get(dtype)
    kind = tf.as_dtype(dtype)
    other_type = uses.other_type_of(kind.name, code is None and (kind.is_integer or kind.is_quantized))
    view = uses.pack_view(code, shape, other_type=other_type)
    pieces = 1 if code is not None else 2 if dtype in _COMPLEX else width
    walked = _COMPLEX.get(dtype, DType.BOOL) if code is None else code
    return view, pack_walk(walked, (prod(shape) * pieces,), (1,))


def values_of(tensor: Tensor) -> Values | None:
    if type_of(tensor) in _FLOAT8:
        return Values(DType.FLOAT32, (wide := array_of(tensor).astype(np.float32)).shape, wide.tobytes())
    code = _CODES.get(type_of(tensor))
    return None if code is None else Values(code, (array := array_of(tensor)).shape, array.tobytes())


def tensor_of(values: Values) -> Tensor:
    dtype = tf.as_dtype(list(_CODES)[values.dtype])
    array = np.frombuffer(values.content, dtype.as_numpy_dtype)
    return make_tensor(array.reshape(values.shape).copy(), dtype.as_datatype_enum)


def _is_known(tensor: Tensor) -> bool:
    return type_of(tensor) in _CODES or type_of(tensor) in _FLOAT8


def sorts_in(tensor: Tensor) -> bytes:
    if not _is_known(tensor) or not (tensor.dtype.is_floating or type_of(tensor) in _FLOAT8):
        return b""
    array = array_of(tensor)
    return bytes((2 * np.isnan(array).astype(np.uint8) + np.isinf(array)).astype(np.uint8).tobytes())


def element_of(tensor: Tensor, at: int) -> float | None:
    return float(array_of(tensor).flat[at]) if _is_known(tensor) else None


def repaired(tensor: Tensor, replaced: bytes, stand_in: float) -> Tensor:
    array = array_of(tensor).copy()
    array[np.frombuffer(replaced, np.uint8).reshape(array.shape) != 0] = stand_in
    return make_tensor(array, type_of(tensor))
