"""Runs an op again as it ran, as it might have, or in a script."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from detcheck._adapters.tensorflow.call import Call, cast
from detcheck._adapters.tensorflow.internals import Tensor, config, count_elements, make_tensor, tf, type_of
from detcheck._adapters.tensorflow.tensors import array_of
from detcheck._protocol.records import Kernels, ReplayMode, Side, Site
from detcheck._recorder.adapter import Execution
from detcheck._recorder.reproducer import write_script

_FEWEST_ELEMENTS_OF_A_RACE = 1024
# The CPU's scatter into a variable keeps to one thread above this many indices for each row, and TensorFlow
# starts no second thread for fewer elements than this.
_MOST_INDICES_PER_ROW = 10000
_FEWEST_ELEMENTS_OF_THREADS = 84000
_SCATTERS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Update": None}
_BODY = """\
import json

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute

OP = {op!a}
ATTRIBUTES = json.loads({attributes!a})
TYPES = {types!a}
VARIABLES = {variables!a}

tf.config.threading.set_intra_op_parallelism_threads({threads})


def run():
    with np.load(Path(__file__).with_name("inputs.npz")) as saved:
        inputs = [tf.cast(array, dtype) for array, dtype in zip(saved.values(), TYPES)]
    variables = [tf.Variable(inputs[at]) for at in VARIABLES]
    for at, variable in zip(VARIABLES, variables):
        inputs[at] = variable.handle
    outputs = execute.execute(OP, {outputs}, inputs, tuple(ATTRIBUTES), context.context()) or variables
    return [np.asarray(output.numpy()) for at, output in enumerate(outputs) if at not in {scratch}]


def bits(arrays):
    return b"".join(array.tobytes() for array in arrays)


def count_nonfinite(array):
    return int((~np.isfinite(array)).sum())
"""


def thread_count(side: Side) -> int:
    return config.get_intra_op_parallelism_threads() or side.threads or len(os.sched_getaffinity(0))


@dataclass
class TensorFlowExecution(Execution):
    call: Call
    operands: Sequence[Tensor]
    side: Side
    other_side: Side | None

    def again(
        self, substitutes: Sequence[Tensor] = (), mode: ReplayMode = ReplayMode.SAME
    ) -> list[Tensor] | None:
        chosen = [
            old if new is None else new for old, new in itertools.zip_longest(self.operands, substitutes)
        ]
        if mode is ReplayMode.FLOAT64:
            return self.call.again_in_float64(chosen)
        if mode is ReplayMode.SAME:
            return self.call.again(chosen)
        if self.other_side and (self.other_side.device or self.other_side.in_float64):
            return self._again_on(self.other_side, chosen)
        # A process cannot change its threads once it has run an op.
        if (
            not self.other_side
            or self.other_side.kernels is not Kernels.DETERMINISTIC
            or config.is_op_determinism_enabled()
        ):
            return None
        config.enable_op_determinism()
        try:
            return self.call.again(chosen)
        finally:
            config.disable_op_determinism()

    def _again_on(self, side: Side, operands: Sequence[Tensor]) -> list[Tensor] | None:
        """In the op's own types."""
        kind, _, ordinal = side.device.replace("cuda", "gpu").upper().partition(":")
        # TensorFlow would quietly place the op elsewhere.
        if self.call.hashes()[1] or (kind and not tf.config.list_logical_devices(kind)):
            return None
        call = self.call._replace(device=f"/device:{kind}:{ordinal or 0}") if kind else self.call
        others = call.again_in_float64(operands) if side.in_float64 else call.again(operands)
        own = self.call.again(operands) if side.in_float64 else others
        return [cast(other, type_of(one)) for one, other in zip(own, others)] if own and others else None

    def may_race(self) -> bool:
        return self.call.operator.may_race and any(
            count_elements(tensor) >= _FEWEST_ELEMENTS_OF_A_RACE or "GPU" in tensor.device
            for tensor in self.call.inputs
        )

    def other_orders(self) -> Iterator[list[Tensor]]:
        """Threads take runs of the indices, and lock each row that they change."""
        kind, threads = self.call.operator.name.removeprefix("ResourceScatter"), thread_count(self.side)
        if kind not in _SCATTERS or threads < 2 or config.is_op_determinism_enabled():
            return
        start, indices, rows = map(array_of, self.operands)
        count = indices.size
        is_parallel = _FEWEST_ELEMENTS_OF_A_RACE <= count <= _MOST_INDICES_PER_ROW * len(start)
        if not is_parallel or rows.size < _FEWEST_ELEMENTS_OF_THREADS or start.dtype.kind != "f":
            return
        indices, rows = indices.reshape(count), rows.reshape(count, *start.shape[1:])
        for first in range(0, count, -(-count // threads)):
            result, places, values = start.copy(), np.roll(indices, -first), np.roll(rows, -first, 0)
            if (combine := _SCATTERS[kind]) is None:
                result[places] = values
            else:
                with np.errstate(all="ignore"):
                    combine.at(result, places, values)
            yield [make_tensor(result, type_of(self.operands[0]))]

    def write_reproducer(self, folder: str, site: Site) -> str:
        call, operands = self.call, self.operands
        are_numbers = all(operand.dtype.is_numeric or operand.dtype.is_bool for operand in operands)
        if len(operands) != len(call.inputs) or not are_numbers:
            return ""
        # A NumPy file has no bfloat16.
        arrays = [
            array_of(one).astype(np.float32) if one.dtype == tf.bfloat16 else array_of(one)
            for one in operands
        ]
        body = _BODY.format(
            op=call.operator.name,
            attributes=json.dumps(call.attributes, default=_plain),
            types=[operand.dtype.name for operand in operands],
            variables=list(call.variables()),
            threads=tf.config.threading.get_intra_op_parallelism_threads(),
            outputs=call.outputs,
            scratch=call.operator.scratch,
        )
        script = write_script(folder, site, body)
        np.savez(os.path.join(folder, "inputs.npz"), *arrays)
        return script


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.as_datatype_enum if isinstance(value, tf.DType) else np.asarray(value).tolist()
