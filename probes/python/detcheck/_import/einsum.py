"""Einsum as transposes, sums and matrix products."""

from __future__ import annotations

import math
from typing import NamedTuple

from detcheck._import.graph import Builder, Node, Value, integers


class _Term(NamedTuple):
    value: Value
    sizes: dict[str, int]  # By label, in the order of the axes.


def _labels(text: str, rank: int) -> str:
    """An ellipsis becomes digits that count down, so that they line up from the right."""
    count = rank - len(text.replace("...", ""))
    return text.replace("...", "".join(chr(ord("0") + axis) for axis in reversed(range(count))))


def _arranged(g: Builder, term: _Term, labels: list[str]) -> Value:
    """Sums over the other labels."""
    value, own = term.value, list(term.sizes)
    if summed := [axis for axis, label in enumerate(own) if label not in labels]:
        value = g.op("ReduceSum", value, integers(summed), keepdims=0)
    order = [[label for label in own if label in labels].index(label) for label in labels]
    return value if order == sorted(order) else g.op("Transpose", value, perm=order)


def _product(g: Builder, a: _Term, b: _Term, needed: str) -> _Term | None:
    shared = [label for label in a.sizes if label in b.sizes]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows, columns = ([label for label in t.sizes if label in needed and label not in shared] for t in (a, b))
    if any(a.sizes[label] != b.sizes[label] for label in inner):
        return None

    def matrices(term: _Term, first: list[str], second: list[str]) -> Value:
        groups = [*([label] for label in batch), first, second]
        shape = [math.prod(term.sizes[label] for label in group) for group in groups]
        return g.op("Reshape", _arranged(g, term, batch + first + second), integers(shape), allowzero=1)

    product = g.op("MatMul", matrices(a, rows, inner), matrices(b, inner, columns))
    sizes = {label: max(a.sizes.get(label, 0), b.sizes.get(label, 0)) for label in batch + rows + columns}
    return _Term(g.op("Reshape", product, integers(list(sizes.values())), allowzero=1), sizes)


def einsum(g: Builder, node: Node) -> Value | None:
    """Gives None for a diagonal, such as `ii->i`."""
    left, arrow, right = node.get("equation").replace(" ", "").partition("->")
    terms = []
    for text, value in zip(left.split(","), node.given):
        if value.sizes is None:
            return None
        terms.append(_Term(value, dict(zip(_labels(text, len(value.sizes)), value.sizes))))
        if len(terms[-1].sizes) != len(value.sizes):
            return None
    spread = sorted({label for term in terms for label in term.sizes if not label.isalpha()}, reverse=True)
    if not arrow:
        right = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    wanted = right.replace("...", "".join(spread))
    result = terms[0]
    for index, term in enumerate(terms[1:], 2):
        product = _product(g, result, term, wanted + "".join("".join(later.sizes) for later in terms[index:]))
        if product is None:
            return None
        result = product
    return _arranged(g, result, list(wanted))
