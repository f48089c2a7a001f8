"""The table of rules, and what rules share.

A rule takes an op's arguments and gives its results. It raises `Uncovered` for a form that it does not take.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from detcheck._adapters.torch.internals import suggest_memory_format
from detcheck._kernels.library import Uncovered

F = TypeVar("F", bound=Callable[..., Any])
# A rule may give one of these in place of results. PyTorch's own kernel then has the same bits on every
# machine: as it is, or with its deterministic switch on.
Native = Enum("Native", "EXACT IN_ORDER")
# A rule that meets a form which it was not written for may fail in any of these ways.
MISFITS = (Uncovered, RuntimeError, LookupError, ValueError, TypeError, AssertionError, ArithmeticError)


class Rule(NamedTuple):
    function: Callable[..., Any]
    is_composed: bool = False  # Its own ops follow their rules. Otherwise they must all be exact.
    takes_out: bool = False  # It can write to the tensor given as `out`.


# By an op's name, or by its name and overload. In-place, `out` and `foreach` forms follow from them.
RULES: dict[str, Rule] = {}


def rule(*names: str, is_composed: bool = False, takes_out: bool = False) -> Callable[[F], F]:
    def add(function: F) -> F:
        RULES.update(dict.fromkeys(names, Rule(function, is_composed, takes_out)))
        return function

    return add


def composed(*names: str) -> Callable[[F], F]:
    return rule(*names, is_composed=True)


def require(condition: object) -> None:
    if not condition:
        raise Uncovered


def require_floats(first: Tensor, *others: Tensor | None) -> None:
    """Of one type."""
    require(first.is_floating_point() and all(one is None or one.dtype is first.dtype for one in others))


def axis_of(dim: int, rank: int) -> int:
    """A scalar counts as having one axis."""
    require(-max(rank, 1) <= dim < max(rank, 1))
    return dim % max(rank, 1)


def new_image(shape: Sequence[int], like: Tensor, *others: Tensor) -> Tensor:
    """With channels last if any of these has them last."""
    formats = (suggest_memory_format(one) for one in (like, *others) if one.dim() == len(shape))
    layout = next((one for one in formats if one != torch.contiguous_format), torch.contiguous_format)
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def per_axis(values: Sequence[int], rank: int) -> tuple[int, ...]:
    return tuple(values) * rank if len(values) == 1 else tuple(values)
