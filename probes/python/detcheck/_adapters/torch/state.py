"""Chooses the parameters, gradients and state to probe, and names them."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from detcheck._adapters.torch.modules import Modules, NamedTensor
from detcheck._adapters.torch.named_tensors import Prober
from detcheck._adapters.torch.replicas import Replicas
from detcheck._protocol.wire import REPLICATED, Part, Phase, is_finite


class TrainingState:
    """The models that an update touches are probed in full, and others only where they change.

    When a discarded model is collected differs from run to run, so being alive must not get it probed,
    unless all are wanted; the discarded ones are then collected first.
    """

    def __init__(self, modules: Modules, replicas: Replicas, prober: Prober, probes_all: bool) -> None:
        self.probes_all = probes_all
        self._replicas = replicas
        self._modules = modules
        self._prober = prober
        self._bystanders: dict[Tensor, bytes] = WeakIdKeyDictionary()  # type: ignore[assignment]
        # What was there at the latest probing, with its digest. The program may drop it before it ends.
        self._latest: dict[int, tuple[NamedTensor, bytes]] = {}

    def trained(self, optimizers: Sequence[Optimizer]) -> list[NamedTensor]:
        """With no optimizer, the models that have gradients."""
        return self._divide(optimizers)[0]

    def probe_gradients(self, optimizers: Sequence[Optimizer]) -> bool:
        """Returns whether they are all finite."""
        updated = _parameters_of(optimizers)
        digests = []
        for name, tensor, part in self.trained(optimizers):
            is_due = id(tensor) in updated if optimizers else part is Part.PARAMETER
            if is_due and tensor.is_leaf and tensor.grad is not None:
                digests.append(self._prober.probe(f"grad:{name}", tensor.grad, Part.GRADIENT, Phase.REDUCE))
        return all(map(is_finite, digests))

    def has_finite_gradients(self) -> bool:
        gradients = (tensor.grad for _, tensor, _ in self.trained([]) if tensor.is_leaf)
        return all(is_finite(self._prober.digest_of(one)) for one in gradients if one is not None)

    def probe_values(self, optimizers: Sequence[Optimizer], phase: Phase) -> bool:
        """Returns whether there are parameters, and each is as it was at the latest probing."""
        if self.probes_all and any(
            id(held.tensor) not in self._latest for held in self._divide(optimizers)[1]
        ):
            gc.collect()
        trained, others = self._divide(optimizers)
        replicated = self._replicas.among([held.tensor for held in trained if held.part is Part.PARAMETER])
        before, self._latest = self._latest, {}

        def probe(held: NamedTensor) -> None:
            flags = REPLICATED * (id(held.tensor) in replicated)
            self._latest[id(held.tensor)] = held, self._prober.probe(*held, phase, flags=flags)

        for held in trained:
            probe(held)
            for optimizer in optimizers:
                for slot, value in _slots_of(optimizer, held.tensor):
                    probe(NamedTensor(f"optimizer.{slot}:{held.name}", value, Part.STATE))
        for held in others:
            digest = self._prober.digest_of(held.tensor)
            self._latest[id(held.tensor)] = held, digest
            if self.probes_all or self._bystanders.setdefault(held.tensor, digest) != digest:
                self._bystanders[held.tensor] = digest
                probe(held)
        now = {key: digest for key, (held, digest) in self._latest.items() if held.part is Part.PARAMETER}
        return bool(now) and all(key in before and before[key][1] == digest for key, digest in now.items())

    def probe_if_spoilt(self) -> bool:
        """Probes what was there at the latest probing, if any of it has since got a NaN or Inf."""
        # A buffer that is assigned anew is another tensor under the same name.
        current = {held.name: held for model in self._modules.models() for held in model}
        latest = [(current.get(held.name, held), digest) for held, digest in self._latest.values()]
        if all((now := self._prober.digest_of(held.tensor)) == old or is_finite(now) for held, old in latest):
            return False
        for held, _ in latest:
            self._prober.probe(*held, Phase.UPDATE)
        return True

    def _divide(self, optimizers: Sequence[Optimizer]) -> tuple[list[NamedTensor], list[NamedTensor]]:
        updated = _parameters_of(optimizers)
        trained: dict[int, NamedTensor] = {}
        others: dict[int, NamedTensor] = {}
        for model in self._modules.models():
            if optimizers:
                is_trained = any(id(held.tensor) in updated for held in model)
            else:
                is_trained = any(held.tensor.is_leaf and held.tensor.grad is not None for held in model)
            for held in model:
                (trained if is_trained else others).setdefault(id(held.tensor), held)
        for position, (address, parameter) in enumerate(updated.items()):
            if address not in trained:
                trained[address] = NamedTensor(f"parameter {position}", parameter, Part.PARAMETER)
        return list(trained.values()), [held for address, held in others.items() if address not in trained]


def leaves_of(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The tensors whose `grad` a backward pass from these fills."""
    waiting: list[Any] = [output.grad_fn for output in outputs]
    seen: dict[Any, None] = {}
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen[node] = None
            waiting.extend(following for following, _ in node.next_functions)
    return [node.variable for node in seen if type(node).__name__ == "AccumulateGrad"]


def _parameters_of(optimizers: Sequence[Optimizer]) -> dict[int, Tensor]:
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return {id(parameter): parameter for group in groups for parameter in group["params"]}


def _slots_of(optimizer: Optimizer, parameter: Tensor) -> Iterator[tuple[str, Tensor]]:
    for slot, value in optimizer.state.get(parameter, {}).items():
        if isinstance(value, Tensor):
            yield slot, value
        elif isinstance(value, (list, tuple)):
            yield from ((f"{slot}.{at}", held) for at, held in enumerate(value) if isinstance(held, Tensor))
