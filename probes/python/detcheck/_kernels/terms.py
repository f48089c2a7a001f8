"""Formulas written with Python's operators, as the ops of a plan."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any, Union

from detcheck._kernels.library import Plan

Operand = Union["Term", float]


class Graph:
    def __init__(self) -> None:
        self._inputs: dict[str, str] = {}
        self._nodes: list[dict[str, Any]] = []

    def input(self, dtype: str) -> Term:
        name = f"x{len(self._inputs)}"
        self._inputs[name] = dtype
        return Term(self, name)

    def add(self, op: str, operands: tuple[Any, ...], attributes: dict[str, Any], count: int) -> list[Term]:
        name = f"{op}{len(self._nodes)}"
        outputs = [f"{name}.{at}" for at in range(count)]
        inputs = list(map(_written, operands))
        self._nodes.append(
            {"name": name, "op": op, "inputs": inputs, "attributes": attributes, "outputs": outputs}
        )
        return [Term(self, output) for output in outputs]

    def plan(self, outputs: list[str], backward: dict[str, str] | None = None) -> Plan:
        return Plan(
            json.dumps(
                {"inputs": self._inputs, "forward": self._nodes, "backward": backward, "outputs": outputs}
            )
        )


def _written(operand: Any) -> Any:
    if isinstance(operand, Term):
        return operand.name
    if isinstance(operand, float) and not math.isfinite(operand):
        return str(operand)
    return "" if operand is None else operand


def ops(name: str, count: int, *operands: Any, **attributes: Any) -> list[Term]:
    """Any op of a model file. Numbers and lists are literals, and None skips an input."""
    graph = next(one.graph for one in operands if isinstance(one, Term))
    return graph.add(name, operands, attributes, count)


def op(name: str, *operands: Any, **attributes: Any) -> Term:
    return ops(name, 1, *operands, **attributes)[0]


def _binary(name: str, *, is_reflected: bool = False) -> Callable[[Term, Operand], Term]:
    return lambda own, other: op(name, other, own) if is_reflected else op(name, own, other)


def _unary(name: str) -> Callable[[Term], Term]:
    return lambda x: op(name, x)


class Term:
    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    __add__, __radd__ = _binary("Add"), _binary("Add", is_reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", is_reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", is_reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", is_reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"))
    __and__, __or__, equals = map(_binary, ("And", "Or", "Equal"))
    __neg__, __abs__ = map(_unary, ("Neg", "Abs"))
    exp, log, sqrt, tanh, sigmoid, erf = map(_unary, ("Exp", "Log", "Sqrt", "Tanh", "Sigmoid", "Erf"))
    sin, cos, acos, floor, is_nan, is_inf = map(_unary, ("Sin", "Cos", "Acos", "Floor", "IsNaN", "IsInf"))

    def cast(self, dtype: str) -> Term:
        return op("Cast", self, to=dtype)

    def sum(self, axes: tuple[int, ...]) -> Term:
        """The axes stay. None at all means every one."""
        return op("ReduceSum", self, axes)

    def mean(self, axes: tuple[int, ...]) -> Term:
        return op("ReduceMean", self, axes)


def where(condition: Term, if_true: Operand, if_false: Operand) -> Term:
    """One of the two must be a term, which gives the type."""
    return op("Where", condition, if_true, if_false)
