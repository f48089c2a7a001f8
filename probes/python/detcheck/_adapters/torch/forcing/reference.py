"""The reference's runs: one keeps its values, and one shows how far rounding can move them."""

from __future__ import annotations

import zlib
from abc import abstractmethod
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.forcing.follower import (
    DRAW,
    RAW_GRADIENT,
    START,
    UPDATED,
    Follower,
    GradientHook,
    ModuleCall,
    Surroundings,
    Weight,
)
from detcheck._adapters.torch.forcing.gaps import (
    beyond_rounding,
    gap_between,
    line_of,
    norm_of,
    rows_that_count,
    size_of,
    widened,
)
from detcheck._adapters.torch.forcing.store import Entry, Reader, Writer
from detcheck._adapters.torch.forcing.stretches import is_plain
from detcheck._adapters.torch.internals import current_node, unobserved
from detcheck._protocol.records import Deviation, Meeting, Noise

LOSS = "loss"
_FEW_ELEMENTS = 256


def gradient_slot(slot: str, count: int) -> str:
    return f"{slot} gradient {count}"


class _Reference(Follower):
    """Both runs give each value the same key."""

    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        self._first_inputs: dict[tuple[str, int], list[float]] = {}

    @abstractmethod
    def take(self, entry: Entry, value: Tensor, *, is_again: bool = False) -> Tensor | None:
        """Gives what to go on with, if anything else."""

    def begin_step(self) -> None:
        super().begin_step()
        self._first_inputs = {}

    def entry_of(self, module: str, call: int, slot: str, kind: str = "") -> Entry:
        return Entry(self.place_among_ranks()[0], self.step, module, call, slot, kind)

    def meet_value(
        self, call: ModuleCall, slot: str, value: Tensor
    ) -> tuple[Tensor | None, GradientHook | None]:
        if call.partner is None:
            call.partner = self._number_of(call, value)
        entry = self.entry_of(call.path, call.partner, slot, type(call.module).__name__)
        return self.take(entry, value, is_again=call.is_recomputed), partial(self._meet_gradient, entry)

    def _number_of(self, call: ModuleCall, value: Tensor) -> int:
        """A call that is made again is known by its first value."""
        mark = widened(value.flatten()[:: max(1, value.numel() // 32)]).tolist()
        if not call.is_recomputed:
            self._first_inputs[call.path, call.number] = mark
            return call.number

        def distance(number: int) -> float:
            return float(
                sum(abs(a - b) for a, b in zip(mark, self._first_inputs.get((call.path, number), ())))
            )

        return min(reversed(range(call.number)), key=distance, default=0)

    def _meet_gradient(self, entry: Entry, count: int, gradient: Tensor) -> Tensor | None:
        return self.take(entry._replace(slot=gradient_slot(entry.slot, count)), gradient)

    def _next_entry(self, name: str, slot: str) -> Entry:
        self.calls[f"{slot}:{name}"] += 1
        return self.entry_of(name, self.calls[f"{slot}:{name}"] - 1, slot)

    def meet_loss(self, loss: Tensor) -> None:
        self.take(self._next_entry(LOSS, LOSS), loss)

    def meet_weights(self, weights: list[Weight]) -> None:
        for weight in weights:
            self.meet_parameter(weight, START, weight.values)

    def meet_parameter(self, weight: Weight, slot: str, value: Tensor | None) -> None:
        entry = self.entry_of(weight.name, 0, slot)
        if value is None or not is_plain(value):
            return
        if (forced := self.take(entry, value)) is not None and slot != RAW_GRADIENT:
            self.put(value, forced, [entry.key])

    def meet_draw(self, name: str, value: Tensor) -> Tensor | None:
        return None if current_node() is not None else self.take(self._next_entry(name, DRAW), value)


class Recording(_Reference):
    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        self._ops: dict[object, list[tuple[str, str]]] = {}

    @cached_property
    def _writer(self) -> Writer:
        rank, ranks = self.place_among_ranks()
        return Writer(self.forcing.folder, rank, self.forcing.most_bytes // ranks)

    def take(self, entry: Entry, value: Tensor, *, is_again: bool = False) -> None:
        if is_again:
            return
        stretch = self.stretches.of(value)
        ops = [(op.signature, line_of(op.site)) for op in stretch.ops if op.is_live or entry.slot == UPDATED]
        # It may come straight from another boundary.
        identity = self.stretches.identity_of(value)
        ops = self._ops[identity] = ops or self._ops.get(identity, [])
        size = norm_of(value) if entry.slot == START else 0
        entry = entry._replace(ops=ops, epsilon=stretch.epsilon, narrow_terms=stretch.narrow_terms, size=size)
        self._writer.write(entry, value, identity)
        if self._writer.is_full:
            self.recorder.unseen(
                f"the values after the first {self.forcing.most_bytes / (1 << 30):.3g} GiB, "
                "which are all that is kept of the reference"
            )
        self.stretches.cut(value)


class Perturbing(_Reference):
    """It is forced wherever the candidate was, to values that are off as if they had been rounded."""

    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        self._noises = {one.key: one for one in self.forcing.noises}

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self.forcing.folder)

    def take(self, entry: Entry, value: Tensor, *, is_again: bool = False) -> Tensor | None:
        known, noise = self._reader.entries.get(entry.key), self._noises.get(entry.key)
        if known is None or tuple(known.shape) != value.shape:
            return None
        if noise is None:
            is_given = entry.slot in (START, UPDATED, DRAW)
            return self._reader.load(known, value.device) if is_given else None
        expected = self._reader.load(known, value.device)
        if not is_again:
            gradient = self._reader.entries.get(entry.other(gradient_slot(entry.slot, 0)))
            counts = rows_that_count(gradient and self._reader.load(gradient, value.device))
            name = f"{entry.module}/{entry.call}/{entry.slot}"
            gap = gap_between(value, expected, counts)
            error = norm_of(
                beyond_rounding(gap, expected, value.dtype) if entry.slot in (START, UPDATED) else gap
            )
            self.deviations.append(
                Deviation(
                    Meeting.VALUE, name, [entry.key], self.step, value.numel(), error, size_of(expected)
                )
            )
        if entry.slot == LOSS:
            return None
        return self.marked(
            _perturbed(expected, noise) if entry.slot not in (START, UPDATED) else expected, [entry.key]
        )

    def after_op(self, call: Call, result: Any) -> None:
        super().after_op(call, result)
        epsilon, operator = self.forcing.noise_inside, call.operator
        if epsilon and self.classes and not operator.mutates and not operator.is_blank:
            with unobserved():
                for tensor in call.written(result):
                    if is_plain(tensor) and tensor.is_floating_point():
                        tensor.copy_(_perturbed(tensor, Noise(operator.kernel, epsilon, 0)))


def _perturbed(tensor: Tensor, noise: Noise) -> Tensor:
    if not tensor.is_floating_point():
        return tensor
    generator = torch.Generator().manual_seed(zlib.crc32(noise.key.encode(errors="replace")))
    # Rounding is off by half a unit on average. A smaller move would be lost in a narrow type, so fewer move.
    choices = 2 if tensor.numel() < _FEW_ELEMENTS else 8
    draws = torch.randint(choices, tensor.shape, generator=generator, dtype=torch.int8, device="cpu")
    signs = (draws == 0).char() - (draws == 1).char()
    wide = widened(tensor)
    moved = wide + signs.to(wide.device) * (wide.abs() * noise.epsilon + noise.quantum * (wide != 0))
    return torch.where(moved.to(tensor.dtype).isfinite(), moved, wide)
