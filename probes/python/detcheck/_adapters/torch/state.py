"""Chooses the parameters, gradients and state to probe, and names them."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from detcheck._adapters.torch.internals import loss_scale_of, version_of
from detcheck._adapters.torch.loose_state import LooseState
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.modules import Modules, NamedTensor
from detcheck._adapters.torch.replicas import Replicas
from detcheck._adapters.torch.roster import Roster
from detcheck._adapters.torch.tensors import all_parts_of
from detcheck._adapters.torch.updates import OwnUpdate, Update, frozen_by, parameters_of
from detcheck._protocol.pending import is_pending, resolved
from detcheck._protocol.records import Found, Part, Phase
from detcheck._protocol.uses import has_nans, is_finite
from detcheck._recorder.adapter import TrainingState
from detcheck._recorder.digest import hash_bytes
from detcheck._recorder.probes import LOSS_SCALE, Probes
from detcheck._recorder.recorder import Recorder

_tensor_of = itemgetter(1)


class TorchState(TrainingState):
    """The models that an update touches are probed in full, and others only where they change.

    When a discarded model is collected differs from run to run, so being alive must not get it probed,
    unless all are wanted; the discarded ones are then collected first.
    """

    def __init__(
        self, recorder: Recorder, modules: Modules, replicas: Replicas, memory: Memory, probes: Probes
    ) -> None:
        self._recorder = recorder
        self._probes_all = recorder.settings.probes_all_state
        self._loose = LooseState(probes.queue_digest, self._probes_all)
        self._memory = memory
        self._replicas = replicas
        self._modules = modules
        self._probes = probes
        self._bystanders: dict[Tensor, bytes] = WeakIdKeyDictionary()  # type: ignore[assignment]
        # What was there at the latest probing, with its digest. The program may drop it before it ends.
        self._latest: dict[int, tuple[NamedTensor, bytes]] = {}
        self._learned: list[NamedTensor] = []  # Kept alive for the end of a run that takes no step.
        self._first_versions: list[int] = []  # Of their parameters, at the first backward pass.
        self._roster: Roster | None = None  # The latest.
        self.scaler: Any = None  # The one that this step has used.

    @property
    def has_updated(self) -> bool:
        """Otherwise another framework takes the steps."""
        return bool(self._latest)

    def learn(self, leaves: Callable[[], list[Tensor]], *, has_gradients: bool) -> None:
        """Until the first step, notes what a backward pass would train: its models, or else its leaves."""
        self._learned = (has_gradients and self.trained([])) or [
            NamedTensor(f"parameter {at}", leaf, Part.PARAMETER) for at, leaf in enumerate(leaves())
        ]
        if has_gradients:
            self._first_versions = self._first_versions or self._versions()

    def trained(self, optimizers: Sequence[Update]) -> list[NamedTensor]:
        """With no optimizer, the models that have gradients."""
        return self._roster_of(optimizers).trained

    def probe_gradients(self, optimizers: Sequence[Update]) -> list[bytes]:
        """Returns their digests."""
        named, gradients = self._roster_of(optimizers).gradients(optimizers)
        fields = {address: {"is_frozen": True} for address in frozen_by(optimizers)}
        return self._probes.probe_each(named, gradients, Phase.REDUCE, fields)

    def has_finite_gradients(self) -> bool:
        gradients = (tensor.grad for _, tensor, _ in self.trained([]) if tensor.is_leaf)
        return all(map(is_finite, self._probes.digests_of(one for one in gradients if one is not None)))

    def probe_before_update(self, update: Update, phase: Phase, is_first_in_step: bool) -> None:
        self._probe_values([update], phase)

    def probe_after_step(self, updates: list[Update]) -> bool:
        updates = list(dict.fromkeys(updates))
        is_by_hand = any(isinstance(update, OwnUpdate) and update.is_by_hand for update in updates)
        before = self._latest
        self._probe_values(updates, Phase.UPDATE, with_rest=not is_by_hand)
        if self.scaler is not None:
            self._probes.probe(LOSS_SCALE, loss_scale_of(self.scaler), Part.STATE, Phase.UPDATE)
        self.scaler, self._learned = None, []
        are_unchanged = (
            key in before and resolved(before[key][1]) == resolved(digest) and not has_nans(digest)
            for key, (held, digest) in self._latest.items()
            if held.part is Part.PARAMETER
        )
        return next(are_unchanged, False) and all(are_unchanged)

    def probe_all_but_updated(self, update: Update) -> None:
        self._probe_values([update], Phase.UPDATE, with_updated=False)

    def probe_late_changes(self) -> None:
        for held, digest in self._latest_now():
            if not is_finite(digest) and self._probes.is_finite(held.tensor):
                self._probes.probe(*held, Phase.UPDATE, is_compared=False)
        self._probe_loose(Phase.UPDATE)

    def known(self) -> tuple[dict[int, str], set[bytes]]:
        """The storages of parameters and state, with names for the loose ones; and their probed values."""
        names = {
            id(part.untyped_storage()): ""
            for held, _ in self._latest_now()
            for part in all_parts_of(held.tensor)
        }
        loose = self._loose.current()
        names |= {
            id(one.tensor.untyped_storage()): one.name for one in loose if one.is_compared or self._probes_all
        }
        digests = self._probes.digests_of(one.tensor for one in loose if one.is_compared)
        return names, {*digests, *(resolved(digest) for _, digest in self._latest.values())}

    def has_gone_nonfinite(self) -> bool:
        latest = self._latest_now()
        digests = self._probes.digests_of(held.tensor for held, _ in latest)
        return any(now != resolved(old) and not is_finite(now) for now, (_, old) in zip(digests, latest))

    def probe_all(self) -> None:
        for held in self._learned or [held for held, _ in self._latest_now()]:
            self._probes.probe(*held, Phase.UPDATE)
        self._probe_loose(Phase.UPDATE)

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
        states = [one.get_state() for one in (torch.default_generator, *self._memory.devices.generators())]
        return hash_bytes(b"".join(map(self._probes.digest_of, states)))

    def _probe_values(
        self, optimizers: Sequence[Update], phase: Phase, *, with_updated: bool = True, with_rest: bool = True
    ) -> None:
        if self._probes_all and any(
            id(held.tensor) not in self._latest for held in self._roster_of(optimizers).others
        ):
            gc.collect()
        roster = self._roster_of(optimizers)
        trained, others, sharing = roster.trained, roster.others, self._replicas.describe(roster.trained)
        before, self._latest = self._latest, {}

        due = roster.with_slots(optimizers)
        if not (with_updated and with_rest):
            updated = parameters_of(optimizers)
            for held in due:
                key = id(held.tensor)
                if not (with_updated if key in updated else with_rest):
                    self._latest[key] = before.get(key) or (held, self._probes.queue_digest(held.tensor))
            due = [held for held in due if id(held.tensor) not in self._latest]
        if with_rest and self._probes_all:
            due = due + others
        tensors = list(map(_tensor_of, due))
        self._latest.update(
            zip(map(id, tensors), zip(due, self._probes.probe_each(due, tensors, phase, sharing)))
        )
        for held in () if with_rest and self._probes_all else others:
            self._latest[id(held.tensor)] = held, self._probes.queue_digest(held.tensor)
            if with_rest:
                self._probe_if_changed(*self._latest[id(held.tensor)], phase)
        if with_rest and self._recorder.threads.current.number == 0:
            if self._loose.is_due(self._recorder.step):
                parameters = [held.tensor for held in trained if held.part is Part.PARAMETER]
                self._loose.search((held.tensor for held, _ in self._latest.values()), parameters)
            self._probe_loose(phase)

    def _probe_if_changed(self, held: NamedTensor, digest: bytes, phase: Phase) -> None:
        before, self._bystanders[held.tensor] = self._bystanders.get(held.tensor, digest), digest
        if before is digest:
            return
        if is_pending(digest):
            self._probes.probe(*held, phase, only_if=lambda: resolved(before) != resolved(digest))
        elif resolved(before) != digest:
            self._probes.probe(*held, phase)

    def _probe_loose(self, phase: Phase) -> None:
        for name, tensor, is_compared in self._loose.current():
            self._probes.probe(
                name, tensor, Part.STATE, phase, found=Found.BY_VARIABLE, is_compared=is_compared
            )

    def _latest_now(self) -> list[tuple[NamedTensor, bytes]]:
        """A buffer that is assigned anew is another tensor under the same name."""
        current = {held.name: held for model in self._modules.models() for held in model}
        return [(current.get(held.name, held), digest) for held, digest in self._latest.values()]

    def _versions(self) -> list[int]:
        return [version_of(held.tensor) for held in self._learned if held.part is Part.PARAMETER]

    def _roster_of(self, optimizers: Sequence[Update]) -> Roster:
        models, updated = self._modules.models(), parameters_of(optimizers) if optimizers else None
        if self._roster is None or not self._roster.is_for(models, updated):
            self._roster = Roster(models, updated)
        return self._roster


def leaves_of(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The tensors whose `grad` a backward pass from these fills."""
    return [node.variable for node in nodes_behind(outputs) if type(node).__name__ == "AccumulateGrad"]


def nodes_behind(outputs: Sequence[Tensor]) -> list[Any]:
    waiting: list[Any] = [output.grad_fn for output in outputs]
    seen: dict[Any, None] = {}
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen[node] = None
            waiting.extend(following for following, _ in node.next_functions)
    return list(seen)
