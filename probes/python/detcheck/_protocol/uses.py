"""A TensorUse as bytes, which an adapter joins from three parts: its storage, its view and its digest."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from detcheck._protocol.codec import packer
from detcheck._protocol.records import Digest, DType, TensorUse

STORAGE = struct.Struct("<Q")
DIGEST = struct.Struct("<Qqq")
NO_DIGEST = bytes(DIGEST.size)
_NO_NANS_OR_INFS = bytes(16)


def pack_view(
    dtype: DType | None,
    shape: Sequence[int],
    strides: Sequence[int] = (),
    offset: int = 0,
    *,
    whole: bool = True,
    is_integer: bool = False,
) -> bytes:
    use = TensorUse(0, dtype, is_integer and dtype is None, shape, offset, strides, whole, Digest(0, 0, 0))
    return packer(TensorUse)(use)[STORAGE.size : -DIGEST.size]


def is_finite(use: bytes) -> bool:
    """Of anything that ends in a digest."""
    return use.endswith(_NO_NANS_OR_INFS)


def has_only_infs(use: bytes) -> bool:
    _, nans, infs = DIGEST.unpack(use[-DIGEST.size :])
    return bool(infs and not nans)
