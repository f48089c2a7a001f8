"""Sends the probes of named tensors, and answers questions about a paused event. Hold the recorder's lock."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import add, itemgetter
from typing import Any, NamedTuple

from detcheck._protocol.forms import probe_form, with_value
from detcheck._protocol.pending import is_pending, resolved
from detcheck._protocol.records import AbandonedLoss, Part, Phase, Probe, ReplayMode, Reply, Site, Use
from detcheck._protocol.requests import (
    CompareParts,
    Inspect,
    ListParts,
    Replay,
    ReplayRepaired,
    Reproduce,
    Request,
    Show,
)
from detcheck._protocol.uses import DIGEST, NO_DIGEST, is_finite
from detcheck._recorder.adapter import Execution, Tensor, Tensors
from detcheck._recorder.recorder import Inspector, Recorder

LOSS_SCALE = "optimizer.loss_scale"
_name_of, _part_of = itemgetter(0), itemgetter(2)
_digest_in = itemgetter(slice(-DIGEST.size, None))

Named = tuple[str, Tensor, Part]


class _Forms(NamedTuple):
    signature: list[Any]
    befores: list[bytes]
    afters: list[bytes]


class Probes:
    def __init__(self, recorder: Recorder, tensors: Tensors) -> None:
        self._recorder = recorder
        self._tensors = tensors
        self._forms: dict[Phase, _Forms] = {}  # The latest.

    def probe(self, name: str, tensor: Tensor, part: Part, phase: Phase, **fields: Any) -> bytes:
        """`fields` are those of `send`. Returns the digest of its values, which may be pending."""
        use, pieces = NO_DIGEST, self._tensors.pieces_of(tensor)
        for piece in pieces:
            use = self._tensors.look_at(piece)
            self.send(name if piece is pieces[-1] else f"{name} (indices)", piece, use, part, phase, **fields)
        return use[-DIGEST.size :]

    def probe_each(
        self,
        named: Sequence[Named],
        tensors: Sequence[Tensor],
        phase: Phase,
        fields: dict[int, dict[str, Any]],
    ) -> list[bytes]:
        """As `probe` for each parameter, gradient or piece of state.

        `fields` go by the ids of the tensors in `named`.
        """
        signature = [*map(_name_of, named), *map(_part_of, named)]
        signature += [fields.get(id(held[1])) for held in named] if fields else ()
        known = self._forms.get(phase)
        if known is None or known.signature != signature:
            forms = [probe_form(name, part, phase, **fields.get(id(one), {})) for name, one, part in named]
            known = self._forms[phase] = _Forms(
                signature, [one[0] for one in forms], [one[1] for one in forms]
            )
        uses: list[Any] = self._tensors.look_at_dense(tensors)
        afters = (
            self._with_sizes(named, tensors, uses, known.afters.copy())
            if self._recorder.settings.inspect
            else known.afters
        )
        if None not in uses:
            self._send_packed(list(map(add, map(add, known.befores, uses), afters)))
            return list(map(_digest_in, uses))
        digests: list[bytes] = []
        packed: list[bytes] = []
        for (name, key, part), tensor, before, use, after in zip(named, tensors, known.befores, uses, afters):
            if use is None:
                self._send_packed(packed)
                digests.append(self.probe(name, tensor, part, phase, **fields.get(id(key), {})))
            else:
                packed.append(before + use + after)
                digests.append(_digest_in(use))
        self._send_packed(packed)
        return digests

    def _with_sizes(
        self, named: Sequence[Named], tensors: Sequence[Tensor], uses: list[Any], afters: list[bytes]
    ) -> list[bytes]:
        """For an inspected run. It strikes out the uses of those that need a probe of their own."""
        uses[:] = [use if use and is_finite(use) else None for use in uses]
        parameter = Part.PARAMETER
        due = [at for at, held in enumerate(named) if held[2] is parameter and uses[at]]
        for at, size in zip(due, self._tensors.largest_in([tensors[at] for at in due])):
            if size is None:
                uses[at] = None
            else:
                afters[at] = with_value(afters[at], size)
        return afters

    def _send_packed(self, packed: list[bytes]) -> None:
        if packed:
            self._recorder.send_packed(packed, are_probes=True)
            packed.clear()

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

    def look_into(shown: Sequence[Tensor], element: int | None) -> Reply:
        if element is None:
            return Reply(sorts=[b"" if one is None else tensors.sorts_in(one) for one in shown] or [b""])
        return Reply(
            element=tensors.element_of(shown[0], element) if shown and shown[0] is not None else None
        )

    def replay_repaired(execution: Execution, request: ReplayRepaired) -> Reply:
        def repair(operand: Tensor, replaced: bytes) -> Tensor | None:
            return tensors.repaired(operand, replaced, request.stand_in) if replaced else None

        mode = ReplayMode.SAME if request.element is None else ReplayMode.FLOAT64
        again = execution.again(list(map(repair, operands, request.replaced)), mode) or []
        return look_into(again[request.write :], request.element)

    def answer(request: Request) -> Reply:
        if isinstance(request, Show):
            return reply_with((results if request.is_result else operands)[request.position :][:1])
        if isinstance(request, Replay) and execution:
            substitutes = [values and tensors.tensor_of(values) for values in request.substitutes]
            return reply_with(execution.again(substitutes, request.mode) or [])
        if isinstance(request, Inspect):
            return look_into(
                (results if request.is_result else operands)[request.position :][:1], request.element
            )
        if isinstance(request, ReplayRepaired) and execution:
            return replay_repaired(execution, request)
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
