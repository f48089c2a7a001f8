"""The private parts of TensorFlow that the probe uses, and ways to run an op that it does not see."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from typing import Any


def module(name: str) -> Any:
    return importlib.import_module(f"tensorflow.python.{name}")


tf: Any = importlib.import_module("tensorflow")
context = module("eager.context")
ops = module("framework.ops")
pywrap = module("pywrap_tfe")
op_registry = module("framework.op_def_registry")

FOLDER = os.path.dirname(tf.__file__) + "/"
EagerTensor = ops.EagerTensor
OpFailure: type[Exception] = module("eager.core")._NotOkStatusException
RESOURCE, VARIANT = tf.resource.as_datatype_enum, tf.variant.as_datatype_enum

# An eager tensor, unless a comment says otherwise.
Tensor = Any
# Names and values in turn.
Attributes = tuple[Any, ...]

_execute = pywrap.TFE_Py_Execute


def execute(
    op: str, inputs: Sequence[Tensor], attributes: Attributes, outputs: int, device: str
) -> list[Tensor]:
    return _execute(context.context()._handle, device, op, list(inputs), attributes, outputs) or []


def make_tensor(value: Any, dtype: int | None = None) -> Tensor:
    context.ensure_initialized()
    return EagerTensor(value, "", dtype)


def type_of(tensor: Tensor) -> int:
    return int(tensor._datatype_enum())


def read_variable(handle: Tensor, dtype: int) -> Tensor | None:
    """None until it has been initialised."""
    try:
        return execute("ReadVariableOp", [handle], ("dtype", dtype), 1, "")[0]
    except OpFailure:
        return None


def assign_variable(handle: Tensor, value: Tensor) -> None:
    execute("AssignVariableOp", [handle, value], ("dtype", type_of(value)), 0, "")


def make_variable(dtype: int, device: str = "") -> Tensor:
    """Returns the handle, which owns it."""
    context.ensure_initialized()
    attributes = ("dtype", dtype, "shape", None, "shared_name", context.anonymous_name())
    return execute("VarHandleOp", [], attributes, 1, device)[0]


def is_remote(device: str) -> bool:
    spec = tf.DeviceSpec.from_string(device)
    host = tf.DeviceSpec.from_string(host_device())
    return spec.job is not None and (spec.job, spec.task or 0) != (host.job, host.task)


def host_device() -> str:
    return f"{context.context().host_address_space()}/device:CPU:0"


def kept_by(graph: Any, name: str) -> dict[Any, Any]:
    """A table of the probe's that lasts as long as the graph."""
    if not hasattr(graph, f"_detcheck_{name}"):
        setattr(graph, f"_detcheck_{name}", {})
    table: dict[Any, Any] = getattr(graph, f"_detcheck_{name}")
    return table
