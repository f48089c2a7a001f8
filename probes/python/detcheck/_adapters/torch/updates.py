"""What an update works on, whether an optimizer of `torch.optim` makes it or not."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Union

from torch import Tensor
from torch.optim import Optimizer

from detcheck._adapters.torch.modules import NamedTensor

_OPTIMIZER_FILE = Optimizer.profile_hook_step.__code__.co_filename


@dataclass(eq=False)
class OwnUpdate:
    """One by Keras, or by hand."""

    parameters: list[Tensor] = field(default_factory=list)
    gradients: dict[int, Tensor | None] = field(default_factory=dict)  # By the addresses of the parameters.
    slots: list[NamedTensor] = field(default_factory=list)
    is_by_hand: bool = False


Update = Union[Optimizer, OwnUpdate]


def parameters_of(updates: Sequence[Update]) -> dict[int, Tensor]:
    """By their addresses."""
    return {id(one): one for update in updates for group in _groups_of(update) for one in group["params"]}


def frozen_by(updates: Sequence[Update]) -> set[int]:
    groups = (group for update in updates for group in _groups_of(update))
    return {id(one) for group in groups if _is_zero(group.get("lr")) for one in group["params"]}


def gradient_of(updates: Sequence[Update], parameter: Tensor) -> Tensor | None:
    given = (update.gradients.get(id(parameter)) for update in updates if isinstance(update, OwnUpdate))
    return next((one for one in given if one is not None), parameter.grad if parameter.is_leaf else None)


def slots_of(update: Update, parameter: Tensor) -> Iterator[tuple[str, Tensor]]:
    for slot, value in () if isinstance(update, OwnUpdate) else update.state.get(parameter, {}).items():
        if isinstance(value, Tensor):
            yield slot, value
        elif isinstance(value, (list, tuple)):
            yield from ((f"{slot}.{at}", held) for at, held in enumerate(value) if isinstance(held, Tensor))


def bad_setting_of(optimizer: Optimizer) -> str:
    """The first that is NaN, or else Inf."""
    settings = [
        (name, number)
        for group in optimizer.param_groups
        for name, value in group.items()
        for number in (value if isinstance(value, tuple) else (value,))
        if isinstance(number, float) and not math.isfinite(number)
    ]
    return max(settings, key=lambda setting: math.isnan(setting[1]), default=("",))[0]


def is_nested_update() -> bool:
    """Whether one optimizer's step has called another's. A counter would be left wrong by an exception."""
    frame: FrameType | None = sys._getframe(1)
    steps = 0
    while frame is not None:
        steps += frame.f_code.co_name == "wrapper" and frame.f_code.co_filename == _OPTIMIZER_FILE
        frame = frame.f_back
    return steps > 1


def closure_in(args: Any, kwargs: dict[str, Any]) -> Any:
    """Of a call of `step`, whose first argument is the optimizer."""
    return args[1] if len(args) > 1 else kwargs.get("closure")


def with_closure(args: Any, kwargs: dict[str, Any], closure: object) -> tuple[Any, dict[str, Any]]:
    if len(args) > 1:
        return (args[0], closure, *args[2:]), kwargs
    return args, {**kwargs, "closure": closure}


def _groups_of(update: Update) -> list[dict[str, Any]]:
    return [{"params": update.parameters}] if isinstance(update, OwnUpdate) else update.param_groups


def _is_zero(rate: object) -> bool:
    return isinstance(rate, (int, float)) and rate == 0
