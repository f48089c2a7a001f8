"""The bytes that pass between a probed process and detcheck; see probes/live/protocol.h."""

from __future__ import annotations

import struct
from collections.abc import Collection, Sequence
from enum import IntEnum
from typing import Any

Message = IntEnum(
    "Message",
    "SITE EVENT PAUSED_EVENT VARIATION IDENTITY OUTCOME STEPLESS STOPPED FINISHED REPLY",
    start=0,
)
Request = IntEnum("Request", "RESUME OPERAND RESULT REPLAY REPRODUCE EXIT", start=0)
ReplayMode = IntEnum("ReplayMode", "SAME OTHER_SIDE FLOAT64", start=0)
Level = IntEnum("Level", "NONE GRADIENTS OPS", start=0)
Kind = IntEnum("Kind", "OP PROBE STEP_END RELEASE INVALID UNSEEN", start=0)
Phase = IntEnum("Phase", "INIT INPUT FORWARD BACKWARD REDUCE UPDATE", start=0)
Origin = IntEnum("Origin", "COMPUTED CONSTANT DATA DRAW ALLOCATION RECEIVED", start=0)
Part = IntEnum("Part", "LOSS RESULT GRADIENT PARAMETER STATE", start=0)
Evidence = IntEnum("Evidence", "OBSERVED PROVOKED", start=0)
DType = IntEnum("DType", "FLOAT32 FLOAT64 FLOAT16 BFLOAT16 INT32 INT64 BOOL", start=0)
NO_DTYPE = 255
OTHER_INTEGER = 254

# An event's flags.
NONFINITE_ARGUMENT, VARIES_ELSEWHERE, OTHER_SIDE_DIFFERS, REPLICATED, SKIPPED = 1, 2, 4, 8, 16
ACCUMULATES = 128

SIZE = struct.Struct("<Q")
# Size and message; kind, phase, part, flags; stream, thread, step, site; arguments, generator, replays;
# value, seconds; the counts of reads and writes, and the size of the text.
EVENT = struct.Struct("<QB BBBB iiqI QQi dd III")

# A tensor as an event names it: its storage, its view and its digest.
Use = bytes
NO_DIGEST = bytes(24)
_NO_NANS_OR_INFS = bytes(16)


def is_finite(use: Use) -> bool:
    return use.endswith(_NO_NANS_OR_INFS)


def has_only_infs(use: Use) -> bool:
    nans, infs = struct.unpack("<qq", use[-len(_NO_NANS_OR_INFS) :])
    return bool(infs and not nans)


def pack_view(dtype: int, shape: Sequence[int], strides: Sequence[int], offset: int, whole: bool) -> bytes:
    return struct.pack("<BqB", whole, offset, dtype) + pack_numbers(shape) + pack_numbers(strides)


def pack_message(message: Message, fields: bytes = b"") -> bytes:
    return struct.pack("<QB", len(fields) + 1, message) + fields


def pack_count(count: int) -> bytes:
    return struct.pack("<I", count)


def pack_numbers(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"<I{len(numbers)}q", len(numbers), *numbers)


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def pack_text(text: str) -> bytes:
    return pack_count(len(encode(text))) + encode(text)


def pack_texts(texts: Collection[str]) -> bytes:
    return pack_count(len(texts)) + b"".join(map(pack_text, texts))


class Reader:
    def __init__(self, fields: bytes) -> None:
        self._rest = memoryview(fields)

    def raw(self, size: int) -> memoryview:
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack("<" + layout, self.raw(struct.calcsize("<" + layout)))

    def count(self) -> int:
        return int(self.take("I")[0])

    def numbers(self) -> tuple[int, ...]:
        return self.take(f"{self.count()}q")

    def text(self) -> str:
        return str(self.raw(self.count()), errors="surrogateescape")
