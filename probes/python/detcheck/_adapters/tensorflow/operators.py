"""What the probe needs to know of each type of op."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from detcheck._adapters.tensorflow.internals import op_registry
from detcheck._protocol.records import Origin

_READ_VARIABLES = {"ReadVariableOp", "ResourceGather", "ResourceGatherNd"}
# They take a variable's handle, and use none of its values.
_PASS_VARIABLES = {"VariableShape", "VarIsInitializedOp", "DisableCopyOnRead", "DestroyResourceOp"}
_SAME_VALUES = {"Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot", "EnsureShape"}
_STATEFUL_IN_NAME_ONLY = {"VariableShape", "VarIsInitializedOp", "CheckNumerics", "CheckNumericsV2"}
_COLLECTIVE = re.compile("Collective(Reduce|Gather|Bcast|AllToAll)|Nccl")
# No order of threads can change these, so replays would only take time.
_ORDER_FREE = re.compile(
    "(Abs|Add|AddV2|BiasAdd|BroadcastGradientArgs|BroadcastTo|Cast|ConcatV2|DivNoNan|Equal|Exp|ExpandDims|Fill"
    "|Greater|GreaterEqual|IsFinite|Less|LessEqual|Log|LogicalAnd|Maximum|Minimum|Mul|Neg|Pack|Pow|Range"
    "|RealDiv|Relu|ReluGrad|Reshape|Rsqrt|Select|SelectV2|Shape|Sigmoid|Size|Sqrt|Square|Squeeze|StridedSlice"
    "|Sub|Tanh|TanhGrad|Tile|Transpose|ZerosLike|Assign(Add|Sub)?VariableOp)$"
)
# Threads share out the rows or boxes of these, and may meet at one element.
_MAY_RACE = re.compile(".*(Scatter|Bincount|CropAndResizeGrad)")
# Workspaces, which a kernel need not fill.
_SCRATCH = {"FusedBatchNormV3": (5,), "CudnnRNN": (3,), "CudnnRNNV2": (3, 4), "CudnnRNNV3": (3, 4)}


class Operator:
    def __init__(self, name: str, definition: Any) -> None:
        """A function that runs as one op has no definition."""
        self.name = name
        attributes = {attribute.name: attribute.type for attribute in definition.attr} if definition else {}
        self.is_opaque = definition is None or any("func" in kind for kind in attributes.values())
        self.is_stateful = definition is not None and definition.is_stateful
        self.keeps_values = name in _SAME_VALUES
        self.is_collective = _COLLECTIVE.match(name) is not None
        # A collective takes a variable only to be put in order by it.
        self.passes_variables = name in _PASS_VARIABLES or self.is_collective
        self.reads_variables = name != "AssignVariableOp" and not self.passes_variables
        self.writes_variables = name not in _READ_VARIABLES and not self.passes_variables
        self.is_order_free = name in _READ_VARIABLES or _ORDER_FREE.match(name) is not None
        self.may_race = _MAY_RACE.match(name) is not None
        self.scratch = _SCRATCH.get(name, ())
        self.types = {attribute for attribute, kind in attributes.items() if kind == "type"}
        self.origin = self._origin_of("seed2" in attributes)  # If it takes no variable.

    def _origin_of(self, has_seeds: bool) -> Origin:
        if not self.is_stateful or self.name in _STATEFUL_IN_NAME_ONLY:
            return Origin.DRAW if has_seeds else Origin.COMPUTED
        if self.is_collective:
            return Origin.RECEIVED
        if self.name == "Empty":
            return Origin.ALLOCATION
        return Origin.DRAW if has_seeds else Origin.DATA


@lru_cache(maxsize=4096)
def operator_of(name: str) -> Operator | None:
    """None for the name of a function."""
    definition = op_registry.get(name)
    return Operator(name, definition) if definition else None


def note_for(kernel: str) -> str:
    if kernel.startswith("ResourceScatter"):
        return (
            "for a gradient, summing the repeated rows first with `tf.convert_to_tensor` avoids this kernel"
        )
    if "Bincount" in kernel:
        return "the determinism switch may not cover weights; `tf.math.unsorted_segment_sum` repeats on a CPU"
    return ""
