"""Asks the onnx library about one node: its types, its value, its body, its form in operator set 23."""

from __future__ import annotations

import math
import warnings
from typing import Any

import onnx
from onnx import helper, numpy_helper
from onnx.defs import OpSchema
from onnx.reference import ReferenceEvaluator

from detcheck._import.graph import OPSET, Node, Value, constant, value_of_type

_LONGEST_SETTING = 1024  # Shapes, axes and the like, which decide a result's shape.
_MOST_FOLDED_ELEMENTS = 2**24
_DRAWS = ("Random", "Bernoulli", "Multinomial", "Dropout")


def schema_of(op: str, opset: int) -> OpSchema | None:
    return onnx.defs.get_schema(op, opset) if onnx.defs.has(op, opset) else None


def _settings(node: Node) -> dict[str, onnx.TensorProto]:
    return {
        name: numpy_helper.from_array(value.constant, name)
        for name, value in node.named_inputs.items()
        if value.constant is not None and value.constant.size <= _LONGEST_SETTING
    }


def inferred(node: Node, schema: OpSchema, opset: int) -> list[Value]:
    """Raises InferenceError or ValidationError if the inputs do not fit."""
    proto = node.as_proto()
    types = {}
    if all(value.dtype for value in node.given):
        given = {name: value.type for name, value in node.named_inputs.items()}
        opsets = [helper.make_opsetid("", opset)]
        types = onnx.shape_inference.infer_node_outputs(schema, proto, given, _settings(node), None, opsets)
    if node.op == "GroupNormalization":  # Its schema has no rule.
        types = {"o0": node[0].type}
    return [value_of_type(types[name]) if name in types else Value() for name in proto.output]


def folded(node: Node, expected: list[Value], opset: int) -> list[Value] | None:
    """The results of a node whose inputs are all constants, unless they are random or far larger."""
    arrays = {name: value.constant for name, value in node.named_inputs.items() if value.constant is not None}
    if len(arrays) < len(node.given) or node.op.startswith(_DRAWS) or not all(v.dtype for v in expected):
        return None
    most = max([_MOST_FOLDED_ELEMENTS, *(array.size for array in arrays.values())])
    if any(math.prod(value.sizes or ()) > most for value in expected):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = ReferenceEvaluator(node.as_proto(), opsets={"": opset}).run(None, arrays)
    except Exception:  # The engine gets the node, and says what is wrong with it.
        return None
    return [constant(result, value.dtype) for result, value in zip(results, expected)]


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def body_of(node: Node, schema: Any, opset: int) -> onnx.FunctionProto | None:
    """The ops that ONNX defines this one by."""

    def best(versions: list[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    if schema.has_function:
        text = schema.get_function_with_opset_version(best(schema.function_opset_versions))
    elif schema.has_context_dependent_function and all(value.dtype for value in node.given):
        types = [(onnx.TypeProto() if v is None else v.type).SerializeToString() for v in node.inputs]
        text = schema.get_context_dependent_function_with_opset_version(
            best(schema.context_dependent_function_opset_versions), node.as_proto().SerializeToString(), types
        )
    else:
        return None
    body = onnx.FunctionProto.FromString(text)
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            body.attribute_proto.append(attribute.default_value)
            body.attribute_proto[-1].name = name
    return body if body.node else None


def keeps_meaning(node: Node, own: OpSchema, wanted: OpSchema) -> bool:
    """Whether the node reads the same in both versions of its op. Most versions only add types or options."""
    for name, attribute in own.attributes.items():
        if name in wanted.attributes:
            if attribute.default_value != wanted.attributes[name].default_value:
                return False
            continue
        is_set = node.attributes.get(name, attribute.default_value) != attribute.default_value
        if is_set or own.since_version < wanted.since_version:
            return False
    return len(node.inputs) <= wanted.max_input


def converted(node: Node, opset: int) -> onnx.GraphProto:
    """A graph of operator set 23 with the node's inputs and outputs. Raises RuntimeError if there is none."""
    proto = node.as_proto()
    inputs = [helper.make_value_info(name, value.type) for name, value in node.named_inputs.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output]
    graph = helper.make_graph([proto], "node", inputs, outputs, list(_settings(node).values()))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return onnx.version_converter.convert_version(model, OPSET).graph
