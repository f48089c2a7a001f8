"""Moves elements between layouts. Offsets and strides count elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any


def row_major_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def is_row_major(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return all(size == 1 or a == b for size, a, b in zip(shape, strides, row_major_strides(shape)))


def offset_of(index: Sequence[int], strides: Sequence[int]) -> int:
    return sum(at * stride for at, stride in zip(index, strides))


def copy_strided(
    target: memoryview,
    target_strides: Sequence[int],
    source: bytes | bytearray,
    source_strides: Sequence[int],
    shape: Sequence[int],
    item_size: int,
) -> None:
    # An element is one more axis, of the widest words that make it up.
    word = math.gcd(item_size, 8)
    words = item_size // word
    code: Any = {1: "B", 2: "H", 4: "I", 8: "Q"}[word]
    into, out_of = target.cast(code), memoryview(source).cast(code)
    sizes = [*shape, words]
    into_steps, out_steps = (
        [stride * words for stride in strides] + [1] for strides in (target_strides, source_strides)
    )
    # Slices copy the longest axis, and Python loops over the others. A slice cannot have a step of 0.
    axis = max((axis for axis, step in enumerate(out_steps) if step > 0), key=sizes.__getitem__)
    count, sizes[axis] = sizes[axis], 1
    for index in itertools.product(*map(range, sizes)):
        line = out_of[offset_of(index, out_steps) :: out_steps[axis]][:count]
        into[offset_of(index, into_steps) :: into_steps[axis]][:count] = line


def to_row_major(
    source: bytes | bytearray, shape: Sequence[int], strides: Sequence[int], item_size: int
) -> bytearray:
    target = bytearray(math.prod(shape) * item_size)
    copy_strided(memoryview(target), row_major_strides(shape), source, strides, shape, item_size)
    return target
