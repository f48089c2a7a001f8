"""The graph that an import builds: ops of operator set 23, on values whose types are known."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Optional, Protocol

import numpy as np
import onnx
from numpy.typing import NDArray

OPSET = 23

Array = NDArray[Any]


class CannotImport(ValueError):
    """Each argument is one line of the message."""

    def __str__(self) -> str:
        return "\n".join(self.args)


class Origin(NamedTuple):
    """The node of the ONNX file that an op stands for."""

    name: str
    source: str = ""
    note: str = ""


@dataclass(eq=False)
class Value:
    dtype: int = onnx.TensorProto.UNDEFINED
    shape: tuple[int | None, ...] | None = None
    name: str = ""  # Of an input or an initializer.
    constant: Array | None = None
    initial: Array | None = None  # Of a weight, which is not to be folded.
    items: list[Value] | None = None  # Of a sequence.
    node: Node | None = None
    would_be_constant: bool = False  # If only the shapes that it is made from were known.

    @property
    def sizes(self) -> list[int] | None:
        """The shape, if all of it is known."""
        if self.shape is None or None in self.shape:
            return None
        return [size for size in self.shape if size is not None]

    @property
    def type(self) -> onnx.TypeProto:
        return onnx.helper.make_tensor_type_proto(self.dtype, self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in type_name(self.dtype)


Inputs = list[Optional[Value]]


@dataclass(eq=False)
class Node:
    op: str
    inputs: Inputs
    attributes: dict[str, onnx.AttributeProto]
    origin: Origin
    output_count: int = 1
    outputs: list[Value] = field(default_factory=list)
    problem: str = ""  # Why it cannot run.
    may_be_consequence: bool = False  # Another node's problem may be all that is wrong with it.

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self.attributes:
            return default
        value = onnx.helper.get_attribute_value(self.attributes[name])
        return value.decode() if isinstance(value, bytes) else value

    def __getitem__(self, index: int) -> Value:
        value = self.optional(index)
        if value is None:
            raise CannotImport(f"node `{self.origin.name}`: {self.op} lacks its input {index + 1}")
        return value

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def given(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    def as_proto(self) -> onnx.NodeProto:
        """Its inputs are named i0, i1 and so on, and its outputs o0, o1."""
        inputs = ["" if value is None else f"i{index}" for index, value in enumerate(self.inputs)]
        proto = onnx.helper.make_node(self.op, inputs, [f"o{index}" for index in range(self.output_count)])
        proto.attribute.extend(self.attributes.values())
        return proto

    @property
    def named_inputs(self) -> dict[str, Value]:
        return {f"i{index}": value for index, value in enumerate(self.inputs) if value is not None}


class Builder(Protocol):
    draws: dict[Value, dict[str, Any]]  # Random tensors, as a model file declares them.

    def op(self, op: str, *inputs: Value | None, **attributes: Any) -> Value: ...

    def ops(self, op: str, count: int, *inputs: Value | None, **attributes: Any) -> list[Value]: ...


def type_name(dtype: int) -> str:
    name: str = onnx.TensorProto.DataType.Name(dtype).lower()
    return {"float": "float32", "double": "float64"}.get(name, name)


def constant(contents: Any, dtype: int | None = None) -> Value:
    array = np.asarray(contents, None if dtype is None else onnx.helper.tensor_dtype_to_np_dtype(dtype))
    return Value(onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, constant=array)


def integers(contents: Any) -> Value:
    return constant(contents, onnx.TensorProto.INT64)


def value_of_type(described: onnx.TypeProto) -> Value:
    tensor = described.tensor_type
    sizes = tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in tensor.shape.dim
    )
    return Value(tensor.elem_type, sizes if tensor.HasField("shape") else None)


def nodes_reaching(values: list[Value], nodes: list[Node]) -> list[Node]:
    needed = set(values)
    live = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            live.append(node)
            needed.update(node.given)
    return live[::-1]
