"""A TensorUse as bytes, which an adapter joins from three parts: its storage, its view and its digest."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from detcheck._protocol.codec import packer
from detcheck._protocol.pending import resolved
from detcheck._protocol.records import Digest, DType, OtherType, TensorUse, Use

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
    other_type: OtherType = OtherType.NONE,
) -> bytes:
    use = TensorUse(0, dtype, other_type, shape, offset, strides, whole, Digest(0, 0, 0))
    return packer(TensorUse)(use)[STORAGE.size : -DIGEST.size]


def other_type_of(name: str, is_integer: bool) -> OtherType:
    """Of a type that is no DType, by the name that the frameworks agree on."""
    return OtherType.INTEGER if is_integer else OtherType.__members__.get(name.upper(), OtherType.NONE)


def is_narrow(use: Use) -> bool:
    """Whether it is of float16 or of a float8 type, whose ranges are small."""
    has_dtype, code = use[STORAGE.size], use[STORAGE.size + 1]
    return code == DType.FLOAT16 if has_dtype else code > OtherType.INTEGER


def with_counts(digest: bytes, nans: int, infs: int) -> bytes:
    return DIGEST.pack(DIGEST.unpack(digest)[0], nans, infs)


def has_nans(use: bytes) -> bool:
    return bool(DIGEST.unpack(resolved(use[-DIGEST.size :]))[1])


def is_finite(use: bytes) -> bool:
    """Of anything that ends in a digest. Like the other questions, it waits for one that is pending."""
    return use.endswith(_NO_NANS_OR_INFS) or resolved(use).endswith(_NO_NANS_OR_INFS)


def is_known_finite(use: bytes) -> bool:
    return use.endswith(_NO_NANS_OR_INFS)


def has_only_infs(use: bytes) -> bool:
    _, nans, infs = DIGEST.unpack(resolved(use[-DIGEST.size :]))
    return bool(infs and not nans)
