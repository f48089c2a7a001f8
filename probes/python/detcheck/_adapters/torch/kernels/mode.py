"""The dispatch modes that put ops on the reference kernels: all, or those without another remedy."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.documented import listing_of
from detcheck._adapters.torch.internals import (
    HigherOrderOperator,
    TransparentMode,
    admit_modes,
    current_modes,
    is_tracing,
    pop_all_modes,
    push_modes,
    run_kernel,
    skip_compilation,
    tree_leaves,
)
from detcheck._adapters.torch.kernels.choices import take_one_way
from detcheck._adapters.torch.kernels.coverage import IS_EXACT, rule_of
from detcheck._adapters.torch.kernels.engine import has_kernels
from detcheck._adapters.torch.kernels.rules import MISFITS, Native, Rule
from detcheck._adapters.torch.kernels.uncovered import uncovered
from detcheck._adapters.torch.operators import Category, Operator, operator_of
from detcheck._adapters.torch.switches import SharedSettings, deterministic
from detcheck._adapters.torch.tensors import PLAIN_DISPATCH
from detcheck._kernels.library import KernelFailure, Uncovered
from detcheck._recorder.hooks import Function, Hooks

_PASSED_ON = (Category.VIEW, Category.IGNORED)
_thread = threading.local()


def _has_floats(*values: Any) -> bool:
    tensors = (one for one in tree_leaves(values) if isinstance(one, Tensor) and not one.is_meta)
    return any((one.is_floating_point() or one.is_complex()) and one.numel() for one in tensors)


class KernelMode(TransparentMode):
    """It lies beneath all other modes, so that they see each op as the program made it."""

    def takes(self, _operator: Operator, _args: Any, _kwargs: dict[str, Any]) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_tracing():
            return func(*args, **kwargs)
        if isinstance(func, HigherOrderOperator):
            return self._run_higher_order(func, args, kwargs)
        for kind in types:
            # A subclass turns the op into ops on plain tensors, which come back here.
            if kind.__torch_dispatch__ is not PLAIN_DISPATCH:
                return NotImplemented
        operator = operator_of(func)
        if operator.base.endswith("_") and operator.base.startswith("_foreach_"):
            torch.autograd.graph.increment_version(args[0])  # Under a mode, nothing else tells autograd.
        if operator.sort in _PASSED_ON or (rule := rule_of(operator)) is IS_EXACT:
            return func(*args, **kwargs)
        is_taken = self.takes(operator, args, kwargs)
        if not (rule and is_taken) and operator.sort is Category.COMPOSITE and operator.decomposes_for(args):
            with beneath_others(self):
                return run_kernel(func, operator.composite_key, args, kwargs)
        return _run(operator, rule, args, kwargs) if is_taken else func(*args, **kwargs)

    def _run_higher_order(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func.name() == "cond":
            condition, if_true, if_false, operands = args
            with beneath_others(self):
                return (if_true if condition else if_false)(*operands)
        if isinstance(self, Reference):
            uncovered.note(f"higher_order.{func.name()}")
        return func(*args, **kwargs)


skip_compilation(KernelMode.__torch_dispatch__)
_EVERY_OP = KernelMode()


def _run(operator: Operator, rule: Rule | None, args: Any, kwargs: dict[str, Any]) -> Any:
    result: Any = Uncovered
    try:
        if rule and rule.is_composed:
            with beneath_others(_EVERY_OP):
                result = rule.function(*args, **kwargs)
        elif rule:
            result = rule.function(*args, **kwargs)
    except (KernelFailure, torch.OutOfMemoryError):
        raise
    except MISFITS:
        pass  # If the program is at fault, PyTorch says so in its own words.
    if result is Native.EXACT:
        return operator.function(*args, **kwargs)
    if result is not Uncovered and result is not Native.IN_ORDER:
        return result
    with deterministic:
        own = operator.function(*args, **kwargs)
    if result is Uncovered and _depends_on_machine(operator) and _has_floats(args, kwargs, own):
        uncovered.note(f"{operator.namespace}.{operator.base}")
    return own


def _depends_on_machine(operator: Operator) -> bool:
    """Two ranks' sum has one order."""
    if operator.sort is Category.COLLECTIVE:
        return "reduce" in operator.base and torch.distributed.get_world_size() > 2
    return True


def _leave_thread(mode: KernelMode) -> None:
    modes = pop_all_modes()
    if mode in modes:
        modes.remove(mode)
    push_modes(modes)


@contextmanager
def beneath_others(mode: KernelMode) -> Iterator[None]:
    push_modes((mode, *pop_all_modes()))
    try:
        yield
    finally:
        _leave_thread(mode)


class Remedies(KernelMode):
    def takes(self, operator: Operator, args: Any, kwargs: dict[str, Any]) -> bool:
        if not (listed := listing_of(Call(operator, args, kwargs))) or listed.has_remedy:
            return False
        device = args[0].device
        return (device.type != "cpu" or listed.entry.varies_on_cpu) and can_mend(operator, device)


def can_mend(operator: Operator, device: torch.device) -> bool:
    return rule_of(operator) is not None and has_kernels(device)


@contextmanager
def mending() -> Iterator[None]:
    """In this thread, an op that has no deterministic kernel in PyTorch runs on a reference kernel."""
    with (
        ExitStack()
        if any(isinstance(one, KernelMode) for one in current_modes())
        else beneath_others(Remedies())
    ):
        yield


def is_on_reference() -> bool:
    """Whether this thread's ops are."""
    return any(isinstance(one, Reference) and one.is_on for one in current_modes()) and not is_suspended()


def runs_on_reference(operator: Operator) -> bool:
    name = f"{operator.namespace}.{operator.base}"
    return is_on_reference() and rule_of(operator) is not None and name not in uncovered.names


def is_suspended() -> bool:
    return getattr(_thread, "is_suspended", False)


@contextmanager
def on_kernels(*, are_reference: bool) -> Iterator[None]:
    """For a replay on either kind, whichever the program is on."""
    _thread.is_suspended = not are_reference
    try:
        with beneath_others(_EVERY_OP) if are_reference else ExitStack():
            yield
    finally:
        _thread.is_suspended = False


_one_way = SharedSettings(lambda undo: take_one_way(undo, is_on_reference))


class Reference(KernelMode):
    """On from when it is made, in this thread and in those that start later, until it is closed."""

    has_been_on = False

    def __init__(self) -> None:
        super().__init__()
        self.is_on = Reference.has_been_on = True
        self._hooks = Hooks()
        self._hooks.enter_context(_one_way)
        admit_modes(self._hooks)
        self._hooks.wrap(threading.Thread, "_bootstrap_inner", self._run_thread)
        self._hooks.enter_context(beneath_others(self))

    def takes(self, _operator: Operator, _args: Any, _kwargs: dict[str, Any]) -> bool:
        return self.is_on and not is_suspended()

    def _run_thread(self, original: Function, thread: threading.Thread) -> None:
        with beneath_others(self):
            original(thread)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_error: object) -> None:
        self.is_on = False
        self._hooks.close()
