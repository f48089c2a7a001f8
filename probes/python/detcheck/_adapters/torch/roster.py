"""Which tensors an update touches, and their names. Most steps have those of the step before."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from torch import Tensor
from torch.optim import Optimizer

from detcheck._adapters.torch.modules import NamedTensor
from detcheck._adapters.torch.updates import OwnUpdate, Update, gradient_of, slots_of
from detcheck._protocol.records import Part


class Roster:
    def __init__(self, models: list[list[NamedTensor]], updated: dict[int, Tensor] | None) -> None:
        """`updated` is by address. Without it, the models that have gradients count as trained."""
        self._models, self._updated = models, None if updated is None else list(updated)
        trained: dict[int, NamedTensor] = {}
        others: dict[int, NamedTensor] = {}
        for model in models:
            if updated is None:
                is_trained = any(held.tensor.is_leaf and held.tensor.grad is not None for held in model)
            else:
                is_trained = any(id(held.tensor) in updated for held in model)
            for held in model:
                (trained if is_trained else others).setdefault(id(held.tensor), held)
        for position, (address, parameter) in enumerate((updated or {}).items()):
            if address not in trained:
                trained[address] = NamedTensor(f"parameter {position}", parameter, Part.PARAMETER)
        self.trained = list(trained.values())
        self.others = [held for address, held in others.items() if address not in trained]
        self._gradients = [
            NamedTensor(f"grad:{name}", tensor, Part.GRADIENT)
            for name, tensor, part in self.trained
            if (part is Part.PARAMETER if updated is None else id(tensor) in updated)
        ]
        self._slots: tuple[list[object], list[NamedTensor]] | None = None

    def is_for(self, models: list[list[NamedTensor]], updated: dict[int, Tensor] | None) -> bool:
        return models is self._models and updated is not None and list(updated) == self._updated

    def gradients(self, updates: Sequence[Update]) -> tuple[list[NamedTensor], list[Tensor]]:
        """The parameters that have one, under the names of their gradients; and those."""
        named = self._gradients
        if any(isinstance(update, OwnUpdate) for update in updates):
            found = [gradient_of(updates, held.tensor) for held in named]
        else:
            found = [one.grad if one.is_leaf else None for _, one, _ in named]
        present = [one for one in found if one is not None]
        if len(present) < len(named):
            named = [held for held, one in zip(named, found) if one is not None]
        return named, present

    def with_slots(self, updates: Sequence[Update]) -> list[NamedTensor]:
        """Each trained tensor, followed by what the optimizers keep for it."""
        signature = _signature_of(updates)
        if self._slots is None or signature is None or self._slots[0] != signature:
            named = []
            for held in self.trained:
                named.append(held)
                named += (
                    NamedTensor(f"optimizer.{slot}:{held.name}", value, Part.STATE)
                    for update in updates
                    for slot, value in slots_of(update, held.tensor)
                )
            named += (held for update in updates if isinstance(update, OwnUpdate) for held in update.slots)
            self._slots = signature or [], named
        return self._slots[1]


def _signature_of(updates: Sequence[Update]) -> list[object] | None:
    """None unless all that they keep is tensors, which the roster keeps alive."""
    signature: list[object] = []
    for update in updates:
        if not isinstance(update, Optimizer) or not {dict}.issuperset(map(type, update.state.values())):
            return None
        values = list(chain.from_iterable(map(dict.values, update.state.values())))
        if not {Tensor}.issuperset(map(type, values)):
            return None
        signature += (
            *map(id, update.state),
            *chain.from_iterable(update.state.values()),
            *map(id, values),
            None,
        )
    return signature
