"""Finds and replaces the tensors in a call's arguments or results, whatever holds them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from enum import Enum
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

_PLAIN = {int, float, bool, str, bytes, slice, type(None), type(...), torch.dtype, torch.device, torch.Size}
_DEEPEST = 6
_WIDEST_OBJECT = 64
_NUMBERS = (int, float, str)


def mapped(value: Any, kind: type, change: Callable[[Any], Any], depth: int = _DEEPEST) -> Any:
    """With each `kind` in it changed. Containers are copied, without running any code of theirs."""
    own = type(value)
    if own in _PLAIN:
        return value
    if isinstance(value, kind):
        return change(value)
    if depth == 0 or isinstance(value, Tensor):
        return value
    if isinstance(value, (tuple, list)):
        # Rows of numbers, on their way into a tensor.
        if own is list and len(value) > _WIDEST_OBJECT and _holds_numbers(value):
            return value
        items = [item if type(item) in _PLAIN else mapped(item, kind, change, depth - 1) for item in value]
        if own is list:
            return items
        if own is tuple or hasattr(own, "n_fields"):
            return own(items)
        if isinstance(value, tuple):
            return tuple.__new__(own, items)
        made = list.__new__(own)
        list.extend(made, items)
    elif isinstance(value, dict):
        if own is dict:
            return {
                key: item if type(item) in _PLAIN else mapped(item, kind, change, depth - 1)
                for key, item in value.items()
            }
        base: Any = OrderedDict if isinstance(value, OrderedDict) else dict
        made = base.__new__(own)
        for key, item in base.items(value):
            base.__setitem__(made, key, mapped(item, kind, change, depth - 1))
        if hasattr(own, "default_factory"):
            made.default_factory = value.default_factory  # type: ignore[attr-defined]
    elif _is_record(value):
        return _mapped_record(value, kind, change, depth)
    else:
        return value
    if hasattr(value, "__dict__"):
        vars(made).update(mapped(vars(value), kind, change, depth))
    return made


def tensors_in(value: Any) -> list[Tensor]:
    if type(value) is Tensor:
        return [value]
    found: list[Tensor] = []
    mapped(value, Tensor, found.append)
    return found


def _mapped_record(record: Any, kind: type, change: Callable[[Any], Any], depth: int) -> Any:
    changed = []

    def noting(one: Any) -> Any:
        changed.append(True)
        return change(one)

    attributes = mapped(vars(record), kind, noting, depth)
    if not changed:
        return record
    made = object.__new__(type(record))
    vars(made).update(attributes)
    return made


def _holds_numbers(items: Any) -> bool:
    first = items[0] if items else None
    return isinstance(first, _NUMBERS) or (type(first) is list and _holds_numbers(first))


def _is_record(value: Any) -> bool:
    """Such as a dataclass, a graph of PyG, a cache of keys and values, or a distribution."""
    kind = type(value)
    if not kind.__dictoffset__ or hasattr(kind, "__del__") or len(vars(value)) > _WIDEST_OBJECT:
        return False
    if isinstance(value, (torch.nn.Module, torch.optim.Optimizer, type, ModuleType, Enum)):
        return False
    # A class that is written in C has state that its attributes do not show.
    makers = (vars(base).get("__new__") for base in kind.__mro__[:-1])
    return not any(isinstance(maker, BuiltinFunctionType) for maker in makers)
