"""Chooses the parameters, gradients and state to probe, and names them."""

import gc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.modules import Modules, NamedTensor
from detcheck._adapters.torch.replicas import Replicas
from detcheck._protocol.records import Part, Phase
from detcheck._protocol.uses import is_finite
from detcheck._recorder.adapter import TrainingState
from detcheck._recorder.digest import hash_bytes
from detcheck._recorder.probes import LOSS_SCALE, Probes


class TorchState(TrainingState):
    """The models that an update touches are probed in full, and others only where they change.

    When a discarded model is collected differs from run to run, so being alive must not get it probed,
    unless all are wanted; the discarded ones are then collected first.
    """

    def __init__(
        self, modules: Modules, replicas: Replicas, memory: Memory, probes: Probes, probes_all: bool
    ) -> None:
        self._probes_all = probes_all
        self._memory = memory
        self._replicas = replicas
        self._modules = modules
        self._probes = probes
        self._bystanders: dict[Tensor, bytes] = WeakIdKeyDictionary()  # type: ignore[assignment]
        # What was there at the latest probing, with its digest. The program may drop it before it ends.
        self._latest: dict[int, tuple[NamedTensor, bytes]] = {}
        self._learned: list[NamedTensor] = []  # Kept alive for the end of a run that takes no step.
        self._first_versions: list[int] = []  # Of their parameters, at the first backward pass.
        self.scaler: Any = None  # The one that this step has used.

    def learn(self, leaves: Callable[[], list[Tensor]], *, has_gradients: bool) -> None:
        """Until the first step, notes what a backward pass would train: its models, or else its leaves."""
        self._learned = (has_gradients and self.trained([])) or [
            NamedTensor(f"parameter {at}", leaf, Part.PARAMETER) for at, leaf in enumerate(leaves())
        ]
        if has_gradients:
            self._first_versions = self._first_versions or self._versions()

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
                digests.append(self._probes.probe(f"grad:{name}", tensor.grad, Part.GRADIENT, Phase.REDUCE))
        return all(map(is_finite, digests))

    def has_finite_gradients(self) -> bool:
        gradients = (tensor.grad for _, tensor, _ in self.trained([]) if tensor.is_leaf)
        return all(self._probes.is_finite(one) for one in gradients if one is not None)

    def probe_before_update(self, update: Optimizer, phase: Phase, is_first_in_step: bool) -> None:
        self._probe_values([update], phase)

    def probe_after_step(self, updates: list[Optimizer]) -> bool:
        is_unchanged = self._probe_values(list(dict.fromkeys(updates)), Phase.UPDATE)
        if self.scaler is not None:
            self._probes.probe(LOSS_SCALE, self.scaler._scale, Part.STATE, Phase.UPDATE)
        self.scaler, self._learned = None, []
        return is_unchanged

    def has_gone_nonfinite(self) -> bool:
        digests = ((self._probes.digest_of(held.tensor), old) for held, old in self._latest_now())
        return any(now != old and not is_finite(now) for now, old in digests)

    def probe_all(self) -> None:
        for held in self._learned or [held for held, _ in self._latest_now()]:
            self._probes.probe(*held, Phase.UPDATE)

    def probe_waiting_gradients(self) -> bool:
        """Without a gate, a NaN or Inf in an unfinished accumulation would reach the next update."""
        if self._learned and self._first_versions != self._versions():
            return False  # The program updates them by hand.
        gradients = {
            name: tensor.grad for name, tensor, _ in self._learned or self.trained([]) if tensor.is_leaf
        }
        bad = {
            name: one
            for name, one in gradients.items()
            if one is not None and not self._probes.is_finite(one)
        }
        for name, gradient in bad.items():
            self._probes.probe(f"grad:{name}", gradient, Part.STATE, Phase.UPDATE)
        return bool(bad)

    def generator_state(self) -> int:
        states = [torch.default_generator.get_state()]
        if self._memory.device == "cuda":
            states.append(torch.cuda.get_rng_state())
        return hash_bytes(b"".join(map(self._probes.digest_of, states)))

    def _probe_values(self, optimizers: Sequence[Optimizer], phase: Phase) -> bool:
        """Returns whether there are parameters, and each is as it was at the latest probing."""
        if self._probes_all and any(
            id(held.tensor) not in self._latest for held in self._divide(optimizers)[1]
        ):
            gc.collect()
        trained, others = self._divide(optimizers)
        replicated = self._replicas.among([held.tensor for held in trained if held.part is Part.PARAMETER])
        before, self._latest = self._latest, {}

        def probe(held: NamedTensor) -> None:
            replica = 0 if id(held.tensor) in replicated else None
            self._latest[id(held.tensor)] = held, self._probes.probe(*held, phase, replica)

        for held in trained:
            probe(held)
            for optimizer in optimizers:
                for slot, value in _slots_of(optimizer, held.tensor):
                    probe(NamedTensor(f"optimizer.{slot}:{held.name}", value, Part.STATE))
        for held in others:
            digest = self._probes.digest_of(held.tensor)
            self._latest[id(held.tensor)] = held, digest
            if self._probes_all or self._bystanders.setdefault(held.tensor, digest) != digest:
                self._bystanders[held.tensor] = digest
                probe(held)
        now = {key: digest for key, (held, digest) in self._latest.items() if held.part is Part.PARAMETER}
        return bool(now) and all(key in before and before[key][1] == digest for key, digest in now.items())

    def _latest_now(self) -> list[tuple[NamedTensor, bytes]]:
        """A buffer that is assigned anew is another tensor under the same name."""
        current = {held.name: held for model in self._modules.models() for held in model}
        return [(current.get(held.name, held), digest) for held, digest in self._latest.values()]

    def _versions(self) -> list[int]:
        return [held.tensor._version for held in self._learned if held.part is Part.PARAMETER]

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
