"""Every private name of TensorFlow and Keras that the probe uses, and ways to run an op unseen."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Sequence
from operator import attrgetter, methodcaller
from typing import Any


def _module(name: str) -> Any:
    return importlib.import_module(f"tensorflow.python.{name}")


tf: Any = importlib.import_module("tensorflow")
context = _module("eager.context")
ops = _module("framework.ops")
pywrap = _module("pywrap_tfe")
op_registry = _module("framework.op_def_registry")
config = _module("framework.config")
dtypes = _module("framework.dtypes")
_core = _module("eager.core")
_resources = _module("ops.resource_variable_ops")
_distributed_values = _module("distribute.values")

FOLDER = os.path.dirname(tf.__file__) + "/"
EagerTensor = ops.EagerTensor
OpFailure: type[Exception] = _core._NotOkStatusException
FallBack = _core._FallbackException
public_error = _core._status_to_exception
UnreadVariable = _resources._UnreadVariable
MirroredVariable = _distributed_values.MirroredVariable
python_callbacks = _module("ops.script_ops")._py_funcs
gradient_function = _module("eager.backprop")._gradient_function
# The files through which a tensor's or a variable's values leave.
FILES_OF_WAYS_OUT = (ops.__file__, _resources.__file__, _distributed_values.__file__)
RESOURCE, VARIANT = tf.resource.as_datatype_enum, tf.variant.as_datatype_enum

# An eager tensor, unless a comment says otherwise.
Tensor = Any
# Names and values in turn.
Attributes = tuple[Any, ...]

# Places for `Hooks.wrap_at`.
_OWN = "tensorflow.python."
GET_SEED = _OWN + "framework.random_seed:get_seed"
SET_SEED = _OWN + "framework.random_seed:set_random_seed"
FRESH_STATE = _OWN + "ops.stateful_random_ops:non_deterministic_ints"
SAVER = _OWN + "checkpoint.checkpoint:TrackableSaver"
CONVERT_TO_TENSOR = _OWN + "framework.constant_op:convert_to_eager_tensor"
COPY_TENSOR = _OWN + "framework.ops:_EagerTensorBase._copy_nograd"
TENSOR_TO_NUMPY = _OWN + "framework.ops:_EagerTensorBase._numpy"
CREATE_OP = _OWN + "framework.ops:Graph._create_op_internal"
FORMAT_STRING = _OWN + "ops.gen_string_ops:string_format"
RUN_SESSION = _OWN + "client.session:BaseSession._do_run"
MAKE_CALLABLE = _OWN + "client.session:BaseSession.make_callable"
MAKE_CALLABLE_FROM_OPTIONS = _OWN + "client.session:BaseSession._make_callable_from_options"
DATASET = _OWN + "data.ops.dataset_ops:DatasetV2"
AUTOGRAPH_CONVERT = _OWN + "autograph.impl.api:_convert_actual"
AUTOGRAPH_LOOP = _OWN + "autograph.operators:for_stmt"
DEFINE_FUNCTION = _OWN + "eager.polymorphic_function.atomic_function:from_func_graph"
DIFFERENTIATE_NODE = _OWN + "ops.gradients_util:_MaybeCompile"
DIFFERENTIATE_GRAPH = _OWN + "ops.gradients_util:_GradientsHelper"
VECTORIZE = _OWN + "ops.parallel_for.control_flow_ops:_pfor_impl"
REPLICA_THREAD = _OWN + "distribute.mirrored_run:_MirroredReplicaThread"
MERGE_CALL = _OWN + "distribute.mirrored_run:_MirroredReplicaContext._merge_call"
COORDINATOR = _OWN + "distribute.coordinator.cluster_coordinator:ClusterCoordinator"
RUN_CLOSURE = _OWN + "distribute.coordinator.cluster_coordinator:Closure.execute_on"
KERAS_MODELS = ("keras.src.models.model:Model", "tf_keras.src.engine.training:Model")
MAKE_VARIABLES = (
    _OWN + "ops.resource_variable_ops:BaseResourceVariable.__init__",
    _OWN + "ops.ref_variable:RefVariable.__init__",
)
INITIALISE_VARIABLES = (
    _OWN + "ops.resource_variable_ops:ResourceVariable._init_from_args",
    _OWN + "eager.polymorphic_function.polymorphic_function:UnliftedInitializerVariable.__init__",
)
MAKE_COUNTERS_AND_METRICS = (
    _OWN + "checkpoint.checkpoint:Checkpoint._maybe_create_save_counter",
    _OWN + "checkpoint.checkpoint:CheckpointV1._maybe_create_save_counter",
    _OWN + "distribute.cross_device_utils:CollectiveReplicaLauncher.__init__",
    _OWN + "ops.metrics_impl:metric_variable",
    "keras.src.metrics.metric:Metric.add_variable",
    "tf_keras.src.metrics.base_metric:Metric.add_weight",
    "tf_keras.src.engine.training:Model._create_counter_variable",
)
MAKE_GENERATORS = (
    _OWN + "ops.stateful_random_ops:Generator._create_variable",
    "keras.src.random.seed_generator:SeedGenerator.__init__",
)
_KERAS = "keras.src.optimizers.base_optimizer:BaseOptimizer"
_KERAS_SCALER = "keras.src.optimizers.loss_scale_optimizer:LossScaleOptimizer"
_TF_KERAS = "tf_keras.src.optimizers.optimizer:Optimizer"
_LEGACY = "tf_keras.src.optimizers.legacy.optimizer_v2:OptimizerV2"
_TF_KERAS_SCALERS = [
    f"tf_keras.src.mixed_precision.loss_scale_optimizer:LossScaleOptimizer{end}" for end in ("", "V3")
]
_V1 = _OWN + "training.optimizer:Optimizer"
_V1_SCALER = _OWN + "training.experimental.loss_scale_optimizer:MixedPrecisionLossScaleOptimizer"
MAKE_OPTIMIZERS = [f"{kind}.__init__" for kind in (_KERAS, _TF_KERAS, _LEGACY)]
APPLY_LISTS = [
    f"{kind}.apply" for kind in (_KERAS, _KERAS_SCALER, "keras.src.optimizers.multi_optimizer:MultiOptimizer")
]
APPLY_PAIRS = [
    f"{kind}.apply_gradients" for kind in (_TF_KERAS, _LEGACY, *_TF_KERAS_SCALERS, _V1, _V1_SCALER)
]
APPLY_ONCE_BUILT = [
    f"{_KERAS}._backend_apply_gradients",
    f"{_TF_KERAS}._internal_apply_gradients",
    f"{_LEGACY}._prepare",
]
SCALE_LOSS = [
    *(f"{kind}.scale_loss" for kind in (_KERAS, _KERAS_SCALER)),
    *(f"{kind}.get_scaled_loss" for kind in _TF_KERAS_SCALERS),
    f"{_V1_SCALER}._scale_loss",
]

# Attributes by which a wrapper holds its variables.
VARIABLE_INSIDES = ("_value", "_variable", "_v", "_values", "_variables")
XLA_MUST_COMPILE = "_XlaMustCompile"
READ_VARIABLES = "_ReadVariablesOp"

count_elements = methodcaller("_num_elements")
type_of: Callable[[Tensor], int] = methodcaller("_datatype_enum")
view_as_array = methodcaller("_numpy_internal")
is_reference_type = attrgetter("_is_ref_dtype")
number_of_op = attrgetter("_id")
number_of_replica = attrgetter("_replica_id")
value_in_graph = attrgetter("_graph_element")

_NO_NOTES: dict[str, Any] = {}
_execute = pywrap.TFE_Py_Execute


def execute(
    op: str, inputs: Sequence[Tensor], attributes: Attributes, outputs: int, device: str
) -> list[Tensor]:
    return _execute(context.context()._handle, device, op, list(inputs), attributes, outputs) or []


def make_tensor(value: Any, dtype: int | None = None) -> Tensor:
    context.ensure_initialized()
    return EagerTensor(value, "", dtype)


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


def handle_in(variable: Any) -> Any:
    return vars(variable).get("_handle", vars(variable).get("_variable"))


def trained_by(optimizer: Any) -> Any:
    return getattr(optimizer, "_trainable_variables", [])


def loss_scale_weights_of(optimizer: Any) -> Any:
    return getattr(vars(optimizer).get("_loss_scale"), "_weights", {})


def function_of_stage(dataset: Any) -> Any:
    return getattr(dataset, "_map_func", None)


def objects_saved_by(saver: Any) -> Any:
    view = getattr(saver, "_graph_view", None)
    return None if view is None else view.breadth_first_traversal()[0]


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


def note_on(tensor: Tensor | None, name: str) -> Any:
    """An attribute that the probe has set, or None. A tensor is slow to say that it lacks one."""
    return getattr(tensor, "__dict__", _NO_NOTES).get(name)
