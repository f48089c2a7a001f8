"""Tells which parameters and buffers every rank is meant to hold alike, as far as one rank can."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import Module
from torch.nn.modules.module import register_module_buffer_registration_hook
from torch.nn.parallel import DistributedDataParallel
from torch.utils.weak import WeakIdKeyDictionary

from detcheck._adapters.torch.internals import (
    MARKS_OF_FSDP_SHARDS,
    NormBase,
    communication_hooks_of,
    own_buffers_of,
    unobserved,
)
from detcheck._adapters.torch.modules import Modules, NamedTensor
from detcheck._adapters.torch.sites import Sites
from detcheck._protocol.records import Part, Sharing
from detcheck._recorder.digest import hash_bytes
from detcheck._recorder.hooks import Function, Hooks

_GATHERS = ("all_gather", "all_gather_into_tensor", "reduce_scatter", "reduce_scatter_tensor")
# By which FSDP, Megatron and DeepSpeed mark their shards.
_MARKS_OF_SHARDS = (*MARKS_OF_FSDP_SHARDS, "tensor_model_parallel", "ds_id", "expert")


class Replicas:
    """Known replicas are the parameters under DistributedDataParallel, and those whose gradient the program
    all-reduces itself. Of other tensors it says what would show that they are no shards.
    """

    def __init__(
        self, modules: Modules, sites: Sites, hooks: Hooks, digest_of: Callable[[Tensor], bytes]
    ) -> None:
        self._modules = modules
        self._sites = sites
        self._digest_of = digest_of
        self._by_hand: dict[Tensor, None] = WeakIdKeyDictionary()  # type: ignore[assignment]
        # By storage, since `p.grad.data` is another tensor than `p.grad`.
        self._reduced: dict[Any, tuple[int, int]] = WeakIdKeyDictionary()  # type: ignore[assignment]
        self._made_as: dict[Module, dict[str, int]] = WeakIdKeyDictionary()  # type: ignore[assignment]
        self._splits_model = False  # Ranks have exchanged more than gradients and single numbers.
        if distributed.is_available():
            hooks.wrap(distributed, "all_reduce", self._all_reduce)
            for name in _GATHERS:
                hooks.wrap(distributed, name, self._gather)
            # Other code tells the point-to-point functions apart by identity, so their groups are watched.
            for name in ("send", "recv", "recv_anysource", "alltoall", "alltoall_base"):
                if hasattr(distributed.ProcessGroup, name):
                    hooks.wrap(distributed.ProcessGroup, name, self._exchange)
            hooks.callback(register_module_buffer_registration_hook(self._on_buffer).remove)

    def describe(self, tensors: list[NamedTensor]) -> dict[int, dict[str, Any]]:
        """The fields for their probes, by their addresses."""
        if not (distributed.is_available() and distributed.is_initialized()):
            return {}
        wrappers = self._modules.of_kind(DistributedDataParallel)
        replicated = self._known_among(
            [held.tensor for held in tensors if held.part is Part.PARAMETER], wrappers
        )
        ignored = {
            id(tensor)
            for wrapper in wrappers
            for name, tensor in (*wrapper.module.named_parameters(), *wrapper.module.named_buffers())
            if name in wrapper.parameters_to_ignore or not _keeps_all_ranks_alike(wrapper)
        }
        in_doubt = Sharing.IF_UPDATED_ALIKE if self._splits_model else Sharing.IF_BEGUN_ALIKE
        fields: dict[int, dict[str, Any]] = {
            id(tensor): {"replica": 0} if id(tensor) in replicated else {"sharing": in_doubt}
            for _, tensor, _ in tensors
            if id(tensor) in replicated or not (id(tensor) in ignored or _is_shard(tensor))
        }
        wrapper_of = {id(module): wrapper for wrapper in wrappers for module in wrapper.module.modules()}
        for module in self._modules.of_kind(Module):
            wrapper = wrapper_of.get(id(module))
            for name, buffer in own_buffers_of(module).items():
                if own := fields.get(id(buffer)):
                    own["made_as"] = 1 if wrapper else self._made_as.get(module, {}).get(name, 0)
                    if isinstance(module, NormBase) or (wrapper and wrapper.broadcast_buffers):
                        own["sharing"] = Sharing.BY_RANK_ON_PURPOSE
                    elif wrapper:
                        own["sharing"] = Sharing.IF_BEGUN_ALIKE
        return fields

    def _known_among(self, parameters: list[Tensor], wrappers: list[DistributedDataParallel]) -> set[int]:
        for parameter in parameters:
            gradient = parameter.grad if parameter.is_leaf else None
            if _is_plain(gradient) and self._was_reduced(gradient):
                self._by_hand[parameter] = None
        return {id(parameter) for parameter in self._by_hand} | {
            id(parameter)
            for module in wrappers
            if _keeps_all_ranks_alike(module)
            for name, parameter in module.module.named_parameters()
            if name not in module.parameters_to_ignore and type(parameter) is torch.nn.Parameter
        }

    def _on_buffer(self, module: Module, name: str, buffer: Tensor | None) -> None:
        """By the first probe, a forward pass has already changed it."""
        if torch.compiler.is_compiling() or not distributed.is_initialized():
            return
        if buffer is not None and _is_plain(buffer) and name not in self._made_as.get(module, {}):
            with unobserved():
                self._made_as.setdefault(module, {})[name] = hash_bytes(self._digest_of(buffer))

    def _exchange(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        self._splits_model = True
        return original(*args, **kwargs)

    def _gather(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            self._splits_model |= any(isinstance(one, Tensor) and one.numel() > 1 for one in args[1:])
        return original(*args, **kwargs)

    def _was_reduced(self, gradient: Any) -> bool:
        start, end = self._reduced.get(gradient.untyped_storage(), (0, 0))
        return bool(start <= gradient.storage_offset() <= end - gradient.numel())

    def _all_reduce(self, original: Function, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and tensor.numel() > 1 and not self._sites.is_after_backward:
            self._splits_model = True
        result = original(tensor, *args, **kwargs)
        group = args[1] if len(args) > 1 else kwargs.get("group")
        if not torch.compiler.is_compiling() and _is_plain(tensor) and _spans_all_ranks(group):
            start = tensor.storage_offset()
            self._reduced[tensor.untyped_storage()] = (start, start + tensor.numel())
        return result


def _is_plain(tensor: Any) -> bool:
    return type(tensor) is Tensor and tensor.layout is torch.strided and tensor.is_contiguous()


def _is_shard(tensor: Any) -> bool:
    is_split = not all(placement.is_replicate() for placement in getattr(tensor, "placements", ()))
    return is_split or any(getattr(tensor, mark, False) is not False for mark in _MARKS_OF_SHARDS)


def _spans_all_ranks(group: Any) -> bool:
    return distributed.get_world_size(group) == distributed.get_world_size()


def _keeps_all_ranks_alike(module: DistributedDataParallel) -> bool:
    # Local SGD lets the ranks drift apart on purpose.
    drifts = any(hasattr(state, "start_localSGD_iter") for _hook, state in communication_hooks_of(module))
    return _spans_all_ranks(module.process_group) and not drifts
