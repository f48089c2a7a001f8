"""Runs an op between two looks at its tensors, and reports it."""

from __future__ import annotations

import ctypes
import sys
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.execution import TorchExecution
from detcheck._adapters.torch.generators import Draw, draw_of
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.modules import Modules
from detcheck._adapters.torch.remedies import op_pins_of, run_with
from detcheck._adapters.torch.sites import SEED, Sites
from detcheck._adapters.torch.tensors import all_parts_of, layout_of, parts_of
from detcheck._adapters.torch.transfers import is_late_copy_to_host, observe_late_copy, wait_for_sources
from detcheck._protocol.records import Origin, OutsideInput, Phase, Pin, Site, Use
from detcheck._recorder.digest import hash_bytes
from detcheck._recorder.hooks import Function
from detcheck._recorder.ops import OpCall
from detcheck._recorder.place import user_frames
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.source_text import calls_of


class Ran(NamedTuple):
    """An op that has just run. The lists have an item for each event."""

    call: Call
    site: Site
    result: Any
    calls: list[Call]
    reads: list[list[Use]]
    before: list[Call]  # On the operands as they were, if it may be replayed.
    may_replay: bool
    may_vary: bool
    recomputes: bool
    execution_of: Function
    has_operands: bool = True
    assigns: bool = False
    pin: Pin | None = None
    draw: Draw | None = None


class Observer:
    def __init__(self, recorder: Recorder, memory: Memory, modules: Modules, sites: Sites) -> None:
        self._sites = sites
        self._recorder = recorder
        self._memory = memory
        self._modules = modules
        self._ops = memory.ops
        self._pins = op_pins_of(recorder.settings)
        self.has_threads = False
        self._sites_with_generators: set[Site] = set()
        self.other_side = recorder.settings.other_side

    def observe(self, call: Call, site: Site, execution_of: Function = TorchExecution) -> Any:
        if call.operator.is_copy and self._memory.devices.kind != "cpu" and call["non_blocking"]:
            wait_for_sources(call, self._recorder, self._memory)
            if is_late_copy_to_host(call):
                return observe_late_copy(call, site, self._recorder, self._memory)
        if call.operator.is_per_tensor and call.targets and self._ops.may_replay(site, may_vary=False):
            # All of an optimizer's state may come in one call. Its copy is copied again for a replay.
            *earlier, call = call.in_groups(self._memory.headroom_on(call.targets[0].device) // 2)
            for group in earlier:
                self._observe_shared(group, site, execution_of)
        return self._observe_shared(call, site, execution_of)

    def _observe_shared(self, call: Call, site: Site, execution_of: Function) -> Any:
        self.has_threads = self.has_threads or self._recorder.threads.current.number > 0
        if not self.has_threads or call.operator.is_custom:
            return self._observe(call, site, execution_of, assigns=False)
        targets = all_parts_of(call.targets)
        with self._recorder.lock:
            self._share(targets, site)
            is_shared = [self._ops.is_shared(self._memory.hold(one).name) for one in targets + call.reads]
        assigns = any(is_shared[: len(targets)]) and site.phase is not Phase.UPDATE
        with self._recorder.lock if any(is_shared) else nullcontext():
            result = self._observe(call, site, execution_of, assigns=assigns)
        if assigns:
            self._ops.let_others_in(site)
        return result

    def _share(self, targets: list[Tensor], site: Site) -> None:
        """A variable is shared if a thread that did not make it changes all of it."""
        for target in targets:
            block, storage = self._memory.hold(target), target.untyped_storage()
            is_foreign = block.maker != self._recorder.threads.current.number
            if is_foreign and not self._ops.is_shared(block.name) and layout_of(target, storage).whole:
                self._ops.share(block.name, self._modules.name_of(storage) or f"the tensor at {site.source}")

    def _observe(self, call: Call, site: Site, execution_of: Function, *, assigns: bool) -> Any:
        operator, memory, recorder = call.operator, self._memory, self._recorder
        pin = site.pin if site.pin in self._pins else None
        recomputes = self._sites.thread.is_recomputing
        calls = call.per_tensor() if operator.is_per_tensor else [call]
        with recorder.lock:
            reads = [[memory.read(tensor) for tensor in one.reads] for one in calls]
            for target in call.targets:
                for part in parts_of(target):
                    memory.settle(part)
            recorder.last_op.begin(site.op, site.source)
        # An elementwise op can race only with itself, through a target that overlaps an operand.
        may_vary = not operator.is_elementwise or (
            recorder.settings.replay and any(map(_reads_own_target, calls))
        )
        may_replay = not operator.has_effects and self._ops.may_replay(site, may_vary)
        has_operands = (
            not may_replay or not call.targets or self._has_room(call, site, 2 * call.bytes_to_preserve())
        )
        may_replay = may_replay and has_operands
        before = [one.preserved() for one in calls] if may_replay else calls
        draw = draw_of(call) if operator.may_draw else None

        others = recorder.seeds.states() if operator.is_custom and may_replay else None
        launches = memory.devices.launches
        result = launches.during(lambda: run_with(pin, call), site) if launches else run_with(pin, call)
        # Its schema does not show a draw from Python's or NumPy's generator.
        may_replay = may_replay and (others is None or others == recorder.seeds.states())
        facts = (may_replay, may_vary, recomputes, execution_of, has_operands, assigns, pin, draw)
        self.report(Ran(call, site, result, calls, reads, before, *facts))
        return result

    def report(self, ran: Ran) -> None:
        call, site, result, calls, reads, before, may_replay, may_vary, recomputes, execution_of = ran[:10]
        has_operands, assigns, pin, draw = ran[10:]
        operator, memory, recorder = call.operator, self._memory, self._recorder
        remedy = self._sites.remedies.get(site) if site.note else None
        generator = 0
        # Attention and recurrent layers draw only if they have dropout.
        if draw := draw if draw and draw.has_moved() else None:
            site = site._replace(origin=Origin.DRAW, pin=SEED)
            generator = hash_bytes(ctypes.string_at(draw.state.data_ptr(), draw.state.nbytes))
            if call["generator"] is not None:
                self._note_own_generator(site, draw.generator)

        def could_be_loss(tensor: Tensor) -> bool:
            is_number = tensor.numel() == 1 and tensor.is_floating_point()
            return is_number and torch.is_grad_enabled() and any(read.requires_grad for read in call.reads)

        with recorder.lock:
            if operator.is_custom:
                recorder.unseen(
                    f"the inside of the custom op {operator.kernel}"
                    + (", which has effects and was not replayed" if operator.has_effects else "")
                )
            for at in operator.scratch_results:
                if isinstance(scratch := result if operator.has_one_result else result[at], Tensor):
                    memory.mark_scratch(scratch)
            for at, one in enumerate(before):
                written = calls[at].written(
                    result[at : at + 1] if operator.is_per_tensor and result else result
                )
                if reads[at] or written:
                    writes = [memory.wrote(tensor, blank=operator.is_blank) for tensor in written]
                    execution = (
                        execution_of(one, written, pin, remedy, draw, self.other_side) if may_replay else None
                    )
                    if execution and may_vary and recorder.settings.replay and not call.targets:
                        may_vary = self._has_room(one, site, sum(tensor.nbytes for tensor in written))
                    is_inf, is_nan = one.has_infinite_argument(), one.has_nan_argument()
                    facts = (one.hash_arguments(), generator, is_inf, assigns, may_vary, is_nan, recomputes)
                    blamed = self._site_of_bad_number(site) if is_inf or is_nan else site
                    self._ops.report(
                        OpCall(
                            blamed,
                            reads[at],
                            writes,
                            one.reads if has_operands else (),
                            written,
                            execution,
                            *facts,
                        ),
                        could_be_loss,
                    )

    def _has_room(self, call: Call, site: Site, size: int) -> bool:
        """An op that is likely to vary, or that is to be compared with another side, is worth any memory."""
        tensors = call.targets or call.reads
        if site.note or call.operator.is_suspect or self.other_side or not tensors:
            return True
        if size <= self._memory.headroom_on(tensors[0].device):
            return True
        if not call.operator.may_draw:  # A draw is not replayed anyway.
            self._recorder.unseen(f"some replays of `{site.op}`, which would have raised the peak of memory")
        return False

    def _site_of_bad_number(self, site: Site) -> Site:
        setting = self._sites.bad_setting if site.phase is Phase.UPDATE else ""
        return (
            site._replace(node=f"optimizer.{setting}", identity=f"optimizer.{setting}") if setting else site
        )

    def _note_own_generator(self, site: Site, generator: torch.Generator) -> None:
        """Its `manual_seed` cannot be wrapped, so the calls are looked up in the text."""
        if site in self._sites_with_generators:
            return
        self._sites_with_generators.add(site)
        inputs = self._recorder.inputs
        for file in dict.fromkeys(frame[0] for frame in user_frames(sys._getframe())):
            for frame in calls_of("manual_seed", file):
                seed = inputs.describe_seed([frame])
                if len(seed.lines) > 1 and seed.lines not in inputs.noted:
                    inputs.note(OutsideInput(seed.lines, generator.initial_seed()))


def _reads_own_target(call: Call) -> bool:
    return any(
        read is not target
        and read.untyped_storage() is target.untyped_storage()
        and not read.is_set_to(target)
        for changed in call.targets
        for target in parts_of(changed)
        for read in call.reads
    )
