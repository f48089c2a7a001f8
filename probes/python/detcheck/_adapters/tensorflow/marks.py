"""The places in a graph at which a training step has something to show.

Tracing leaves an idle node at each. It runs only in detcheck's copy of the function, so the program's own
graphs can still be saved, compiled or sent to another machine.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Union

from detcheck._adapters.tensorflow.internals import ops, tf
from detcheck._adapters.tensorflow.variables import Variable
from detcheck._recorder.place import Place

ATTRIBUTE = "_detcheck_mark"


class OptimizerKey:
    """Stands for an optimizer, which marks must not keep alive."""


@dataclass(eq=False)
class Update:
    """Has no tensors. It follows the optimizer's last write."""

    optimizer: OptimizerKey
    parameters: list[Variable]
    slots: list[Variable] = field(default_factory=list)
    accumulates: bool = False  # The optimizer adds up the gradients of several calls, with no gate.


class Backward(NamedTuple):
    """Its tensors are the loss, if it has one, and then the gradients."""

    has_loss: bool


class Gradient(NamedTuple):
    name: str
    is_sparse: bool
    shape: Sequence[int | None] | None  # Of its variable.


class Gradients(NamedTuple):
    """Its tensors are the gradients that an optimizer is given; of a sparse one, the indices and the rows."""

    gradients: list[Gradient]
    place: Place


Mark = Union[Backward, Gradients, Update]


class Marks:
    def __init__(self) -> None:
        # A saved model may hold the marks of another process.
        self._prefix = os.urandom(8).hex()
        self._marks: dict[bytes, Mark] = {}

    def __bool__(self) -> bool:
        return bool(self._marks)

    def leave(self, mark: Mark, tensors: Sequence[Any]) -> None:
        """In the function that is being traced."""
        key = f"{self._prefix} {len(self._marks)}".encode()
        self._marks[key] = mark
        attributes = {ATTRIBUTE: tf.compat.v1.AttrValue(s=key)}
        if tensors:
            attributes["T"] = tf.compat.v1.AttrValue(
                list={"type": [one.dtype.as_datatype_enum for one in tensors]}
            )
        op = "IdentityN" if tensors else "NoOp"
        ops.get_default_graph().create_op(op, list(tensors), name="detcheck_mark", attrs=attributes)

    def of_node(self, node: Any) -> Mark | None:
        return self._marks.get(node.attr[ATTRIBUTE].s) if ATTRIBUTE in node.attr else None
