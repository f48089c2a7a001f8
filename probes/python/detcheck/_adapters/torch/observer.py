"""Runs an op between two looks at its tensors, and sends its event."""

from __future__ import annotations

import ctypes
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.documented import varies_on_cuda
from detcheck._adapters.torch.execution import Draw, Execution, draw_of
from detcheck._adapters.torch.inspector import inspect_op, inspect_values
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.pins import deterministic
from detcheck._adapters.torch.replays import replay
from detcheck._adapters.torch.tensors import pack_tensor, parts_of
from detcheck._protocol import wire as _wire
from detcheck._protocol.wire import Origin, Phase, Use
from detcheck._recorder.digest import hash_bytes
from detcheck._recorder.recorder import Recorder, Site


class Observer:
    def __init__(self, recorder: Recorder, memory: Memory) -> None:
        self._recorder = recorder
        self._memory = memory
        self._settings = recorder.settings
        self.other_side = self._settings.other_side
        self._experiments = bool(self._settings.replay or self._settings.inspect or self.other_side)
        self._drawing_sites: dict[Site, Site] = {}
        # Many programs stop at a NaN loss, before backward() could show which tensor the loss is.
        self.unused_loss: Tensor | None = None

    def observe(self, call: Call, site: Site) -> Any:
        operator, memory = call.operator, self._memory
        is_pinned = site.pin in self._settings.pins
        calls = call.per_tensor() if operator.is_per_tensor else [call]
        with self._recorder.lock:
            reads = [[memory.read(tensor) for tensor in one.reads] for one in calls]
            for target in call.targets:
                for part in parts_of(target):
                    memory.settle(part)
        before = [one.preserved() for one in calls] if self._will_rerun(call, site) else calls
        draw = draw_of(call) if operator.may_draw else None

        if is_pinned:
            with deterministic:
                result = call.run()
        else:
            result = call.run()

        # Attention and recurrent layers draw only if they have dropout.
        if draw and draw.has_moved():
            site = self._as_draw(site)
        else:
            draw = None
        with self._recorder.lock:
            for at in operator.scratch_results:
                if isinstance(result[at], Tensor):
                    memory.mark_scratch(result[at])
            for at, one in enumerate(calls):
                made = result[at : at + 1] if operator.is_per_tensor and result else result
                self._report(site, Execution(before[at], is_pinned, draw), reads[at], one.written(made))
        return result

    def _will_rerun(self, call: Call, site: Site) -> bool:
        if not self._experiments or call.operator.is_custom:
            return False
        return bool(self._settings.inspect or self.other_side or self._may_vary(call, site))

    def _may_vary(self, call: Call, site: Site) -> bool:
        if not self._settings.replay or site.has_varied or site.origin is not Origin.COMPUTED:
            return False
        # An elementwise op can race only with itself, through a target that overlaps an operand.
        return not call.operator.is_elementwise or _reads_own_target(call)

    def _as_draw(self, site: Site) -> Site:
        if site not in self._drawing_sites:
            self._drawing_sites[site] = replace(site, origin=Origin.DRAW, pin="seed:torch")
        return self._drawing_sites[site]

    def _report(self, site: Site, execution: Execution, reads: list[Use], written: list[Tensor]) -> None:
        call = execution.call
        operator = call.operator
        if not reads and not written:
            return
        writes = [self._memory.wrote(tensor, blank=operator.is_blank) for tensor in written]
        flags = _wire.NONFINITE_ARGUMENT if call.has_infinite_argument() else 0
        if writes and (self.unused_loss is not None or not _wire.is_finite(writes[0])):
            self._note_loss(site, call, written[0], writes[0])
        replays, inspector = 0, None
        if operator.is_custom:
            # It may have effects that its schema does not show.
            self._recorder.unseen(f"the inside of the custom op {operator.kernel}, which was not replayed")
            if self._settings.inspect and not all(map(_wire.is_finite, writes)):
                inspector = inspect_values(call.reads, written)
        elif self._experiments and written:
            varied_before = site.has_varied
            if self._may_vary(call, site):
                replays = self._replay(site, execution, written)
                flags |= _wire.VARIES_ELSEWHERE * self._varies_elsewhere(site, execution)
            differs = self._differs_on_other_side(site, execution, written)
            flags |= _wire.OTHER_SIDE_DIFFERS * differs
            is_notable = differs or site.has_varied != varied_before or not all(map(_wire.is_finite, writes))
            if self._settings.inspect and is_notable:
                inspector = inspect_op(site, execution, written, self.other_side)
        generator = _hash_state(execution.draw) if execution.draw else 0
        self._recorder.op(site, reads, writes, inspector, call.hash_arguments(), generator, replays, flags)

    def _note_loss(self, site: Site, call: Call, result: Tensor, use: Use) -> None:
        """The loss is taken to be the latest single number that backward() could have been called on."""
        is_number = result.numel() == 1 and result.is_floating_point()
        if site.phase is Phase.BACKWARD:
            self.unused_loss = None
        elif is_number and torch.is_grad_enabled() and any(read.requires_grad for read in call.reads):
            self.unused_loss = None if _wire.is_finite(use) else result.detach()

    def _replay(self, site: Site, execution: Execution, written: list[Tensor]) -> int:
        replays, variation = replay(execution, written, self._memory, self._settings.provoke)
        if variation:
            site.has_varied = True
            first, second = pack_tensor(variation.first), pack_tensor(variation.second)
            self._recorder.variation(variation.evidence, variation.distinct, first, second)
        return replays

    @staticmethod
    def _varies_elsewhere(site: Site, execution: Execution) -> bool:
        if site.note and not site.varies_elsewhere and not site.has_varied:
            site.varies_elsewhere = varies_on_cuda(execution.call, execution.is_pinned)
        return site.varies_elsewhere

    def _differs_on_other_side(self, site: Site, execution: Execution, written: list[Tensor]) -> bool:
        if self.other_side is None or site.origin is Origin.ALLOCATION:
            return False
        others = execution.again(self.other_side) or written
        return list(map(self._memory.content_of, others)) != list(map(self._memory.content_of, written))


def _reads_own_target(call: Call) -> bool:
    return any(
        read is not target
        and read.untyped_storage() is target.untyped_storage()
        and not read.is_set_to(target)
        for changed in call.targets
        for target in parts_of(changed)
        for read in call.reads
    )


def _hash_state(draw: Draw) -> int:
    return hash_bytes(ctypes.string_at(draw.state.data_ptr(), draw.state.nbytes))
