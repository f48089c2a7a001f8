"""Runs a call again as it ran, as it would elsewhere, or in a script, and leaves the program as it was."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.documented import entry_of, varies_on_cuda
from detcheck._adapters.torch.internals import unobserved
from detcheck._adapters.torch.operators import Role
from detcheck._adapters.torch.pins import deterministic
from detcheck._adapters.torch.scatters import Scatter, first_elements_of_threads, scatter_of
from detcheck._adapters.torch.tensors import parts_of
from detcheck._protocol.records import Kernels, ReplayMode, Side, Site
from detcheck._recorder.adapter import Execution
from detcheck._recorder.reproducer import write_script

# Not torch.set_num_threads, which the probe watches for the program's own calls.
_set_threads: Any = torch._C.set_num_threads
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


class Draw(NamedTuple):
    generator: torch.Generator
    state: Tensor  # Before the op.

    def has_moved(self) -> bool:
        return not torch.equal(self.state, self.generator.get_state())


def draw_of(call: Call) -> Draw:
    generator = call["generator"]
    if generator is None:
        tensors = call.targets or call.reads or [value for value in call.args if isinstance(value, Tensor)]
        device = call["device"] or (tensors[0].device if tensors else torch.device("cpu"))
        generator = torch.default_generator
        if device.type == "cuda":
            torch.cuda.init()  # type: ignore[no-untyped-call]
            index = torch.cuda.current_device() if device.index is None else device.index
            generator = torch.cuda.default_generators[index]
    return Draw(generator, generator.get_state())


def generator_states(tensors: Sequence[Tensor]) -> list[Draw]:
    """Of the default generators of the CPU and of these tensors' devices."""
    devices = sorted({tensor.device.index for tensor in tensors if tensor.is_cuda})
    generators = [torch.default_generator, *(torch.cuda.default_generators[index] for index in devices)]
    with unobserved():
        return [Draw(generator, generator.get_state()) for generator in generators]


@contextmanager
def keeping_generators(tensors: Sequence[Tensor], starting_from: Sequence[Draw] = ()) -> Iterator[None]:
    """What is drawn in the block leaves them as they were."""
    with unobserved():
        kept = generator_states(tensors) + [
            Draw(one.generator, one.generator.get_state()) for one in starting_from
        ]
    try:
        for generator, state in starting_from:
            generator.set_state(state)
        yield
    finally:
        for generator, state in kept:
            generator.set_state(state)


@dataclass
class TorchExecution(Execution):
    call: Call  # On its operands as they were before it ran.
    is_pinned: bool
    draw: Draw | None
    other_side: Side | None

    @property
    def is_excerpt(self) -> bool:
        return self.call.operator.is_per_tensor

    def again(
        self, substitutes: Sequence[Tensor | None] = (), mode: ReplayMode = ReplayMode.SAME
    ) -> list[Tensor] | None:
        call = _substituted(self.call, substitutes) if substitutes else self.call
        # A custom kernel may not check its operands' types.
        if call is None or (mode is ReplayMode.FLOAT64 and call.operator.is_custom):
            return None
        side = self.other_side if mode is ReplayMode.OTHER_SIDE else None
        with ExitStack() as stack:
            if self.is_pinned or (side and side.kernels is Kernels.REFERENCE):
                stack.enter_context(deterministic)
            if side and side.threads and side.threads != torch.get_num_threads():
                stack.callback(_set_threads, torch.get_num_threads())
                _set_threads(side.threads)
            if self.draw:
                stack.callback(self.draw.generator.set_state, self.draw.generator.get_state())
                self.draw.generator.set_state(self.draw.state)
            try:
                return (_in_float64(call) if mode is ReplayMode.FLOAT64 else call).rerun()
            except (RuntimeError, IndexError, ValueError, TypeError):
                return None

    def may_race(self) -> bool:
        call = self.call
        if self._scatter:
            return bool(first_elements_of_threads(call, self._scatter))
        return bool(entry_of(call.operator.kernel)) and not all(read.is_cpu for read in call.reads)

    def other_orders(self) -> Iterator[list[Tensor]]:
        if scatter := self._scatter:
            for first in (0, *first_elements_of_threads(self.call, scatter)):
                yield [scatter.from_element(first).view(self.call["self"].shape)]

    def varies_elsewhere(self) -> bool:
        return varies_on_cuda(self.call, self.is_pinned)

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
        return None if self.is_pinned else scatter_of(self.call)


def _in_float64(call: Call) -> Call:
    call = call.mapped(lambda tensor, _role: tensor.double() if tensor.is_floating_point() else tensor)
    is_typed = call["dtype"] is not None and call["dtype"].is_floating_point
    return call.with_arguments(dtype=torch.float64) if is_typed else call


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
        chosen = [old if new is None else torch.empty_like(old).copy_(new) for old, new in zip(parts, given)]
        if tensor.is_sparse:
            return torch.sparse_coo_tensor(chosen[0], chosen[1], tensor.shape, check_invariants=False)
        if parts[0] is not tensor:
            refused.append(tensor)
        return chosen[0]

    substituted = call.mapped(substitute)
    return None if refused else substituted


def _compact(tensor: Tensor, _role: Role) -> Tensor:
    """Saving a view would save all of its storage, which may be the whole data set."""
    return tensor.detach().clone()
