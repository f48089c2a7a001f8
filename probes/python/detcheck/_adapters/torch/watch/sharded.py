"""Whole copies of the weights that FSDP2 has sharded, with which a rank can do its step again alone."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from detcheck._adapters.torch.internals import (
    MODULE_HOOKS,
    MODULE_TENSORS,
    default_store,
    is_sharded_another_way,
    sharding_of,
    tree_map_only,
)
from detcheck._adapters.torch.watch.guard import Obstacle
from detcheck._adapters.torch.watch.module_state import tree_of

_PARAMETERS = MODULE_TENSORS[0]
_MEETING_SECONDS = 20
_POLL_SECONDS = 0.01
_COPIES = 4  # Weights, gradients, and the sum and the term of a later pass.


class WholeWeights:
    def __init__(self, modules: Sequence[Module]) -> None:
        self.are_gathered = False
        self._modules = list({id(one): one for one in modules}.values())
        self._whole: dict[int, Tensor] = {}
        self._obstacle = "its weights are sharded, and not every rank saw the step go wrong"

    def gather(self, meeting: str) -> None:
        """Every rank does, or none: one that does not come in time, or has no room, calls it off."""
        shards = self._shards()
        if not shards or self.are_gathered:
            return
        size = _COPIES * sum(one.numel() * one.element_size() for one, _ in shards)
        if size > _free_bytes(shards[0][0].device):
            self._obstacle = "its weights are sharded, and do not fit on one device"
            default_store().compare_set(f"{meeting} verdict", "", "off")
        elif _meet(meeting, f"{len(shards)} {size}"):
            with torch.no_grad():
                for shard, dtype in shards:
                    whole = shard.full_tensor().to(dtype or shard.dtype)
                    self._whole[id(shard)] = torch.nn.Parameter(whole, shard.requires_grad)
            self.are_gathered = True

    def stand_in(self, tensor: Tensor) -> Tensor:
        return self._whole.get(id(tensor), tensor)

    def adapt(self, module: Module, attributes: dict[str, Any]) -> None:
        """Takes FSDP out of a module's attributes. Raises Obstacle if that cannot be done."""
        parameters = attributes[_PARAMETERS]
        if is_sharded_another_way(module):
            raise Obstacle("its weights are sharded in a way that takes all ranks for a step")
        for name, parameter in list(parameters.items()):
            if hasattr(parameter, "placements"):
                if id(parameter) not in self._whole:
                    raise Obstacle(self._obstacle if self._shards() else "its tensors are split among ranks")
                parameters[name] = self._whole[id(parameter)]
        if sharding := sharding_of(module):
            if not self.are_gathered:
                raise Obstacle(self._obstacle)
            policy, hook_numbers = sharding
            before, after = (attributes[name] for name in MODULE_HOOKS)
            inputs = policy.param_dtype if policy.cast_forward_inputs else None
            for number in hook_numbers:
                if number in before:
                    before[number] = lambda _module, *given: _cast(given, inputs)
                if number in after:
                    after[number] = lambda _module, _args, result: _cast(result, policy.output_dtype)

    def _shards(self) -> list[tuple[Any, torch.dtype | None]]:
        """With the type that each is used in. An inner module's policy comes before an outer one's."""
        found: dict[int, tuple[Any, torch.dtype | None]] = {}
        for module in self._modules:
            if sharding := sharding_of(module):
                for one in tree_of(module):
                    for parameter in vars(one)[_PARAMETERS].values():
                        if hasattr(parameter, "placements"):
                            found[id(parameter)] = parameter, sharding[0].param_dtype
        return list(found.values())


def _cast(values: Any, dtype: torch.dtype | None) -> Any:
    return tree_map_only(
        Tensor, lambda one: one.to(dtype) if dtype and one.is_floating_point() else one, values
    )


def _meet(meeting: str, what: str) -> bool:
    """Through the job's store, since a collective that some rank never joins would hang the others."""
    store, deadline = default_store(), time.monotonic() + _MEETING_SECONDS
    count, verdict = f"{meeting} {what}", f"{meeting} verdict"
    come = store.add(count, 1)
    while come < torch.distributed.get_world_size():
        if time.monotonic() > deadline or store.check([verdict]):
            return bool(store.compare_set(verdict, "", "off") == b"on")
        time.sleep(_POLL_SECONDS)
        come = store.add(count, 0)
    return bool(store.compare_set(verdict, "", "on") == b"on")


def _free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(torch.cuda.mem_get_info(device)[0] + cached)
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // (4 * ranks_here)
