"""Ops that the engine lacks, written with ones that it has. A rule gives None where it does not apply."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Union

import onnx
from onnx import numpy_helper

from detcheck._import.einsum import einsum
from detcheck._import.graph import Builder, Node, Value, constant, integers, type_name

Result = Union[Value, list[Value], None]


def _shape(_: Builder, node: Node) -> Result:
    if node[0].shape is None:
        return None
    sizes = node[0].shape[node.get("start", 0) : node.get("end")]
    return None if None in sizes else integers(sizes)


def _size(_: Builder, node: Node) -> Result:
    return None if node[0].sizes is None else integers(math.prod(node[0].sizes))


def _constant_of_shape(g: Builder, node: Node) -> Result:
    fill = numpy_helper.to_array(node.get("value")).reshape(()) if "value" in node.attributes else None
    return g.op("Expand", constant(0, onnx.TensorProto.FLOAT) if fill is None else constant(fill), node[0])


def _cast_like(g: Builder, node: Node) -> Result:
    return g.op("Cast", node[0], to=node[1].dtype) if node[1].dtype else None


def _cast(_: Builder, node: Node) -> Result:
    return node[0] if node[0].dtype == node.get("to") else None


def _sum(g: Builder, node: Node) -> Value:
    return reduce(lambda total, term: g.op("Add", total, term), node.given)


def _mean(g: Builder, node: Node) -> Result:
    return g.op("Div", _sum(g, node), _number(g, len(node.given), node[0]))


def _number(g: Builder, number: float, like: Value) -> Value:
    return g.op("CastLike", constant(float(number)), like)


def _widened(g: Builder, x: Value, whole: int = onnx.TensorProto.DOUBLE) -> Value:
    """In a type that a sum does not overflow."""
    if x.dtype == onnx.TensorProto.DOUBLE:
        return x
    return g.op("Cast", x, to=onnx.TensorProto.FLOAT if x.is_float else whole)


def _tile(g: Builder, node: Node) -> Result:
    sizes, repeats = node[0].sizes, node[1].constant
    if sizes is None or repeats is None:
        return None
    spaced = g.op("Reshape", node[0], integers([n for size in sizes for n in (1, size)]), allowzero=1)
    copies = g.op("Expand", spaced, integers([n for pair in zip(repeats, sizes) for n in pair]))
    return g.op("Reshape", copies, integers(repeats * sizes), allowzero=1)


def _exponential_unit(g: Builder, x: Value, alpha: float) -> Value:
    """ONNX's own body takes the Exp of large inputs too, and the Inf would make the gradient NaN."""
    is_positive = g.op("Greater", x, _number(g, 0, x))
    curve = g.op("Sub", g.op("Exp", g.op("Where", is_positive, _number(g, 0, x), x)), _number(g, 1, x))
    return g.op("Where", is_positive, x, g.op("Mul", curve, _number(g, alpha, x)))


def _selu(g: Builder, node: Node) -> Result:
    unit = _exponential_unit(g, node[0], node.get("alpha", 1.6732632423543772))
    return g.op("Mul", unit, _number(g, node.get("gamma", 1.0507009873554805), unit))


def _log_sum_exp(g: Builder, node: Node) -> Result:
    """ONNX's own body overflows, where frameworks subtract the maximum first."""
    x, axes = _widened(g, node[0]), node.optional(1)
    options = {"noop_with_empty_axes": node.get("noop_with_empty_axes", 0)}
    peak = g.op("ReduceMax", x, axes, **options)
    shift = g.op("Where", g.op("IsInf", peak), _number(g, 0, x), peak)
    total = g.op("ReduceSum", g.op("Exp", g.op("Sub", x, shift)), axes, **options)
    result = g.op("CastLike", g.op("Add", g.op("Log", total), shift), node[0])
    # The maximum of one element drops the axes.
    return result if node.get("keepdims", 1) else g.op("ReduceMax", result, axes, keepdims=0, **options)


def _without_zero_bias(_: Builder, node: Node) -> Result:
    """PyTorch's exporter makes one up for a layer that has none."""
    bias = node.optional(2)
    if bias is not None and bias.constant is not None and not bias.constant.any():
        del node.inputs[2]
    return None


def _gemm(g: Builder, node: Node) -> Result:
    """Operator set 29 lets A have any rank."""
    a, bias, rank = node[0], node.optional(2), len(node[0].shape or (0, 0))
    if rank == 2:
        return None
    if node.get("transA") and rank > 1:
        a = g.op("Transpose", a, perm=[*range(rank - 2), rank - 1, rank - 2])
    product = g.op("MatMul", a, g.op("Transpose", node[1]) if node.get("transB") else node[1])
    product = g.op("Mul", product, _number(g, node.get("alpha", 1), a))
    if bias is None or node.get("beta") == 0:
        return product
    return g.op("Add", product, g.op("Mul", bias, _number(g, node.get("beta", 1), a)))


def _scatter_mean(g: Builder, node: Node) -> Result:
    """Operator set 29 has this reduction. It rounds whole numbers down."""
    if node.get("reduction") != "mean":
        return None
    options = {name: node.get(name) for name in node.attributes} | {"reduction": "add"}
    wide = [_widened(g, node[at], whole=onnx.TensorProto.INT64) for at in (0, 2)]
    ones = [g.op("Expand", _number(g, 1, value), g.op("Shape", value)) for value in wide]
    indices = g.op("Cast", node[1], to=onnx.TensorProto.INT64)
    total, count = (g.op(node.op, data, indices, updates, **options) for data, updates in (wide, ones))
    mean = g.op("Div", total, count)
    if not mean.is_float:
        mean = g.op("Sub", mean, g.op("CastLike", g.op("Greater", g.op("Mul", mean, count), total), mean))
    return g.op("CastLike", mean, node[0])


def _regrouped(g: Builder, x: Value, split: list[int], order: list[int], joined: list[int]) -> Value:
    return g.op(
        "Reshape", g.op("Transpose", g.op("Reshape", x, integers(split)), perm=order), integers(joined)
    )


def _depth_to_space(g: Builder, node: Node) -> Result:
    if node[0].sizes is None:
        return None
    (n, channels, h, w), block = node[0].sizes, node.get("blocksize")
    c = channels // block**2
    joined = [n, c, h * block, w * block]
    if node.get("mode") == "CRD":
        return _regrouped(g, node[0], [n, c, block, block, h, w], [0, 1, 4, 2, 5, 3], joined)
    return _regrouped(g, node[0], [n, block, block, c, h, w], [0, 3, 4, 1, 5, 2], joined)


def _split_to_sequence(g: Builder, node: Node) -> Result:
    x, split, axis = node[0], node.optional(1), node.get("axis", 0)
    given = (split or integers(1)).constant
    if x.sizes is None or given is None:
        return None
    size, lengths = x.sizes[axis], given.tolist()
    if given.ndim == 0:
        lengths = [min(lengths, size - start) for start in range(0, size, lengths)]
    parts = g.ops("Split", len(lengths), x, integers(lengths), axis=axis)
    if split is None and not node.get("keepdims", 1):
        parts = [g.op("Squeeze", part, integers([axis])) for part in parts]
    return Value(items=parts)


def _sequence_at(_: Builder, node: Node) -> Result:
    items, position = node[0].items, node[1].constant
    return None if items is None or position is None else items[position.item()]


def _draw(g: Builder, node: Node) -> Result:
    """A model file draws its inputs anew in each step."""
    like = node.optional(0) or Value(onnx.TensorProto.FLOAT, tuple(node.get("shape")))
    if like.sizes is None:
        return None
    value = Value(node.get("dtype", like.dtype), like.shape, f"{node.origin.name}.draw")
    if "Normal" in node.op:
        source = {"normal": [node.get("mean", 0), node.get("scale", 1)]}
    else:
        source = {"uniform": [node.get("low", 0), node.get("high", 1)]}
    g.draws[value] = {**source, "shape": like.sizes, "dtype": type_name(value.dtype)}
    return value


def old_resize(g: Builder, node: Node) -> list[Value] | None:
    """Before operator set 11. The library's converter would leave it today's defaults, which differ."""
    scales = node.optional(1) or constant(node.get("scales", ()), onnx.TensorProto.FLOAT)
    if scales.constant is None or not ((scales.constant >= 1).all() or (scales.constant <= 1).all()):
        return None
    options = {
        "mode": node.get("mode", "nearest"),
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "floor" if (scales.constant >= 1).all() else "ceil",
    }
    return [g.op("Resize", node[0], None, scales, **options)]


REWRITES: dict[str, Callable[[Builder, Node], Result]] = {
    "Cast": _cast,
    "CastLike": _cast_like,
    "Ceil": lambda g, node: g.op("Neg", g.op("Floor", g.op("Neg", node[0]))),
    "ConstantOfShape": _constant_of_shape,
    "Conv": _without_zero_bias,
    "DepthToSpace": _depth_to_space,
    "Einsum": einsum,
    "Elu": lambda g, node: _exponential_unit(g, node[0], node.get("alpha", 1)),
    "Gemm": _gemm,
    "Identity": lambda _, node: node[0],
    "Mean": _mean,
    "ReduceLogSumExp": _log_sum_exp,
    "ScatterElements": _scatter_mean,
    "ScatterND": _scatter_mean,
    "Selu": _selu,
    "SequenceAt": _sequence_at,
    "Shape": _shape,
    "Size": _size,
    "SplitToSequence": _split_to_sequence,
    "Sum": _sum,
    "Tile": _tile,
    "Xor": lambda g, node: g.op("Not", g.op("Equal", node[0], node[1])),
    **dict.fromkeys(("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), _draw),
}
