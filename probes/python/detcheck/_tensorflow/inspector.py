"""Answers detcheck's questions about the event at which the process is paused."""

from __future__ import annotations

from collections.abc import Sequence

from detcheck._recorder import Inspector, Site
from detcheck._tensorflow.call import Call
from detcheck._tensorflow.internals import Tensor
from detcheck._tensorflow.reproducer import write_reproducer
from detcheck._tensorflow.tensors import pack_tensor, take_tensor
from detcheck._wire import Reader, ReplayMode, Request, pack_count, pack_text


def inspect_values(reads: Sequence[Tensor], writes: Sequence[Tensor]) -> Inspector:
    """For an event that cannot be run again."""

    def answer(request: Request, fields: Reader) -> bytes:
        if request is Request.REPLAY:
            return pack_count(0)
        if request is Request.REPRODUCE:
            return pack_text("") + pack_text("")
        return pack_tensor((reads if request is Request.OPERAND else writes)[fields.count()])

    return answer


def inspect_op(site: Site, call: Call, operands: Sequence[Tensor], writes: Sequence[Tensor]) -> Inspector:
    def answer(request: Request, fields: Reader) -> bytes:
        if request is Request.REPLAY:
            results = _replay(call, operands, fields) or []
            return pack_count(len(results)) + b"".join(map(pack_tensor, results))
        if request is Request.REPRODUCE:
            folder = fields.text()
            try:
                return pack_text(write_reproducer(folder, site, call, operands)) + pack_text("")
            except OSError as error:
                return pack_text("") + pack_text(f"cannot write in {folder}: {error.strerror}")
        return inspect_values(operands, writes)(request, fields)

    return answer


def _replay(call: Call, operands: Sequence[Tensor], fields: Reader) -> list[Tensor] | None:
    mode = ReplayMode(fields.take("B")[0])
    chosen = list(operands)
    for at in range(fields.count()):
        if (substitute := take_tensor(fields)) is not None:
            chosen[at] = substitute
    if mode is ReplayMode.OTHER_SIDE:
        return None  # A process cannot change its threads once it has run an op.
    return call.again_in_float64(chosen) if mode is ReplayMode.FLOAT64 else call.again(chosen)
