"""Walks an ONNX graph, node by node, and leaves only ops that the engine has."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, MutableMapping
from typing import Any, NamedTuple

import onnx
from onnx import helper, numpy_helper
from onnx.defs import OpSchema

from detcheck._import import library
from detcheck._import.graph import OPSET, CannotImport, Node, Origin, Value, constant, value_of_type
from detcheck._import.origins import origin_of
from detcheck._import.rewrites import REWRITES, old_resize
from detcheck._import.support import OPS, OWN_OPS, unsupported_variant

_ONNX_DOMAINS = ("", "ai.onnx")
_MISFITS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError)


class _Scope(NamedTuple):
    values: MutableMapping[str, Value]
    opset: int
    attributes: dict[str, onnx.AttributeProto]  # Of the call whose body this is.
    absent: frozenset[str] = frozenset({""})  # The optional inputs that were left out.


def _opset_in(imports: Iterable[onnx.OperatorSetIdProto], default: int) -> int:
    return next((entry.version for entry in imports if entry.domain in _ONNX_DOMAINS), default)


def _bound(proto: onnx.NodeProto, scope: _Scope) -> dict[str, onnx.AttributeProto]:
    bound = {}
    for attribute in proto.attribute:
        if not attribute.ref_attr_name:
            bound[attribute.name] = attribute
        elif attribute.ref_attr_name in scope.attributes:
            bound[attribute.name] = onnx.AttributeProto()
            bound[attribute.name].CopyFrom(scope.attributes[attribute.ref_attr_name])
            bound[attribute.name].name = attribute.name
    return bound


class Converter:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.nodes: list[Node] = []
        self.draws: dict[Value, dict[str, Any]] = {}
        self.origin = Origin("")  # Of the ops that `op` adds.
        self._model = model
        self._declared = {info.name: info.type for info in (*model.graph.value_info, *model.graph.output)}
        self._functions = {(body.domain, body.name, body.overload): body for body in model.functions}

    def convert(self, tensors: dict[str, Value]) -> dict[str, Value]:
        """Takes the model's inputs and initializers, and gives its outputs."""
        opset = _opset_in(self._model.opset_import, OPSET)
        if opset > onnx.defs.onnx_opset_version():
            raise CannotImport(
                f"its operator set, {opset}, is newer than onnx {onnx.__version__}; upgrade onnx"
            )
        scope = _Scope(dict(tensors), opset, {})
        for proto in self._model.graph.node:
            self.origin = origin_of(proto)
            self._visit(proto, scope)
        return {output.name: self._read(output.name, scope) for output in self._model.graph.output}

    def op(self, op: str, *inputs: Value | None, **attributes: Any) -> Value:
        return self.ops(op, 1, *inputs, **attributes)[0]

    def ops(self, op: str, count: int, *inputs: Value | None, **attributes: Any) -> list[Value]:
        protos = {name: helper.make_attribute(name, value) for name, value in attributes.items()}
        return self._apply(Node(op, list(inputs), protos, self.origin, count), OPSET)

    def _read(self, name: str, scope: _Scope) -> Value:
        if name not in scope.values:
            raise CannotImport(f"`{name}` is read before any node gives it")
        return scope.values[name]

    def _visit(self, proto: onnx.NodeProto, scope: _Scope) -> None:
        inputs = [None if name in scope.absent else self._read(name, scope) for name in proto.input]
        node = Node(proto.op_type, inputs, _bound(proto, scope), self.origin, len(proto.output))
        if body := self._functions.get((proto.domain, proto.op_type, proto.overload)):
            results = self._inline_function(node, body, scope.opset)
        elif (proto.domain, node.op) == ("detcheck", "StopGradient"):
            value = node[0]
            results = (
                [value] if value.constant is not None else self._add(node, [Value(value.dtype, value.shape)])
            )
        elif proto.domain == "detcheck" and node.op in OWN_OPS and proto.output[0] in self._declared:
            results = self._add(node, [value_of_type(self._declared[proto.output[0]])])
        elif proto.domain not in _ONNX_DOMAINS:
            results = self._refuse(node, f"{proto.domain}.{node.op}")
        elif node.op == "Erfc":  # ONNX has none, but Keras exports its Gelu with one.
            results = [self.op("Sub", constant(1, node[0].dtype or None), self.op("Erf", node[0]))]
        elif node.op == "If" and node[0].constant is not None:
            branch = node.get("then_branch" if node[0].constant.all() else "else_branch")
            results = self._inline_graph(branch, scope._replace(values=ChainMap({}, scope.values)))
        else:
            results = self._apply(node, scope.opset)
        scope.values.update(zip(proto.output, results))

    def _inline_graph(self, graph: onnx.GraphProto, scope: _Scope) -> list[Value]:
        for tensor in graph.initializer:
            scope.values[tensor.name] = constant(numpy_helper.to_array(tensor))
        for proto in graph.node:
            self._visit(proto, scope)
        return [self._read(output.name, scope) for output in graph.output]

    def _inline_function(self, call: Node, body: onnx.FunctionProto, opset: int) -> list[Value]:
        values = {name: value for name, value in zip(body.input, call.inputs) if value is not None}
        defaults = {attribute.name: attribute for attribute in body.attribute_proto}
        absent = frozenset({"", *body.input}.difference(values))
        scope = _Scope(values, _opset_in(body.opset_import, opset), defaults | call.attributes, absent)
        for proto in body.node:
            self.origin = origin_of(proto, call.origin)
            self._visit(proto, scope)
        self.origin = call.origin
        return [values.get(name, Value()) for name in body.output[: call.output_count]]

    def _apply(self, node: Node, opset: int) -> list[Value]:
        schema = library.schema_of(node.op, opset)
        if schema is None or any(attribute.HasField("g") for attribute in node.attributes.values()):
            return self._refuse(node, node.op)
        if node.op == "Split" and node.optional(1) is None and opset >= 13:
            node.attributes.setdefault("num_outputs", helper.make_attribute("num_outputs", node.output_count))
            schema, opset = onnx.defs.get_schema("Split", OPSET), OPSET
        try:
            expected = library.inferred(node, schema, opset)
        except _MISFITS as error:
            return self._refuse(node, f"{node.op} with inputs that do not fit it ({str(error).strip()})")
        results = library.folded(node, expected, opset)
        if results is not None:
            return results
        if node.op in ("Resize", "Upsample") and opset < 11:
            return old_resize(self, node) or self._refuse(
                node, f"{node.op} of operator set {opset}", expected
            )
        is_ours = node.op in OPS and not schema.deprecated
        if is_ours or node.op in REWRITES:
            return self._in_our_version(node, schema, opset, expected)
        if body := library.body_of(node, schema, opset):
            return self._inline_function(node, body, opset)
        return self._refuse(node, node.op, expected, may_be_consequence=library.has_body(schema))

    def _in_our_version(self, node: Node, schema: OpSchema, opset: int, expected: list[Value]) -> list[Value]:
        ours = onnx.defs.get_schema(node.op, OPSET)
        if ours.since_version != schema.since_version:
            if not library.keeps_meaning(node, schema, ours):
                return self._in_converted_form(node, opset, expected)
            node.attributes = {
                name: value for name, value in node.attributes.items() if name in ours.attributes
            }
            if opset < OPSET:  # Some of the older rules for shapes were wrong.
                return self._apply(node, OPSET)
        if node.op in REWRITES and (results := REWRITES[node.op](self, node)) is not None:
            return results if isinstance(results, list) else [results]
        if node.op not in OPS:
            problem = f"{node.op} in this form, or on shapes that depend on the data"
            return self._refuse(node, problem, expected, may_be_consequence=True)
        node.outputs = expected
        if variant := unsupported_variant(node):
            node.problem = f"{node.op} {variant}"
        return self._add(node, expected)

    def _in_converted_form(self, node: Node, opset: int, expected: list[Value]) -> list[Value]:
        try:
            graph = library.converted(node, opset)
        except (RuntimeError, onnx.version_converter.ConvertError, *_MISFITS):
            is_untyped = any(value.shape is None for value in node.given)
            return self._refuse(node, f"{node.op} of operator set {opset}", expected, is_untyped)
        return self._inline_graph(graph, _Scope(node.named_inputs, OPSET, {}))

    def _refuse(
        self, node: Node, problem: str, expected: list[Value] | None = None, may_be_consequence: bool = False
    ) -> list[Value]:
        """The import fails only if the node is needed, and goes on so as to find the others."""
        node.problem = problem
        results = self._add(node, expected or [Value() for _ in range(node.output_count)])
        node.may_be_consequence = may_be_consequence or any(value.would_be_constant for value in results)
        return results

    def _add(self, node: Node, results: list[Value]) -> list[Value]:
        varying = [value for value in node.given if value.constant is None]
        would_fold = bool(varying) and all(value.would_be_constant for value in varying)
        for value in results:
            value.node = node
            value.would_be_constant = would_fold or node.op in ("Shape", "Size")
        node.outputs = results
        self.nodes.append(node)
        return results
