"""Finds state that no module or optimizer has registered, by way of the program's variables."""

from __future__ import annotations

import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from inspect import CO_OPTIMIZED
from types import FrameType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.internals import (
    MODULE_CHILDREN,
    MODULE_TENSORS,
    is_functorch_tensor,
    keep_attributes_of,
)
from detcheck._adapters.torch.tensors import PLAIN_TYPES, parts_of, storage_of
from detcheck._protocol.pending import resolved
from detcheck._recorder.place import Owner, owner_of_code

# A search looks at this many objects, the nearest first, and goes no deeper than this.
_MOST_OBJECTS = 20_000
_DEEPEST = 5
_LONGEST_LIST = 4096
# Anything larger than this, and than every parameter, is taken for data.
_MOST_ELEMENTS = 1 << 22
_SEARCHED_STEPS = 4  # After these, the steps that are powers of two.
_REGISTERED = {*MODULE_TENSORS, "param_groups"}
_SEQUENCES = (list, tuple, deque)
_ATOMS = {int, float, bool, str, bytes, type(None), type, ModuleType}
_identities = itertools.count()


class LooseTensor(NamedTuple):
    name: str
    tensor: Tensor
    # One of a parameter's shape, such as an average, is written whole. A queue may be partly uninitialised.
    is_compared: bool


class _Sighting(NamedTuple):
    tensor: Tensor
    path: tuple[Any, ...]  # The variable, and the keys from there.
    siblings: int  # The size of its container; 0 if a variable holds it.
    holder: Any


@dataclass(frozen=True)
class _Position:
    """Stands for a key that is no name, such as a parameter."""

    at: int

    def __str__(self) -> str:
        return str(self.at)


class _Before(NamedTuple):
    identity: int
    holder: int
    digest: bytes


class LooseState:
    """A tensor is state once it has been written again: in place, or by putting another in its container."""

    def __init__(self, queue_digest: Callable[[Tensor], bytes], wants_all: bool) -> None:
        self._queue_digest = queue_digest
        self._wants_all = wants_all
        self._before: dict[str, _Before] = {}
        self._state: dict[str, _Sighting] = {}
        self._compared: set[str] = set()
        self._unwritten: dict[str, _Sighting] = {}

    def is_due(self, step: int) -> bool:
        """For a search."""
        return self._wants_all or step < _SEARCHED_STEPS or not step & (step - 1)

    def search(self, registered: Iterable[Tensor], parameters: list[Tensor]) -> None:
        most = max([_MOST_ELEMENTS, *(one.numel() for one in parameters)])
        gradients = (one.grad for one in parameters if one.is_leaf and one.grad is not None)
        taken = {_address(one) for one in (*registered, *gradients)}
        before, self._before, self._unwritten = self._before, {}, {}
        found = {
            name: one
            for name, one in _tensors_in(_variables())
            if _is_plain(one.tensor) and _address(one.tensor) not in taken
        }
        copies = _copies_among(found, {one.shape for one in parameters})
        for name, sighting in found.items():
            tensor, is_copy = sighting.tensor, name in copies
            is_sized = 1 < tensor.numel() <= most or (is_copy and sighting.siblings > 1)
            if not is_sized or _address(tensor) in taken:
                continue
            taken.add(_address(tensor))
            self._before[name] = _Before(_identity(tensor), id(sighting.holder), self._queue_digest(tensor))
        for name, now in self._before.items():
            sighting, is_copy = found[name], name in copies
            if name in before and self._is_written(
                before[name], now, sighting, len(parameters) if is_copy else 0
            ):
                self._state[name] = sighting
                if is_copy:
                    self._compared.add(name)
            elif self._wants_all and name not in self._state:
                self._unwritten[name] = sighting

    def current(self) -> list[LooseTensor]:
        """With `wants_all`, also the tensors that may yet turn out to be state."""
        variables = dict(_variables()) if self._state else {}
        for name, sighting in self._state.items():
            variable, *keys = sighting.path
            # Once its function has returned, only the container is left.
            holder, held = sighting.holder, variables.get(variable)
            for key in keys if variable in variables else ():
                holder, held = held, _item_of(held, key)
            held = _item_of(holder, keys[-1]) if keys else held
            if isinstance(held, Tensor) and _is_plain(held):
                self._state[name] = sighting._replace(tensor=held, holder=holder)
        known = {**self._unwritten, **self._state}
        return [LooseTensor(name, one.tensor, name in self._compared) for name, one in known.items()]

    def _is_written(self, before: _Before, now: _Before, sighting: _Sighting, parameters: int) -> bool:
        """`parameters` is their number if it has the shape of one. A batch is replaced in each step too."""
        if resolved(before.digest) == resolved(now.digest):
            return False
        if isinstance(sighting.holder, deque):  # Its items move along, perhaps at another thread's pace.
            return now.identity == before.identity
        is_whole_model = sighting.siblings >= parameters > 1
        is_replaced = now.holder == before.holder and sighting.siblings > 0 and parameters > 0
        return now.identity == before.identity or is_replaced or is_whole_model


def _copies_among(found: dict[str, _Sighting], shapes: set[torch.Size]) -> set[str]:
    """Those of a parameter's shape. Scores by class have a bias's, so a vector needs a matrix beside it."""

    def patterns_of(path: tuple[Any, ...]) -> set[tuple[Any, ...]]:
        return {(*path[:at], None, *path[at + 1 :]) for at in range(len(path) > 1, len(path))}

    alike = {name: one for name, one in found.items() if one.tensor.shape in shapes}
    if all(len(shape) < 2 for shape in shapes):
        return set(alike)
    of_matrices = {
        pattern for one in alike.values() if one.tensor.dim() > 1 for pattern in patterns_of(one.path)
    }
    return {name for name, one in alike.items() if not of_matrices.isdisjoint(patterns_of(one.path))}


def _variables() -> Iterator[tuple[str, Any]]:
    """Those of the user's frames, the outermost first, and of the script."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if owner_of_code(frame.f_code.co_filename) is Owner.USER:
            frames.append(frame)
        frame = frame.f_back
    scopes = {
        id(scope): dict(scope)
        for scope in (vars(sys.modules["__main__"]), *(one.f_globals for one in frames))
    }
    for frame in reversed(frames):
        if frame.f_code.co_flags & CO_OPTIMIZED:
            snapshot = frame.f_locals
            scopes[id(frame)] = dict(snapshot)
            # Before Python 3.13 the frame keeps this copy, which would keep deleted tensors alive.
            if type(snapshot) is dict and sys.getrefcount(snapshot) <= 3 and frame.f_trace is None:
                code = frame.f_code
                for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                    snapshot.pop(name, None)  # What `exec` has defined is kept nowhere else.
    seen: set[str] = set()
    for scope in scopes.values():
        for name, value in scope.items():
            if not name.startswith("__"):
                while name in seen:
                    name += "'"
                seen.add(name)
                yield name, value


def _tensors_in(variables: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, _Sighting]]:
    waiting = deque[tuple[Any, tuple[Any, ...], int, Any]](
        (value, (name,), 0, None) for name, value in variables
    )
    seen: set[int] = set()
    found = []
    while waiting and len(seen) < _MOST_OBJECTS:
        held, path, siblings, holder = waiting.popleft()
        if issubclass(type(held), Tensor):
            found.append(_Sighting(held, path, siblings, holder))
        elif id(held) not in seen and len(path) < _DEEPEST + 2 * path.count(MODULE_CHILDREN):
            seen.add(id(held))
            items = _items_of(held)
            waiting += (
                (value, (*path, key), len(items), held) for key, value in items if type(value) not in _ATOMS
            )
    # A loop's variable may hold one of a container's tensors for a while, so containers name them.
    for one in sorted(found, key=lambda one: one.siblings == 0):
        yield ".".join(str(key) for key in one.path if key != MODULE_CHILDREN), one


def _items_of(held: Any) -> list[tuple[Any, Any]]:
    kind = type(held)
    if issubclass(kind, dict):
        items = list(dict.items(held)) if dict.__len__(held) <= _LONGEST_LIST else []
        return [
            (key if type(key) in (str, int) else _Position(at), value)
            for at, (key, value) in enumerate(items)
        ]
    if kind in _SEQUENCES:
        return list(enumerate(held.copy() if kind is deque else held)) if len(held) <= _LONGEST_LIST else []
    return [item for item in list(_attributes_of(held).items()) if item[0] not in _REGISTERED]


def _item_of(held: Any, key: Any) -> Any:
    if issubclass(type(held), dict):
        if isinstance(key, _Position):
            return next(itertools.islice(dict.values(held), key.at, None), None)
        return dict.get(held, key)
    if type(held) in _SEQUENCES:
        return held[key] if isinstance(key, int) and key < len(held) else None
    return _attributes_of(held).get(key)


def _attributes_of(held: Any) -> dict[str, Any]:
    """It runs none of the program's code. Queues and loaders hold what other threads happen to have made."""
    kind = type(held)
    package = str(kind.__module__)
    is_machinery = package.startswith(
        ("queue", "threading", "multiprocessing", "logging", "torch.utils.data")
    )
    if is_machinery or kind in _ATOMS or issubclass(kind, (type, ModuleType)):
        return {}
    if kind is FunctionType:
        return _closure_of(held)
    attributes: dict[str, Any] = {}
    if issubclass(kind, tuple):
        attributes.update(zip(getattr(kind, "_fields", ()), tuple.__iter__(held)))
    for base in kind.__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):  # It is not set.
                    attributes[name] = slot.__get__(held)
    with suppress(AttributeError, TypeError):
        attributes.update(object.__getattribute__(held, "__dict__"))
    return attributes


def _closure_of(function: FunctionType) -> dict[str, Any]:
    variables = {}
    if owner_of_code(function.__code__.co_filename) is Owner.USER:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # It is not set.
                variables[name] = cell.cell_contents
    return variables


def _is_plain(tensor: Tensor) -> bool:
    """And neither part of a graph, nor a slice of something larger, as a batch often is."""
    if type(tensor) not in PLAIN_TYPES or tensor.grad_fn is not None:
        return False
    if tensor.layout is not torch.strided or tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        return False
    is_traced = is_functorch_tensor(tensor)
    return not is_traced and tensor.nbytes == tensor.untyped_storage().nbytes()


def _address(tensor: Tensor) -> int:
    parts = parts_of(tensor)
    return storage_of(parts[-1]) if parts else 0


def _identity(tensor: Tensor) -> int:
    """Unlike an address, it is not given to the next batch."""
    keep_attributes_of(storage := tensor.untyped_storage())
    return int(vars(storage).setdefault("_detcheck_identity", next(_identities)))
