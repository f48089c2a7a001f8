"""One call of an operator: its tensors by role, and copies on which it can run again."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.internals import copy_lazy_signs
from detcheck._adapters.torch.operators import Operator, Role
from detcheck._adapters.torch.tensors import bytes_of, layout_of, parts_of, quantisation_of, storage_of
from detcheck._recorder.digest import hash_bytes

# Their text is the same in every process and on every device.
_PLAIN = {int, float, bool, complex, str, type(None), torch.dtype, torch.layout, torch.memory_format}
# Kernels may choose their path by alignment, so copies keep it.
_ALIGNMENT = 64
READ, UPDATE, OVERWRITE, TEMPLATE, SCRATCH = Role


class Call:
    __slots__ = ("args", "kwargs", "operator", "plain", "reads", "scratch", "targets")

    def __init__(self, operator: Operator, args: Any, kwargs: dict[str, Any]) -> None:
        self.operator = operator
        self.args = args
        self.kwargs = kwargs
        self.reads: list[Tensor] = []  # As strided parts.
        self.targets: list[Tensor] = []
        self.scratch: list[Tensor] = []
        self.plain: list[Any] = []
        for value, role in zip(args, operator.positional_roles):
            self._sort(value, role)
        for name, value in kwargs.items():
            self._sort(value, operator.roles[name])

    def _sort(self, value: Any, role: Role) -> None:
        if type(value) in _PLAIN:
            self.plain.append(value)
        elif isinstance(value, Tensor):
            if role is READ or role is UPDATE:
                self.reads += parts_of(value)
                if value.is_quantized:
                    self.plain += quantisation_of(value)
            elif role is SCRATCH:
                self.scratch.append(value)
            elif not value.is_nested:
                self.plain += (tuple(value.shape), value.dtype)
            if role is UPDATE or role is OVERWRITE:
                self.targets.append(value)
        elif isinstance(value, (list, tuple)):
            self.plain.append(len(value))
            for element in value:
                self._sort(element, role)

    def __getitem__(self, name: str) -> Any:
        """An argument, or None if it was left at its default or the operator has none of that name."""
        return dict(zip(self.operator.names, self.args), **self.kwargs).get(name)

    def hash_arguments(self) -> int:
        return hash_bytes(ascii(self.plain).encode())

    def has_infinite_argument(self) -> bool:
        return (math.inf in self.plain or -math.inf in self.plain) and not self.operator.takes_inf_as_order

    def has_nan_argument(self) -> bool:
        return any(value != value for value in self.plain)

    def run(self) -> Any:
        return self.operator.function(*self.args, **self.kwargs)

    def written(self, result: Any) -> list[Tensor]:
        """The strided parts of all that the call changed or made, but for scratch space."""
        operator = self.operator
        tensors = self.targets.copy()
        for at in operator.new_results:
            if at not in operator.scratch_results:
                made = result if operator.has_one_result else result[at]
                tensors += made if isinstance(made, list) else (made,)
        return [part for tensor in tensors if isinstance(tensor, Tensor) for part in parts_of(tensor)]

    def rerun(self) -> list[Tensor]:
        """What it writes, with no effect on its operands."""
        copy = self.preserved()
        return copy.written(copy.run())

    def bytes_to_preserve(self) -> int:
        return sum(part.nbytes for tensor in self.targets + self.scratch for part in parts_of(tensor))

    def preserved(self) -> Call:
        """The same call on copies of whatever it changes, with their strides and aliasing."""
        if not self.targets and not self.scratch:
            return self
        changed = {id(tensor) for tensor in self.targets}
        storages = {storage_of(tensor) for tensor in self.targets if _is_strided(tensor)}
        spans: dict[int, tuple[int, int]] = {}
        for tensor in (*self.reads, *filter(_is_strided, self.targets)):
            if storage_of(tensor) in storages:
                layout = layout_of(tensor, tensor.untyped_storage())
                start, end = spans.get(storage_of(tensor), (layout.start, layout.end))
                spans[storage_of(tensor)] = (
                    min(start, layout.start) // _ALIGNMENT * _ALIGNMENT,
                    max(end, layout.end),
                )
        copies: dict[int, Any] = {}

        def copy(tensor: Tensor, role: Role) -> Tensor:
            if role is SCRATCH:
                return tensor.clone()
            if not _is_strided(tensor):
                return tensor.clone() if id(tensor) in changed else tensor
            if role is TEMPLATE or storage_of(tensor) not in spans:
                return tensor
            start, end = spans[storage_of(tensor)]
            if storage_of(tensor) not in copies:
                copies[storage_of(tensor)] = (
                    bytes_of(tensor.untyped_storage(), start, end).clone().untyped_storage()
                )
            offset = tensor.storage_offset() - start // tensor.element_size()
            view = tensor.new_empty(0).set_(copies[storage_of(tensor)], offset, tensor.shape, tensor.stride())
            copy_lazy_signs(tensor, view)
            return view

        return self.mapped(copy)

    def mapped(self, change: Callable[[Tensor, Role], Tensor]) -> Call:
        """Tensors are visited in the order of `reads`."""
        operator = self.operator
        args = [_mapped(change, value, role) for value, role in zip(self.args, operator.positional_roles)]
        kwargs = {name: _mapped(change, value, operator.roles[name]) for name, value in self.kwargs.items()}
        return Call(operator, args, kwargs)

    def with_arguments(self, **changes: Any) -> Call:
        args = [changes.pop(name, value) for name, value in zip(self.operator.names, self.args)]
        return Call(self.operator, args, {**self.kwargs, **changes})

    def per_tensor(self) -> list[Call]:
        """A foreach op as one call for each position in its lists."""
        return [
            self._for_positions(slice(at, at + 1)) for at in range(len(self.args[self.operator.first_list]))
        ]

    def in_groups(self, most_bytes: int) -> list[Call]:
        """A foreach op as calls that each change at most this much, or else one position."""
        groups, first, size = [], 0, 0
        for at, one in enumerate(self.per_tensor()):
            if size and size + one.bytes_to_preserve() > most_bytes:
                groups.append(self._for_positions(slice(first, at)))
                first, size = at, 0
            size += one.bytes_to_preserve()
        return [*groups, self._for_positions(slice(first, None))]

    @staticmethod
    def at_position(operator: Operator, args: Any, kwargs: dict[str, Any], at: int) -> Call:
        """One of `per_tensor`, without a look at the others."""
        return _for_positions(operator, args, kwargs, slice(at, at + 1))

    def _for_positions(self, positions: slice) -> Call:
        return _for_positions(self.operator, self.args, self.kwargs, positions)


def _for_positions(operator: Operator, args: Any, kwargs: dict[str, Any], positions: slice) -> Call:
    def cut(value: Any) -> Any:
        return value[positions] if isinstance(value, (list, tuple)) else value

    return Call(operator, list(map(cut, args)), {name: cut(one) for name, one in kwargs.items()})


def _mapped(change: Callable[[Tensor, Role], Tensor], value: Any, role: Role) -> Any:
    """As a closure it would be in a cycle, and keep the copies alive until garbage is collected."""
    if isinstance(value, (list, tuple)):
        return [_mapped(change, element, role) for element in value]
    return change(value, role) if isinstance(value, Tensor) else value


def _is_strided(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized or tensor.is_meta)
