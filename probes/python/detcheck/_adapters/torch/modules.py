"""Finds the program's modules, and gives them and their tensors the names they have in the model."""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import Iterator
from itertools import chain, count
from operator import methodcaller
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules import module as registration
from torch.nn.parallel import DistributedDataParallel

from detcheck._adapters.torch.internals import (
    KERAS_PARAMETERS,
    MODULE_CHILDREN,
    WRAPPED_MODULES,
    children_of,
    own_buffers_of,
    own_parameters_of,
)
from detcheck._adapters.torch.tensors import parts_of
from detcheck._protocol.records import Part
from detcheck._recorder.hooks import Function, Hooks

Kind = TypeVar("Kind", bound=Module)


class NamedTensor(NamedTuple):
    name: str
    tensor: Tensor
    part: Part


_keys_of, _values_of = methodcaller("keys"), methodcaller("values")


class Modules:
    def __init__(self, hooks: Hooks) -> None:
        self._known: dict[int, weakref.ref[Module]] = {}
        self._prefixes: dict[int, str] = {}  # Of models, which keep theirs for life.
        self._paths: dict[int, str] | None = None
        self._models: list[list[int]] = []
        self._tensors: tuple[dict[int, str], list[Any], list[list[NamedTensor]]] | None = None
        self.changes = 0  # Counts the children and tensors that modules have been given.
        hooks.callback(registration.register_module_module_registration_hook(self._on_child).remove)
        hooks.callback(registration.register_module_parameter_registration_hook(self._on_tensor).remove)
        hooks.callback(registration.register_module_buffer_registration_hook(self._on_tensor).remove)
        hooks.wrap(Module, "__setstate__", self._on_copy)

    def add(self, module: Module) -> None:
        address = id(module)
        if address not in self._known:
            self._known[address] = weakref.ref(module, lambda _: self._forget(address))
            self._paths = None

    def add_existing(self) -> None:
        """Those that were built before the probe was attached."""
        gc.collect()
        for thing in gc.get_objects():
            if issubclass(type(thing), Module) and MODULE_CHILDREN in vars(thing):
                self.add(thing)

    def path_of(self, module: Module) -> str:
        return (self._paths or self._named()).get(id(module)) or type(module).__name__

    def name_in(self, module: Module, name: str) -> str:
        """Of one of its own parameters or buffers."""
        return _joined(self._named().get(id(module), ""), name)

    def models(self) -> list[list[NamedTensor]]:
        """The parameters and buffers of each outermost module. It is one list until they change."""
        paths, modules = self._named(), self._alive()
        # Wrappers and casts change these without a word.
        held = [*map(own_parameters_of, modules), *map(own_buffers_of, modules)]
        tensors = list(chain.from_iterable(map(_values_of, held)))
        signature = [*chain.from_iterable(map(_keys_of, held)), *map(id, tensors), *map(type, tensors)]
        if "keras" in sys.modules:  # There it decides the part.
            signature += [one is not None and one.requires_grad for one in tensors]
        known = self._tensors
        if known is None or known[0] is not paths or known[1] != signature:
            models = [list(self._tensors_of(model, paths)) for model in self._models]
            known = self._tensors = paths, signature, models
        return known[2]

    def name_of(self, storage: Any) -> str:
        """Of a parameter, a buffer or a gradient."""
        for name, tensor, _ in chain(*self.models()):
            for prefix, one in (("", tensor), ("grad:", tensor.grad if tensor.is_leaf else None)):
                if one is not None and any(part.untyped_storage() is storage for part in parts_of(one)):
                    return prefix + name
        return ""

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        return [module for module in self._alive() if isinstance(module, kind)]

    def _on_child(self, module: Module, _name: str, _child: Any) -> None:
        # Slicing a ModuleList makes a module. Traced, this would break the program's graph there.
        if not torch.compiler.is_dynamo_compiling():
            self.add(module)
            self._paths = None
            self.changes += 1

    def _on_tensor(self, module: Module, _name: str, _tensor: Any) -> None:
        if not torch.compiler.is_dynamo_compiling():
            self.add(module)
            self.changes += 1

    def _on_copy(self, original: Function, module: Module, state: Any) -> None:
        original(module, state)
        self.add(module)

    def _forget(self, address: int) -> None:
        del self._known[address]
        self._prefixes.pop(address, None)
        self._paths = self._tensors = None

    def _alive(self) -> list[Module]:
        return [module for reference in list(self._known.values()) if (module := reference()) is not None]

    def _named(self) -> dict[int, str]:
        if self._paths is not None:
            return self._paths
        alive = self._alive()
        children = {id(child) for module in alive for child in children_of(module).values()}
        trees = [list(_walk(module, "", set())) for module in alive if id(module) not in children]
        outermost = {id(tree[0][1]) for tree in trees}
        self._prefixes = {
            address: prefix for address, prefix in self._prefixes.items() if address in outermost
        }
        paths: dict[int, str] = {}
        self._models = []
        for tree in sorted(trees, key=len, reverse=True):
            prefix = self._prefix_of(tree[0][1])
            self._models.append([id(module) for _, module in tree if id(module) not in paths])
            for path, module in tree:
                self.add(module)
                paths.setdefault(id(module), _joined(prefix, path))
        self._paths = paths
        return paths

    def _prefix_of(self, model: Module) -> str:
        """Nothing for the first model, and its class for any other."""
        if id(model) not in self._prefixes:
            kind = type(model).__name__
            choices = chain([""] if children_of(model) else [], [kind], (f"{kind}#{n}" for n in count(2)))
            self._prefixes[id(model)] = next(name for name in choices if name not in self._prefixes.values())
        return self._prefixes[id(model)]

    def _tensors_of(self, model: list[int], paths: dict[int, str]) -> Iterator[NamedTensor]:
        for address in model:
            module = self._known[address]() if address in self._known else None
            if module is None:
                continue
            for tensors, part in (
                (own_parameters_of(module), Part.PARAMETER),
                (own_buffers_of(module), Part.STATE),
            ):
                for name, tensor in tensors.items():
                    if tensor is None or torch.nn.parameter.is_lazy(tensor):
                        continue
                    # Keras registers every variable as a parameter, under its whole path.
                    if paths[address].endswith(KERAS_PARAMETERS):
                        yield NamedTensor(name, tensor, part if tensor.requires_grad else Part.STATE)
                    else:
                        yield NamedTensor(_joined(paths[address], name), tensor, part)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


def _walk(module: Module, path: str, seen: set[int]) -> Iterator[tuple[str, Module]]:
    seen.add(id(module))
    yield path, module
    is_parallel = isinstance(module, (DistributedDataParallel, torch.nn.DataParallel))
    for name, child in children_of(module).items():
        if isinstance(child, Module) and id(child) not in seen:
            yield from _walk(
                child, path if is_parallel or name in WRAPPED_MODULES else _joined(path, name), seen
            )
