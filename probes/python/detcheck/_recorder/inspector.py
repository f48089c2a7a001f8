"""Answers detcheck's questions about the event at which the process is paused."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from detcheck._protocol.wire import Reader, Request, pack_count, pack_text
from detcheck._recorder.recorder import Inspector


def make_inspector(
    pack_tensor: Callable[[Any], bytes],
    reads: Sequence[Any],
    writes: Sequence[Any],
    replay: Callable[[Reader], Sequence[Any] | None] = lambda _fields: None,
    write_reproducer: Callable[[str], str] = lambda _folder: "",
) -> Inspector:
    """Without the last two, the event cannot be run again."""

    def answer(request: Request, fields: Reader) -> bytes:
        if request is Request.REPLAY:
            results = replay(fields) or []
            return pack_count(len(results)) + b"".join(map(pack_tensor, results))
        if request is Request.REPRODUCE:
            folder = fields.text()
            try:
                return pack_text(write_reproducer(folder)) + pack_text("")
            except OSError as error:
                return pack_text("") + pack_text(f"cannot write in {folder}: {error.strerror}")
        return pack_tensor((reads if request is Request.OPERAND else writes)[fields.count()])

    return answer
