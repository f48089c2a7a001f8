"""Notices parameters, buffers and optimizers' state that turn to NaN or Inf. Call it unobserved."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module

from detcheck._adapters.torch.internals import own_buffers_of
from detcheck._adapters.torch.modules import Modules
from detcheck._adapters.torch.tensors import is_plain_strided
from detcheck._adapters.torch.watch.norms import Norms, without_overflow
from detcheck._adapters.torch.watch.tape import frames_here
from detcheck._protocol.records import Part, Spoilage, Spoiled

_FINITE, _HAS_INF, _HAS_NAN = range(3)
_MOST_ACCUMULATORS = 1 << 14


class Look(NamedTuple):
    """At some tensors. It is judged when the next wait for the device has read its norms."""

    names: Sequence[str]
    tensors: Callable[[], Sequence[Tensor | None]]  # As they are by then.
    norms: Norms
    part: Part
    how: Spoilage
    first_step: int  # Of those that have passed since they were last looked at.
    last_step: int
    may_be_unused: bool = False  # Then what they hold when they are first seen is no fault.


def look_at(named: dict[str, Tensor], part: Part, how: Spoilage, first_step: int, last_step: int) -> Look:
    tensors = list(named.values())
    return Look(list(named), tensors.copy, Norms(tensors), part, how, first_step, last_step)


def buffers_of(members: Iterable[Module], modules: Modules) -> Iterator[tuple[str, Tensor]]:
    for module in members:
        for name, buffer in own_buffers_of(module).items():
            if buffer is not None and buffer.is_floating_point():
                yield modules.name_in(module, name), buffer


class Accumulators:
    """The tensors that the program adds to between steps, such as an average of the weights."""

    def __init__(self) -> None:
        self.step = 0
        # By address: the tensor, the frames of the addition, and the first and the latest step with one.
        self._known: dict[int, tuple[weakref.ref[Tensor], Any, int, int]] = {}

    def note(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            if not is_plain_strided(tensor) or tensor.numel() < 2:
                continue
            known = self._known.get(address := tensor.data_ptr())
            if known and known[0]() is tensor:
                self._known[address] = (*known[:3], self.step)
            elif len(self._known) < _MOST_ACCUMULATORS:
                self._known[address] = (weakref.ref(tensor), frames_here(), self.step, self.step)

    def lasting(self) -> list[Tensor]:
        """Those that several steps have added to."""
        alive = {at: (one, rest) for at, (own, *rest) in self._known.items() if (one := own()) is not None}
        self._known = {
            at: known for at, known in self._known.items() if at in alive or known[3] >= self.step - 1
        }
        return [one for one, (_, first, last) in alive.values() if first < last]

    def frames_of(self, tensor: Tensor | None) -> Any:
        if tensor is None or not is_plain_strided(tensor):
            return None
        return self._known.get(tensor.data_ptr(), (None, None))[1]


class Weights:
    def __init__(self) -> None:
        self.bad_parameters: set[str] = set()
        self._badness: dict[str, int] = {}  # Of those that are not finite.
        self._seen: set[str] = set()

    def judge(self, look: Look, norms: list[float]) -> list[Spoiled]:
        """Those that are worse than they were."""
        spoiled = []
        if self._badness or not math.isfinite(sum(norms)):
            for name, norm in zip(look.names, without_overflow(norms, look.tensors())):
                badness = _FINITE if math.isfinite(norm) else _HAS_NAN if math.isnan(norm) else _HAS_INF
                if badness > self._badness.pop(name, _FINITE) and not self._is_as_given(name, badness, look):
                    spoiled.append(
                        Spoiled(
                            name, look.part, badness == _HAS_NAN, look.how, look.first_step, look.last_step
                        )
                    )
                    if look.part is Part.PARAMETER:
                        self.bad_parameters.add(name)
                if badness:
                    self._badness[name] = badness
                else:
                    self.bad_parameters.discard(name)
        self._seen.update(look.names)
        return spoiled

    def _is_as_given(self, name: str, badness: int, look: Look) -> bool:
        """An Inf from the start is a mask or a bound."""
        if name in self._seen or look.how is Spoilage.UPDATE:
            return False
        return badness == _HAS_INF or look.may_be_unused
