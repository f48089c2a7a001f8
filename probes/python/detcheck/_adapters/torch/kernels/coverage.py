"""Finds the rule for each of PyTorch's operators."""

from __future__ import annotations

import importlib
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.internals import (
    decomposition_of,
    has_kernel,
    overload_name_of,
    run_kernel,
    schema_of,
)
from detcheck._adapters.torch.kernels.borrowed import COMPOSITE, DECOMPOSED, EXACT
from detcheck._adapters.torch.kernels.rules import MISFITS, RULES, Native, Rule, require
from detcheck._adapters.torch.kernels.uncovered import uncovered
from detcheck._adapters.torch.operators import Operator, operator_of
from detcheck._kernels.library import KernelFailure, Uncovered

aten = torch.ops.aten
_FOREACH = "_foreach_"
_EXPLICIT_KEYS = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
IS_EXACT = Rule(lambda *_args, **_kwargs: Native.EXACT)
_TYPED_BY_OUT = {"sum", "nansum", "mean", "prod", "cumsum", "cumprod", "arange", "logspace"}

for _family in (
    *("arithmetic", "functions", "products", "reductions", "normalizations", "scatters", "rankings"),
    *("images", "sequences", "distances", "losses", "draws", "optimizers", "choices"),
):
    importlib.import_module(f"{__package__}.{_family}")


def _inputs_of(function: Any) -> list[tuple[str, str]]:
    return [(one.name, str(one.type)) for one in schema_of(function).arguments if not one.is_out]


def _functional_form(operator: Operator) -> Any:
    """The overload that gives what this one writes to `self`, or to its `out` arguments."""
    packet = getattr(aten, operator.base.removesuffix("_"), None)
    wanted = [kind for _, kind in _inputs_of(operator.function)]
    for name in packet.overloads() if packet else ():
        form = getattr(packet, name)
        schema = schema_of(form)
        if not schema.is_mutable and [kind for _, kind in _inputs_of(form)] == wanted:
            return form
    return None


def _own_kernel(function: Any) -> Rule | None:
    """For one that only calls other ops."""
    keys = [getattr(torch.DispatchKey, key) for key in _EXPLICIT_KEYS if has_kernel(function, key)]
    if not keys:
        return None
    return Rule(lambda *args, **kwargs: run_kernel(function, keys[0], args, kwargs), is_composed=True)


def _borrowed_rule(function: Any, names: set[str]) -> Rule | None:
    if names & DECOMPOSED and (decomposition := decomposition_of(function)):
        return Rule(decomposition, is_composed=True)
    return _own_kernel(function) if names & COMPOSITE else None


@cache
def rule_of(operator: Operator) -> Rule | None:
    if operator.namespace != "aten":  # Decompositions call `prims`, which call `aten` in turn.
        return _own_kernel(operator.function) if operator.namespace == "prims" else None
    base, overload = operator.base, overload_name_of(operator.function)
    plain = base.removesuffix("_")
    own = RULES.get(f"{plain}.{overload}") or RULES.get(plain)
    outs = [one.name for one in schema_of(operator.function).arguments if one.is_out]
    if base != plain and base in RULES:
        return RULES[base]
    if base.startswith(_FOREACH) and not own:
        return None if outs else _foreach_rule(plain.removeprefix(_FOREACH), is_in_place=base != plain)
    if not own and {plain, f"{plain}.{overload}"} & EXACT:
        return IS_EXACT
    if base == plain and not outs:
        return own or _borrowed_rule(operator.function, {plain, f"{plain}.{overload}"})
    if not own and (form := _functional_form(operator)):
        own = rule_of(operator_of(form))
    if own is None or own is IS_EXACT:
        return own or _borrowed_rule(operator.function, {plain} & COMPOSITE)
    adapted = partial(_into_outs, own, outs, plain in _TYPED_BY_OUT) if outs else partial(_in_place, own)
    return Rule(adapted, own.is_composed)


def _put(target: Tensor, result: Tensor) -> Tensor:
    require(torch.can_cast(result.dtype, target.dtype) and result.shape == target.shape)
    return target.copy_(result)


def _in_place(rule: Rule, target: Tensor, *args: Any, **kwargs: Any) -> Any:
    if rule.takes_out and (target.is_contiguous() or 0 not in target.stride()):
        return rule.function(target, *args, out=target, **kwargs)
    result = rule.function(target, *args, **kwargs)
    return result if isinstance(result, Native) else _put(target, result)


def _into_outs(rule: Rule, names: list[str], takes_type: bool, *args: Any, **kwargs: Any) -> Any:
    targets = [kwargs.pop(name) for name in names]
    if takes_type:
        kwargs["dtype"] = kwargs.get("dtype") or targets[0].dtype
    results = rule.function(*args, **kwargs)
    if isinstance(results, Native):
        return results
    for target, result in zip(targets, results if len(targets) > 1 else (results,)):
        _put(target.resize_(result.shape) if target.shape != result.shape else target, result)
    return tuple(targets) if len(targets) > 1 else targets[0]


def _foreach_rule(name: str, *, is_in_place: bool) -> Rule | None:
    if name in EXACT or f"{name}.default" in EXACT:
        return IS_EXACT
    name = {"maximum": "clamp_min", "minimum": "clamp_max"}.get(name, name)
    if name not in RULES:
        return None
    return Rule(partial(_for_each, name, is_in_place))


def _for_each(name: str, is_in_place: bool, *args: Any, **kwargs: Any) -> list[Tensor] | None:
    if len(args) == 4 and isinstance(args[3], Tensor):  # A number for each position.
        args = (*args[:3], args[3].tolist())
    lists = [one for one in args if isinstance(one, list)]
    require(lists[0] and all(len(one) == len(lists[0]) for one in lists))
    require(all(_is_plain(one) for values in lists for one in values))
    rule, results = RULES[name], []
    for at in range(len(lists[0])):
        operands = [one[at] if isinstance(one, list) else one for one in args]
        try:
            result = (
                _in_place(rule, *operands, **kwargs) if is_in_place else rule.function(*operands, **kwargs)
            )
        except (KernelFailure, torch.OutOfMemoryError):
            raise
        except MISFITS:  # The earlier positions are done, so PyTorch must not get the whole list.
            result = Uncovered
        if result is Uncovered or isinstance(result, Native):
            factor = {"value": operands.pop()} if len(operands) == 4 else {}
            results.append(getattr(aten, name + "_" * is_in_place)(*operands, **factor, **kwargs))
        else:
            results.append(result)
        if result is Uncovered:
            uncovered.note(f"aten.{_FOREACH}{name}")
    return None if is_in_place else results


def _is_plain(one: Any) -> bool:
    if not isinstance(one, Tensor):
        return not isinstance(one, complex)
    return one.layout is torch.strided and not one.is_complex() and not one.is_meta
