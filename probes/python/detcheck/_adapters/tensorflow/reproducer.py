"""Writes a short script that runs one op alone on the operands that it had."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from detcheck._adapters.tensorflow.call import Call
from detcheck._adapters.tensorflow.internals import Tensor, tf
from detcheck._adapters.tensorflow.tensors import array_of
from detcheck._protocol.records import Site
from detcheck._recorder.reproducer import write_script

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


def write_reproducer(folder: str, site: Site, call: Call, operands: Sequence[Tensor]) -> str:
    """Returns the script's name, or "" if an operand is no array of numbers."""
    are_numbers = all(operand.dtype.is_numeric or operand.dtype.is_bool for operand in operands)
    if len(operands) != len(call.inputs) or not are_numbers:
        return ""
    # A NumPy file has no bfloat16.
    arrays = [
        array_of(one).astype(np.float32) if one.dtype == tf.bfloat16 else array_of(one) for one in operands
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
