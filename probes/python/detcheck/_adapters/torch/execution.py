"""Runs a call again as it ran, as it would elsewhere, or in a script, and leaves the program as it was."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.generators import Draw
from detcheck._adapters.torch.internals import set_threads
from detcheck._adapters.torch.kernels.mode import is_on_reference, on_kernels, runs_on_reference
from detcheck._adapters.torch.operators import Role
from detcheck._adapters.torch.pins import pinning
from detcheck._adapters.torch.remedies import Remedy, run_with
from detcheck._adapters.torch.scatters import Scatter, first_elements_of_threads, scatter_of
from detcheck._adapters.torch.sides import in_float64, rerun_anywhere, rerun_on
from detcheck._adapters.torch.tensors import parts_of
from detcheck._protocol.records import Kernels, Pin, ReplayMode, Side, Site
from detcheck._recorder.adapter import Execution
from detcheck._recorder.reproducer import write_script

# PyTorch asserts that it was built with the device.
REFUSALS = (RuntimeError, IndexError, ValueError, TypeError, AssertionError)
_BODY = """\
import torch
from torch.utils._pytree import tree_leaves

torch.set_num_threads({threads})
torch.use_deterministic_algorithms({deterministic}, warn_only=True)


def run():
    args, kwargs = torch.load(Path(__file__).with_name("inputs.pt"), weights_only=True)
    result = torch.ops.{kernel}(*args, **kwargs)
    leaves = tree_leaves({results})
    return [leaf.to_dense().cpu() for leaf in leaves if isinstance(leaf, torch.Tensor)]


def bits(tensors):
    return b"".join(bytes(tensor.flatten().clone().view(torch.uint8).tolist()) for tensor in tensors)


def count_nonfinite(tensor):
    return int((~tensor.isfinite()).sum())
"""


@dataclass
class TorchExecution(Execution):
    call: Call  # On its operands as they were before it ran.
    results: Sequence[Tensor]
    pin: Pin | None  # That it ran with.
    remedy: Remedy | None
    draw: Draw | None
    other_side: Side | None
    made: list[Tensor] | None = None  # By a replay that has not been looked at yet.

    @property
    def is_excerpt(self) -> bool:
        return self.call.operator.is_per_tensor

    def again(
        self, substitutes: Sequence[Tensor | None] = (), mode: ReplayMode = ReplayMode.SAME
    ) -> list[Tensor] | None:
        if self.made and not substitutes and mode is ReplayMode.SAME:
            made, self.made = self.made, None
            return made
        call = _substituted(self.call, substitutes) if substitutes else self.call
        side = self.other_side if mode is ReplayMode.OTHER_SIDE else None
        is_converted = side is not None and bool(side.device or side.in_float64)
        # A custom kernel may not check its operands' types, and other devices and types draw other numbers.
        if call is None or (call.operator.is_custom and (is_converted or mode is ReplayMode.FLOAT64)):
            return None
        to_reference = side is not None and side.kernels is Kernels.REFERENCE
        changes_kernels = side is not None and side.kernels is not None and to_reference != is_on_reference()
        if (is_converted or changes_kernels) and (self.draw or call["dropout_p"] or call["dropout"]):
            return None
        with ExitStack() as stack:
            if changes_kernels:
                stack.enter_context(on_kernels(are_reference=to_reference))
            if self.pin or (side and side.kernels is Kernels.DETERMINISTIC):
                stack.enter_context(pinning(call.operator.name))
            if side and side.threads and side.threads != torch.get_num_threads():
                stack.callback(set_threads, torch.get_num_threads())
                set_threads(side.threads)
            if self.draw:
                stack.enter_context(self.draw.repeated())
            try:
                if mode is ReplayMode.FLOAT64:
                    return rerun_anywhere(in_float64(call))
                if side and is_converted:
                    return rerun_on(side, call, self.results)
                copy = call.preserved()
                return copy.written(run_with(self.pin, copy))
            except REFUSALS:
                return None

    def may_race(self) -> bool:
        call = self.call
        if runs_on_reference(call.operator):
            return False
        if self._scatter:
            return bool(first_elements_of_threads(call, self._scatter))
        return bool(self.remedy and self.remedy.note) and not all(read.is_cpu for read in call.reads)

    def other_orders(self) -> Iterator[list[Tensor]]:
        if scatter := self._scatter:
            for first in (0, *first_elements_of_threads(self.call, scatter)):
                yield [scatter.from_element(first).view(self.call["self"].shape)]

    def varies_elsewhere(self) -> bool:
        would_vary = self.remedy and self.remedy.would_vary_on_gpu
        if not would_vary or self.pin or not all(read.is_cpu for read in self.call.reads):
            return False
        return not runs_on_reference(self.call.operator) and would_vary(self.call)

    def write_reproducer(self, folder: str, site: Site) -> str:
        if self.call.operator.is_custom:  # The script would not know it.
            return ""
        operator, call = self.call.operator, self.call.mapped(_compact)
        kwargs = {name: value for name, value in call.kwargs.items() if name != "generator"}
        args = [None if isinstance(value, torch.Generator) else value for value in call.args]
        results = "args[0] if result is None else result"
        if operator.scratch_results:
            results = f"[part for at, part in enumerate(result) if at not in {operator.scratch_results}]"

        is_on = torch.are_deterministic_algorithms_enabled()
        body = _BODY.format(
            threads=torch.get_num_threads(), deterministic=is_on, kernel=operator.kernel, results=results
        )
        script = write_script(folder, site, body)
        with Path(folder, "inputs.pt").open("wb") as file:
            torch.serialization.save((args, kwargs), file)
        return script

    @cached_property
    def _scatter(self) -> Scatter | None:
        return None if self.pin or runs_on_reference(self.call.operator) else scatter_of(self.call)


def _substituted(call: Call, substitutes: Sequence[Tensor | None]) -> Call | None:
    remaining = iter(substitutes)
    refused = []

    def substitute(tensor: Tensor, role: Role) -> Tensor:
        if role not in (Role.READ, Role.UPDATE):
            return tensor
        parts = parts_of(tensor)
        given = [next(remaining, None) for _ in parts]
        if all(new is None for new in given):
            return tensor
        chosen = [old if new is None else _laid_out_like(old, new) for old, new in zip(parts, given)]
        if tensor.is_sparse:
            return torch.sparse_coo_tensor(chosen[0], chosen[1], tensor.shape, check_invariants=False)
        if parts[0] is not tensor:
            refused.append(tensor)
        return chosen[0]

    substituted = call.mapped(substitute)
    return None if refused else substituted


def _laid_out_like(old: Tensor, new: Tensor) -> Tensor:
    is_alike = (new.dtype, new.device, new.stride()) == (old.dtype, old.device, old.stride())
    return new if is_alike else torch.empty_like(old).copy_(new)


def _compact(tensor: Tensor, _role: Role) -> Tensor:
    """Saving a view would save all of its storage, which may be the whole data set."""
    return tensor.detach().clone()
