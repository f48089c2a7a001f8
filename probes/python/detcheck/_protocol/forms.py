"""The commonest events, packed beforehand but for the parts that change."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from detcheck._protocol.codec import SIZE, packer
from detcheck._protocol.records import (
    Event,
    Message,
    Observed,
    Op,
    OtherSide,
    Part,
    Phase,
    Probe,
    Release,
    Use,
)

_pack_event = packer(Event)
_BLANK = bytes.fromhex("f0e1d2c3b4a5968778695a4b3c2d1e0f")  # No text holds it.
RELEASE = _pack_event(Release(0))[: -SIZE.size]


@lru_cache(maxsize=64)
def before_event(stream: int, thread: int, step: int) -> bytes:
    """The start of a message, which any packed event completes."""
    event = Release(0)
    return packer(Message)(Observed(stream, thread, step, False, None, event)).removesuffix(
        _pack_event(event)
    )


def op_form(site: int, recomputes: bool, replays: int) -> tuple[bytes, bytes]:
    """What comes before its `arguments`, and what comes between those and its reads."""
    op = Op(site, 0, 0, False, False, recomputes, False, replays, False, OtherSide.SAME, None, (), ())
    packed, arguments = _pack_event(op), 1 + SIZE.size
    return packed[:arguments], packed[arguments + SIZE.size : -2 * SIZE.size]


@lru_cache(maxsize=1 << 16)
def probe_form(name: str, part: Part, phase: Phase, **fields: Any) -> tuple[bytes, bytes]:
    """What comes before its tensor, and what after."""
    before, _, after = _pack_event(Probe(name, _BLANK, part, phase, **fields)).rpartition(_BLANK)
    return before, after


def with_value(after: bytes, value: float) -> bytes:
    """Of the end of a probe's form, where the value follows the part and the phase."""
    packed = packer(float)(value)
    return after[:2] + packed + after[2 + len(packed) :]


def framed_op(
    head: bytes, arguments: int, middle: bytes, reads: Sequence[Use], writes: Sequence[Use]
) -> bytes:
    pack = SIZE.pack
    message = b"".join([head, pack(arguments), middle, pack(len(reads)), *reads, pack(len(writes)), *writes])
    return pack(len(message)) + message
