"""Sends the probes of named tensors, and answers questions about a paused event. Hold the recorder's lock."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from detcheck._protocol.pending import is_pending, resolved
from detcheck._protocol.records import (
    AbandonedLoss,
    CompareParts,
    ListParts,
    Part,
    Phase,
    Probe,
    Replay,
    Reply,
    Reproduce,
    Request,
    Show,
    Site,
    Use,
)
from detcheck._protocol.uses import DIGEST, NO_DIGEST, is_finite
from detcheck._recorder.adapter import Execution, Tensor, Tensors
from detcheck._recorder.recorder import Inspector, Recorder

LOSS_SCALE = "optimizer.loss_scale"


class Probes:
    def __init__(self, recorder: Recorder, tensors: Tensors) -> None:
        self._recorder = recorder
        self._tensors = tensors

    def probe(self, name: str, tensor: Tensor, part: Part, phase: Phase, **fields: Any) -> bytes:
        """`fields` are those of `send`. Returns the digest of its values, which may be pending."""
        use, pieces = NO_DIGEST, self._tensors.pieces_of(tensor)
        for piece in pieces:
            use = self._tensors.look_at(piece)
            self.send(name if piece is pieces[-1] else f"{name} (indices)", piece, use, part, phase, **fields)
        return use[-DIGEST.size :]

    def send(
        self,
        name: str,
        piece: Tensor,
        use: Use,
        part: Part,
        phase: Phase,
        only_if: Callable[[], bool] | None = None,
        **fields: Any,
    ) -> None:
        """`fields` are the others of a `Probe`. `only_if` is asked once the pending digests are read."""
        has_number = part is Part.LOSS or name == LOSS_SCALE
        probe = Probe(name, use, part, phase, **fields)
        if only_if or (has_number and is_pending(use)):
            number = self._tensors.number_later(piece) if has_number else lambda: None
            self._recorder.send_later(
                lambda: _with_value(probe, number()) if only_if is None or only_if() else None, is_probe=True
            )
            return
        if has_number:
            probe = _with_value(probe, self._tensors.number_in(piece))
        elif part is Part.PARAMETER and self._recorder.settings.inspect:
            sizes = self._tensors.sizes_in(piece)
            probe = _with_value(probe, float(sizes.max()) if sizes is not None and len(sizes) else None)
        self._recorder.send(probe, self._inspector(piece, use))

    def abandon(self, loss: Tensor) -> None:
        for piece in self._tensors.pieces_of(loss):
            use = self._tensors.look_at(piece)
            self._recorder.send(AbandonedLoss(use), self._inspector(piece, use))

    def digest_of(self, tensor: Tensor) -> bytes:
        return resolved(self.queue_digest(tensor))

    def digests_of(self, tensors: Iterable[Tensor]) -> list[bytes]:
        """With one wait for them all."""
        return list(map(resolved, list(map(self.queue_digest, tensors))))

    def queue_digest(self, tensor: Tensor) -> bytes:
        """As `probe` gives it, without an event."""
        pieces = self._tensors.pieces_of(tensor)
        return self._tensors.content_of(pieces[-1])[-DIGEST.size :] if pieces else NO_DIGEST

    def is_finite(self, tensor: Tensor) -> bool:
        return is_finite(self.digest_of(tensor))

    def _inspector(self, piece: Tensor, use: Use) -> Inspector | None:
        pauses = self._recorder.settings.inspect and not is_finite(use)
        return make_inspector(self._tensors, [piece]) if pauses else None


def _with_value(probe: Probe, value: float | None) -> Probe:
    return probe if value is None else probe._replace(value=value)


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
        if isinstance(request, ListParts) and execution:
            return Reply(sites=execution.parts())
        if isinstance(request, CompareParts) and execution:
            return Reply(gaps=execution.compare_parts(*request))
        return Reply()

    return answer
