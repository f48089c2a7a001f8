"""Sends the probes of named tensors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from detcheck._adapters.torch.inspector import inspect_values
from detcheck._adapters.torch.internals import unobserved
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.mode import ProbeMode
from detcheck._adapters.torch.tensors import parts_of
from detcheck._protocol import wire as _wire
from detcheck._protocol.wire import Part, Phase, Use
from detcheck._recorder.digest import hash_bytes
from detcheck._recorder.recorder import Recorder


class Prober:
    def __init__(self, recorder: Recorder, memory: Memory, mode: ProbeMode) -> None:
        self._recorder = recorder
        self._memory = memory
        self._mode = mode
        self.device = "cpu"

    @contextmanager
    def probing(self) -> Iterator[None]:
        """The other methods are called inside this."""
        with self._recorder.lock, unobserved():
            yield

    def probe(self, name: str, tensor: Tensor, part: Part, phase: Phase, *, flags: int = 0) -> bytes:
        """Returns the digest of its values."""
        pieces = parts_of(tensor)
        use = _wire.NO_DIGEST
        has_value = part is Part.LOSS or name == "optimizer.loss_scale"
        for piece in pieces:
            use = self.look_at(piece)
            pauses = self._recorder.settings.inspect and not _wire.is_finite(use)
            self._recorder.probe(
                name if piece is pieces[-1] else f"{name} (indices)",
                use,
                part,
                phase,
                inspect_values([piece], []) if pauses else None,
                flags,
                piece.item() if has_value and piece.numel() == 1 else 0,
            )
        return use[-len(_wire.NO_DIGEST) :]

    def digest_of(self, tensor: Tensor) -> bytes:
        """As `probe` gives it, without an event."""
        pieces = parts_of(tensor)
        return self._memory.content_of(pieces[-1])[1] if pieces else _wire.NO_DIGEST

    def look_at(self, piece: Tensor) -> Use:
        if not piece.is_cpu:
            self.device = piece.device.type
        return (
            self._memory.read(piece, reread=True) if self._mode.is_observing() else self._memory.peek(piece)
        )

    def generator_state(self) -> int:
        states = [torch.default_generator.get_state()]
        if self.device == "cuda":
            states.append(torch.cuda.get_rng_state())
        return hash_bytes(b"".join(self._memory.content_of(state)[1] for state in states))
