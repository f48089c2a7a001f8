"""Tells weights from constants, which ONNX keeps in one list."""

from __future__ import annotations

from fnmatch import fnmatchcase

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.defs import OpSchema

from detcheck._import.graph import OPSET, Array, CannotImport, Node, Value, constant
from detcheck._import.library import schema_of
from detcheck._import.options import Options

_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_MASKING = 1e30  # No weight is this large.
# Inputs that ONNX calls differentiable, or says nothing of, and that nobody trains.
_SETTINGS = {"BatchNormalization": (3, 4), "Pow": (1,), "Clip": (1, 2), "Resize": (1, 2), "Upsample": (1,)}


def _can_train(node: onnx.NodeProto, position: int) -> bool:
    schema = None if node.domain else schema_of(node.op_type, OPSET)
    if position in _SETTINGS.get(node.op_type, ()):
        return False
    if schema is None or position >= len(schema.inputs):
        return True
    category = schema.inputs[position].differentiation_category
    return bool(category != OpSchema.DifferentiationCategory.NonDifferentiable)


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _looks_trained(array: Array) -> bool:
    return array.ndim > 0 and array.size > 0 and not (np.abs(array.astype(np.float32)) >= _MASKING).any()


class Weights:
    def __init__(self, graph: onnx.GraphProto, options: Options) -> None:
        if graph.sparse_initializer:
            raise CannotImport(f"initializer `{graph.sparse_initializer[0].values.name}` is sparse")
        names = [tensor.name for tensor in graph.initializer]
        for pattern in options.freeze:
            if not any(_matches(name, pattern) for name in names):
                raise CannotImport(f"no weight matches `{pattern}`")
        kinds = {
            i.name: entry.value for i in graph.value_info for entry in i.metadata_props if entry.key == _KIND
        }
        read = {name for node in graph.node for name in node.input}
        trainable = {
            name for node in graph.node for at, name in enumerate(node.input) if _can_train(node, at)
        }

        self.values: dict[str, Value] = {}
        self.parameters: set[Value] = set()
        for tensor in graph.initializer:
            name, array = tensor.name, numpy_helper.to_array(tensor)
            value = self.values[name] = constant(array)
            value.name = options.names.get(name, name)
            if name in kinds:
                is_weight = value.is_float and kinds[name] == "PARAMETER"
            else:  # One that no node reads is a subgraph's.
                is_weight = (
                    value.is_float and (name in trainable or name not in read) and _looks_trained(array)
                )
                # Beside marked weights, a tensor of one value is what is left of a `zeros` or a `full`.
                is_weight = is_weight and not (kinds and (array == array.flat[0]).all())
            if is_weight or name in options.assignments.values():
                value.initial, value.constant = array, None
            if is_weight and not any(_matches(name, pattern) for pattern in options.freeze):
                self.parameters.add(value)

    def running_statistics(self, nodes: list[Node]) -> dict[Value, Value]:
        """Makes them state, and gives the new value of each that is updated."""
        updates = {}
        for node in (node for node in nodes if node.op == "BatchNormalization" and not node.problem):
            for position in (3, 4):
                old = node[position]
                start = old.initial if old in self.parameters else old.constant
                if start is None:
                    continue
                # Exporters merge equal initializers, such as a new layer's scale and variance.
                name = (
                    old.name
                    if old.constant is not None
                    else f"{node.origin.name}.{('mean', 'var')[position - 3]}"
                )
                kept = node.inputs[position] = Value(old.dtype, old.shape, name, initial=start)
                if node.get("training_mode") and len(node.outputs) > position - 2:
                    updates[kept] = node.outputs[position - 2]
        return updates
