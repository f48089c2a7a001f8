"""Answers detcheck's questions about the event at which the process is paused."""

from __future__ import annotations

from collections.abc import Sequence

from detcheck._protocol.records import Replay, Reply, Reproduce, Request, Show, Site
from detcheck._recorder.adapter import Execution, Tensor, Tensors
from detcheck._recorder.recorder import Inspector


def make_inspector(
    tensors: Tensors,
    operands: Sequence[Tensor],
    results: Sequence[Tensor] = (),
    site: Site | None = None,
    execution: Execution | None = None,
) -> Inspector:
    def reply_with(shown: Sequence[Tensor]) -> Reply:
        return Reply([None if one is None else tensors.values_of(one) for one in shown])

    def answer(request: Request) -> Reply:
        if isinstance(request, Show):
            return reply_with((results if request.is_result else operands)[request.position :][:1])
        if isinstance(request, Replay) and execution:
            substitutes = [values and tensors.tensor_of(values) for values in request.substitutes]
            return reply_with(execution.again(substitutes, request.mode) or [])
        if isinstance(request, Reproduce) and execution and site:
            try:
                return Reply(file=execution.write_reproducer(request.folder, site))
            except OSError as error:
                return Reply(error=f"cannot write in {request.folder}: {error.strerror}")
        return Reply()

    return answer
