"""Lets a replay draw what the op drew, and leaves the program's generators as they were."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.internals import default_generator_of, unobserved
from detcheck._adapters.torch.kernels.mode import runs_on_reference


class Draw(NamedTuple):
    generator: Any
    state: Tensor  # Before the op.

    def has_moved(self) -> bool:
        return not torch.equal(self.state, self.generator.get_state())

    @contextmanager
    def repeated(self) -> Iterator[None]:
        """In the block the generator starts from this state, and afterwards it goes on from where it was."""
        generator = self.generator
        if generator.device.type == "cuda":
            # Setting its state would make cuDNN's next recurrent layer seed its dropout anew.
            kept, restore, double = (
                generator.graphsafe_get_state(),
                generator.graphsafe_set_state,
                generator.clone_state(),
            )
            double.set_state(self.state)
            restore(double)
        else:
            with unobserved():
                kept, restore = generator.get_state(), generator.set_state
            restore(self.state)
        try:
            yield
        finally:
            restore(kept)


def draw_of(call: Call) -> Draw:
    generator = call["generator"]
    if generator is None and runs_on_reference(call.operator):
        generator = torch.default_generator
    elif generator is None:
        tensors = call.targets or call.reads or [value for value in call.args if isinstance(value, Tensor)]
        device = call["device"] or (tensors[0].device if tensors else torch.device("cpu"))
        generator = default_generator_of(device)
    return Draw(generator, generator.get_state())


def generator_states(tensors: Sequence[Tensor]) -> list[Draw]:
    """Of the default generators of the CPU and of these tensors' devices."""
    devices = dict.fromkeys(tensor.device for tensor in tensors if not tensor.is_cpu)
    with unobserved():
        return [
            Draw(one, one.get_state())
            for one in (torch.default_generator, *map(default_generator_of, devices))
        ]


@contextmanager
def keeping_generators(tensors: Sequence[Tensor], starting_from: Sequence[Draw] = ()) -> Iterator[None]:
    """What is drawn in the block leaves them as they were."""
    with ExitStack() as stack:
        for draw in (*generator_states(tensors), *starting_from):
            stack.enter_context(draw.repeated())
        yield
