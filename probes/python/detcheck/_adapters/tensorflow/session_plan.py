"""What one set of fetches and feeds runs in a v1 session."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from detcheck._adapters.tensorflow.functions import attributes_of
from detcheck._adapters.tensorflow.internals import (
    Attributes,
    Tensor,
    is_reference_type,
    kept_by,
    number_of_op,
    op_registry,
    tf,
)
from detcheck._adapters.tensorflow.marks import Backward, Mark
from detcheck._adapters.tensorflow.operators import Operator, operator_of
from detcheck._adapters.tensorflow.variables import doubles_in

_CONTROL_FLOW = re.compile("(Ref)?(Switch|Merge|Enter|Exit|NextIteration)$")
# For the others, such as ApplyAdam, the name only gains a prefix.
_ON_RESOURCES = {
    "Assign": "AssignVariableOp",
    "AssignAdd": "AssignAddVariableOp",
    "AssignSub": "AssignSubVariableOp",
    "IsVariableInitialized": "VarIsInitializedOp",
}


class Marked(NamedTuple):
    mark: Mark
    tensors: Sequence[Any]
    causes: list[Any]


class Item(NamedTuple):
    op: Any
    eager: Operator | None  # None if it cannot be run again, so that its results must be fetched.
    attributes: Attributes = ()


def mark_in_session(mark: Mark, tensors: Sequence[Any], causes: Sequence[Any]) -> None:
    """The mark is reached by each run that needs one of `causes`."""
    graph = tf.compat.v1.get_default_graph()
    elements = (graph.as_graph_element(cause) for cause in causes if cause is not None)
    ops = [element if isinstance(element, tf.Operation) else element.op for element in elements]
    marks = kept_by(graph, "marks")
    marks[len(marks)] = Marked(mark, tensors, ops)


def can_fetch(tensor: Any) -> bool:
    is_plain = tensor.dtype.base_dtype not in (tf.resource, tf.variant) and "Switch" not in tensor.op.type
    return is_plain and bool(tensor.graph.is_fetchable(tensor.op))


def is_reference(tensor: Any) -> bool:
    return bool(is_reference_type(tensor.dtype))


def takes_references(op: Any) -> bool:
    return any(argument.is_ref for argument in op.op_def.input_arg)


class Plan:
    def __init__(self, graph: Any, wanted: list[Any], fed: set[str]) -> None:
        needed = set()
        while wanted:
            if (op := wanted.pop()) not in needed and not (
                op.outputs and all(one.name in fed for one in op.outputs)
            ):
                needed.add(op)
                wanted += [*(one.op for one in op.inputs), *op.control_inputs]
        self.doubles: dict[str, Tensor] = dict(doubles_in(graph))
        self.changes_variables = False
        self.hides_ops = False
        self.items = [item for op in sorted(needed, key=number_of_op) if (item := self._item_of(op))]
        self.marked = []
        for marked in kept_by(graph, "marks").values():
            # Fetching a gradient that the run does not need could take another feed.
            at_hand = [
                one for one in marked.tensors if can_fetch(one) and (one.op in needed or one.name in fed)
            ]
            if isinstance(marked.mark, Backward):
                has_loss = marked.mark.has_loss and can_fetch(marked.tensors[0])
                tensors = [
                    *marked.tensors[:has_loss],
                    *(one for one in at_hand if one is not marked.tensors[0]),
                ]
                marked = Marked(Backward(has_loss), tensors, marked.causes)
            if not needed.isdisjoint(marked.causes) and all(map(can_fetch, marked.tensors)):
                self.marked.append(marked)

    def _item_of(self, op: Any) -> Item | None:
        if op.type == "NoOp" or (op.outputs and op.outputs[0].name in self.doubles):
            return None
        variables = [self.doubles[one.name] for one in op.inputs if one.name in self.doubles]
        if variables and op.outputs and (is_reference(op.outputs[0]) or op.outputs[0].dtype == tf.resource):
            self.doubles[op.outputs[0].name] = variables[0]
        on_references = bool(variables) and takes_references(op)
        name = _ON_RESOURCES.get(op.type, f"Resource{op.type}") if on_references else op.type
        operator = operator_of(name)
        on_variables = on_references or any(
            one.name in self.doubles and not is_reference(one) for one in op.inputs
        )
        self.changes_variables |= on_variables and (operator is None or operator.writes_variables)

        is_hidden = not op.graph.is_fetchable(op) or _CONTROL_FLOW.match(op.type) is not None
        if operator is None or operator.is_opaque or is_hidden:
            self.hides_ops |= on_variables or is_hidden or any(map(can_fetch, op.outputs))
            return Item(op, None)
        if operator.is_stateful and not on_variables:
            return Item(op, None)
        attributes = attributes_of(op.node_def, op_registry.get(name))
        if on_references and "T" not in attributes[::2] and "T" in op.node_def.attr:
            attributes += ("dtype", op.get_attr("T"))
        return Item(op, operator, attributes)
