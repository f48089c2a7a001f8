"""What modules held as a call began, and the stand-ins with which the call is made again."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from detcheck._adapters.torch.internals import (
    MODULE_CHILDREN,
    MODULE_HOOKS,
    MODULE_TENSORS,
    communication_hooks_of,
    foreach_mul,
    tree_map_only,
    unobserved,
    version_of,
)
from detcheck._adapters.torch.modules import Modules
from detcheck._adapters.torch.tensors import is_freed, is_plain_strided
from detcheck._recorder.python_state import PythonState, is_container

_BUFFERS = MODULE_TENSORS[1]
# A larger buffer is copied only if it has been written to, beyond being loaded. Most are masks and tables.
_ALWAYS_COPIED = 1 << 16
_MOST_TREES = 1 << 12


def tree_of(module: Module) -> list[Module]:
    modules, seen = [module], {id(module)}
    for one in modules:
        for child in one.__dict__[MODULE_CHILDREN].values():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                modules.append(child)
    return modules


class Tree(NamedTuple):
    """A module with all in it."""

    modules: list[Module]
    with_buffers: list[int]  # Positions among those.

    @classmethod
    def of(cls, module: Module) -> Tree:
        modules = tree_of(module)
        return cls(modules, [at for at, one in enumerate(modules) if vars(one)[_BUFFERS]])


class Trees:
    """Saves walking a model in each step, and does not keep it alive."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._changes = 0
        self._known: dict[int, tuple[list[weakref.ref[Module]], list[int]]] = {}

    def of(self, module: Module) -> Tree:
        if self._changes != self._modules.changes or len(self._known) > _MOST_TREES:
            self._changes, self._known = self._modules.changes, {}
        references, with_buffers = self._known.get(id(module), ([], []))
        members: list[Any] = [reference() for reference in references]
        if members and members[0] is module and None not in members:
            return Tree(members, with_buffers)
        tree = Tree.of(module)
        self._known[id(module)] = list(map(weakref.ref, tree.modules)), tree.with_buffers
        return tree


class ModuleState:
    """The attributes of a module and of all in it, with copies of the buffers that training changes."""

    __slots__ = ("attributes", "modules", "with_buffers")

    def __init__(self, tree: Tree) -> None:
        self.modules = tree.modules
        self.with_buffers = [tree.modules[at] for at in tree.with_buffers]
        self.attributes = list(map(dict.copy, map(vars, tree.modules)))
        changing: dict[Any, list[tuple[dict[str, Any], str]]] = {}
        for at in tree.with_buffers:
            own = self.attributes[at]
            buffers = own[_BUFFERS] = dict(own[_BUFFERS].items())
            for name, buffer in buffers.items() if own.get("training") else ():
                if _may_change(buffer):
                    changing.setdefault((buffer.device, buffer.dtype), []).append((buffers, name))
        for places in changing.values():
            with unobserved():
                copies = foreach_mul([buffers[name] for buffers, name in places], 1)
            for (buffers, name), copied in zip(places, copies):
                buffers[name] = copied

    def buffers_by(self, name_in: Callable[[Module, str], str]) -> Iterator[tuple[str, Tensor]]:
        for module, attributes in zip(self.modules, self.attributes):
            yield from ((name_in(module, name), one) for name, one in attributes[_BUFFERS].items())


def _may_change(buffer: Any) -> bool:
    if type(buffer) is not Tensor or buffer.layout is not torch.strided or buffer.is_inference():
        return False
    is_number = buffer.element_size() > 1 and not buffer.is_quantized and not buffer.requires_grad
    return is_number and not is_freed(buffer) and (buffer.numel() <= _ALWAYS_COPIED or version_of(buffer) > 1)


class StandIns(ExitStack):
    """Gives modules other attributes for a while, so that nothing that they note stays with the job."""

    def __init__(self, python: PythonState, adapt: Callable[[Module, dict[str, Any]], None]) -> None:
        """`adapt` may change the attributes that a module is about to get."""
        super().__init__()
        self.is_shared = False  # The job's gradients were averaged with those of other ranks.
        self.doubt = ""
        self._python = python
        self._adapt = adapt
        self._covered: set[int] = set()

    def rewind(self, state: ModuleState) -> None:
        for module, attributes in zip(state.modules, state.attributes):
            self._cover(module, attributes)

    def cover(self, module: Module) -> None:
        """For one that no state has held. It is taken as it is now."""
        if id(module) not in self._covered:
            for one in tree_of(module):
                if id(one) not in self._covered:
                    self._cover(one, vars(one))

    def _cover(self, module: Module, attributes: dict[str, Any]) -> None:
        present, is_first = vars(module), id(module) not in self._covered
        if is_first:
            self._covered.add(id(module))
            self.callback(object.__setattr__, module, "__dict__", present)
            self._keep_beyond(module, attributes)

        def stand_in(name: str, value: Any) -> Any:
            # The graph of an earlier call is the job's, and this playback may have built its own.
            if isinstance(value, Tensor) and value.grad_fn is not None:
                return value.detach() if is_first else present.get(name)
            return copy.copy(value) if is_container(value) else value

        own = {name: stand_in(name, value) for name, value in attributes.items()}
        if isinstance(module, DistributedDataParallel):
            self.is_shared = True
            if communication_hooks_of(module):
                self.doubt = "a hook of DistributedDataParallel was left out"
            own["forward"] = _without_exchange(module)
        if any(kind.__name__ == "LightningModule" for kind in type(module).__mro__):
            # What it logs goes into the trainer's averages, which checkpoints and schedules depend on.
            own["log"] = own["log_dict"] = _log_nothing
        self._adapt(module, own)
        object.__setattr__(module, "__dict__", own)

    def _keep_beyond(self, module: Module, attributes: dict[str, Any]) -> None:
        """What its code can reach and change, besides its own attributes."""
        self._python.keep_variables_of(type(module).forward)
        for name in MODULE_HOOKS:
            for hook in attributes.get(name, {}).values():
                if not isinstance(getattr(hook, "__self__", hook), Module):
                    self._python.keep_variables_of(hook)
        for value in attributes.values():
            if not isinstance(value, (Tensor, Module)):
                self._python.keep_attributes_of(value)
        for name in MODULE_TENSORS:
            for tensor in attributes[name].values():
                if is_plain_strided(tensor):
                    self.callback(_restore_data, tensor, tensor.data)


def _restore_data(tensor: Tensor, data: Tensor) -> None:
    """Assigning to `.data` is no op."""
    if tensor.data_ptr() != data.data_ptr():
        tensor.data = data


def _log_nothing(*_args: Any, **_kwargs: Any) -> None:
    pass


def _without_exchange(parallel: DistributedDataParallel) -> Callable[..., Any]:
    def forward(*args: Any, **kwargs: Any) -> Any:
        if parallel.device_ids:
            args, kwargs = tree_map_only(Tensor, lambda one: one.to(parallel.device), (args, kwargs))
        return parallel.module(*args, **kwargs)

    return forward
