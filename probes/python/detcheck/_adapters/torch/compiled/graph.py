"""A region's graph of ATen ops, in a form that can be cached, and run one op at a time."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch.fx.node import map_aggregate

from detcheck._adapters.torch.compiled.draws import STAND_INS
from detcheck._adapters.torch.compiled.origins import NodeOrigin, origin_of
from detcheck._adapters.torch.internals import (
    HigherOrderOperator,
    OpOverload,
    is_fake,
    unset_fake_temporarily,
)


@dataclass(frozen=True)
class _Result:
    node: str


@dataclass(frozen=True)
class _Operator:
    name: str


class Node(NamedTuple):
    origin: NodeOrigin
    target: Any  # A function, the name of an operator below `torch.ops`, or None for a constant.
    args: Any
    kwargs: Any

    def needs(self) -> list[str]:
        return _results_in((self.args, self.kwargs))


Around = Callable[[NodeOrigin], AbstractContextManager[Any]]


class _UnfitError(Exception):
    """The graph cannot be kept, or has effects beyond its tensors."""


@dataclass
class Graph:
    inputs: list[str]
    nodes: list[Node]
    outputs: Any

    def run(self, inputs: Sequence[Any], around: Around = lambda _: nullcontext()) -> Any:
        return _filled(
            self.outputs, self._evaluate(self.nodes, inputs, around, keeps=_results_in(self.outputs))
        )

    def operands_of(self, nodes: Sequence[Node], inputs: Sequence[Any]) -> list[tuple[Any, Any]]:
        """The arguments of these nodes. It runs only what they need, and so changes no input."""
        wanted = [name for node in nodes for name in node.needs()]
        needed, ancestors = set(wanted), []
        for node in reversed(self.nodes):
            if node.origin.node in needed:
                needed.update(node.needs())
                ancestors.append(node)
        values = self._evaluate(ancestors[::-1], inputs, lambda _: nullcontext(), keeps=wanted)
        return [_filled((node.args, node.kwargs), values) for node in nodes]

    def _evaluate(
        self, nodes: list[Node], inputs: Sequence[Any], around: Around, keeps: Collection[str]
    ) -> dict[str, Any]:
        values = dict(zip(self.inputs, inputs))
        last_uses = {name: at for at, node in enumerate(nodes) for name in node.needs()}
        last_uses.update(dict.fromkeys(keeps, len(nodes)))
        for at, node in enumerate(nodes):
            if node.target is None:
                is_branch = isinstance(node.args, Graph)
                values[node.origin.node] = partial(_run_branch, node.args, around) if is_branch else node.args
                continue
            args, kwargs = _filled((node.args, node.kwargs), values)
            with around(node.origin):
                values[node.origin.node] = _function_of(node.target)(*args, **kwargs)
            for name in node.needs():
                if last_uses[name] == at:
                    values.pop(name, None)
        return values


def _run_branch(graph: Graph, around: Around, *inputs: Any) -> Any:
    return graph.run(inputs, around)


def copy_of(module: Any) -> Graph | None:
    try:
        with unset_fake_temporarily():
            graph = _copy(module)
            pickle.dumps(graph)
    except (_UnfitError, pickle.PicklingError, TypeError, AttributeError, RuntimeError):
        return None
    return graph


def _copy(module: Any) -> Graph:
    graph = Graph([], [], ())
    for node in module.graph.nodes:
        args, kwargs = map_aggregate((node.args, node.kwargs), _plain)
        if node.op == "placeholder":
            graph.inputs.append(node.name)
        elif node.op == "output":
            graph.outputs = args[0]
        elif node.op == "get_attr":
            held = attrgetter(node.target)(module)
            if is_fake(held):
                raise _UnfitError
            graph.nodes.append(
                Node(origin_of(node), None, _copy(held) if hasattr(held, "graph") else held, {})
            )
        else:
            graph.nodes.append(Node(origin_of(node), _target_of(node), args, kwargs))
    return graph


def _plain(argument: Any) -> Any:
    if isinstance(argument, (OpOverload, HigherOrderOperator)):
        return _Operator(_name_of(argument))
    return _Result(argument.name) if isinstance(argument, torch.fx.Node) else argument


def _name_of(operator: Any) -> str:
    name = str(operator) if isinstance(operator, OpOverload) else f"higher_order.{operator.name()}"
    # Running a collective on one rank alone would wait for ever.
    if "c10d" in name or "with_effects" in name or "triton_kernel" in name:
        raise _UnfitError
    return name


def _target_of(node: Any) -> Any:
    if node.op != "call_function":
        raise _UnfitError
    return (
        _name_of(node.target) if isinstance(node.target, (OpOverload, HigherOrderOperator)) else node.target
    )


def _function_of(target: Any) -> Any:
    return (STAND_INS.get(target) or attrgetter(target)(torch.ops)) if isinstance(target, str) else target


def _results_in(template: Any) -> list[str]:
    found: list[Any] = []
    map_aggregate(template, found.append)
    return [one.node for one in found if isinstance(one, _Result)]


def _filled(template: Any, values: dict[str, Any]) -> Any:
    def fill(one: Any) -> Any:
        return (
            values[one.node]
            if isinstance(one, _Result)
            else _function_of(one.name)
            if isinstance(one, _Operator)
            else one
        )

    return map_aggregate(template, fill)
