"""Runs a call again as it ran, or as it would elsewhere, and leaves the program as it was."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.pins import deterministic
from detcheck._protocol.settings import Side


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


class Execution(NamedTuple):
    call: Call  # On its operands as they were before it ran.
    is_pinned: bool
    draw: Draw | None

    def again(self, side: Side | None = None) -> list[Tensor] | None:
        """What it writes, or None if the op refuses."""
        with ExitStack() as stack:
            if self.is_pinned or (side and side.reference):
                stack.enter_context(deterministic)
            if side and side.threads and side.threads != torch.get_num_threads():
                stack.callback(_set_threads, torch.get_num_threads())
                _set_threads(side.threads)
            if self.draw:
                stack.callback(self.draw.generator.set_state, self.draw.generator.get_state())
                self.draw.generator.set_state(self.draw.state)
            try:
                return self.call.rerun()
            except (RuntimeError, IndexError, ValueError, TypeError):
                return None


# Not torch.set_num_threads, which the probe watches for the program's own calls.
_set_threads: Any = torch._C.set_num_threads
