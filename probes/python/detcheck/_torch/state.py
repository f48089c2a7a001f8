"""Chooses the parameters, gradients and state to probe, and names them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torch import Tensor
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from detcheck._torch.modules import Held, Modules
from detcheck._torch.prober import Prober
from detcheck._torch.replicas import Replicas
from detcheck._wire import REPLICATED, Part, Phase


class TrainingState:
    """The models that an update touches are probed in full, and others only where they change.

    When a discarded model is collected differs from run to run, so being alive must not get it probed.
    """

    def __init__(self, modules: Modules, replicas: Replicas, prober: Prober) -> None:
        self._replicas = replicas
        self._modules = modules
        self._prober = prober
        self._bystanders: dict[Tensor, object] = WeakIdKeyDictionary()  # type: ignore[assignment]

    def trained(self, optimizers: Sequence[Optimizer]) -> list[Held]:
        """With no optimizer, the models that have gradients."""
        return self._divide(optimizers)[0]

    def probe_gradients(self, optimizers: Sequence[Optimizer]) -> None:
        updated = _parameters_of(optimizers)
        for name, tensor, part in self.trained(optimizers):
            is_due = id(tensor) in updated if optimizers else part is Part.PARAMETER
            if is_due and tensor.is_leaf and tensor.grad is not None:
                self._prober.probe(f"grad:{name}", tensor.grad, Part.GRADIENT, Phase.REDUCE)

    def probe_values(self, optimizers: Sequence[Optimizer], phase: Phase) -> None:
        trained, others = self._divide(optimizers)
        replicated = self._replicas.among([held.tensor for held in trained if held.part is Part.PARAMETER])
        for name, tensor, part in trained:
            self._prober.probe(name, tensor, part, phase, flags=REPLICATED * (id(tensor) in replicated))
            for optimizer in optimizers:
                for slot, value in _slots_of(optimizer, tensor):
                    self._prober.probe(f"optimizer.{slot}:{name}", value, Part.STATE, phase)
        for name, tensor, part in others:
            content = self._prober.content_of(tensor)
            if self._bystanders.setdefault(tensor, content) != content:
                self._bystanders[tensor] = content
                self._prober.probe(name, tensor, part, phase)

    def _divide(self, optimizers: Sequence[Optimizer]) -> tuple[list[Held], list[Held]]:
        updated = _parameters_of(optimizers)
        trained: dict[int, Held] = {}
        others: dict[int, Held] = {}
        for model in self._modules.models():
            if optimizers:
                is_trained = any(id(held.tensor) in updated for held in model)
            else:
                is_trained = any(held.tensor.is_leaf and held.tensor.grad is not None for held in model)
            for held in model:
                (trained if is_trained else others).setdefault(id(held.tensor), held)
        for position, (address, parameter) in enumerate(updated.items()):
            if address not in trained:
                trained[address] = Held(f"parameter {position}", parameter, Part.PARAMETER)
        return list(trained.values()), [held for address, held in others.items() if address not in trained]


def _parameters_of(optimizers: Sequence[Optimizer]) -> dict[int, Tensor]:
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return {id(parameter): parameter for group in groups for parameter in group["params"]}


def _slots_of(optimizer: Optimizer, parameter: Tensor) -> Iterator[tuple[str, Tensor]]:
    for slot, value in optimizer.state.get(parameter, {}).items():
        if isinstance(value, Tensor):
            yield slot, value
        elif isinstance(value, (list, tuple)):
            yield from ((f"{slot}.{at}", held) for at, held in enumerate(value) if isinstance(held, Tensor))
