"""Tells which parameters every rank is meant to hold alike. In doubt, a parameter is the rank's own."""

from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel
from torch.utils.weak import WeakIdKeyDictionary

from detcheck._adapters.torch.modules import Modules
from detcheck._recorder.hooks import Function, Hooks


class Replicas:
    """Those under DistributedDataParallel, and those whose gradient the program all-reduces itself."""

    def __init__(self, modules: Modules, hooks: Hooks) -> None:
        self._modules = modules
        self._by_hand: dict[Tensor, None] = WeakIdKeyDictionary()  # type: ignore[assignment]
        # By storage, since `p.grad.data` is another tensor than `p.grad`.
        self._reduced: dict[Any, tuple[int, int]] = WeakIdKeyDictionary()  # type: ignore[assignment]
        if distributed.is_available():
            hooks.wrap(distributed, "all_reduce", self._all_reduce)

    def among(self, parameters: list[Tensor]) -> set[int]:
        """Their addresses."""
        if not (distributed.is_available() and distributed.is_initialized()):
            return set()
        for parameter in parameters:
            gradient = parameter.grad if parameter.is_leaf else None
            if _is_plain(gradient) and self._was_reduced(gradient):
                self._by_hand[parameter] = None
        return {id(parameter) for parameter in self._by_hand} | {
            id(parameter)
            for module in self._modules.of_kind(DistributedDataParallel)
            if _keeps_all_ranks_alike(module)
            for name, parameter in module.module.named_parameters()
            if name not in module.parameters_to_ignore and type(parameter) is torch.nn.Parameter
        }

    def _was_reduced(self, gradient: Any) -> bool:
        start, end = self._reduced.get(gradient.untyped_storage(), (0, 0))
        return bool(start <= gradient.storage_offset() <= end - gradient.numel())

    def _all_reduce(self, original: Function, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(tensor, *args, **kwargs)
        group = args[1] if len(args) > 1 else kwargs.get("group")
        if not torch.compiler.is_compiling() and _is_plain(tensor) and _spans_all_ranks(group):
            start = tensor.storage_offset()
            self._reduced[tensor.untyped_storage()] = (start, start + tensor.numel())
        return result


def _is_plain(tensor: Any) -> bool:
    return type(tensor) is Tensor and tensor.layout is torch.strided and tensor.is_contiguous()


def _spans_all_ranks(group: Any) -> bool:
    return distributed.get_world_size(group) == distributed.get_world_size()


def _keeps_all_ranks_alike(module: DistributedDataParallel) -> bool:
    # Local SGD lets the ranks drift apart on purpose.
    drifts = any(hasattr(state, "start_localSGD_iter") for _hook, state in module._comm_hooks)
    return _spans_all_ranks(module.process_group) and not drifts
