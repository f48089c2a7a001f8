"""Every private name of PyTorch that the probe uses, and all that differs among its versions."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from operator import attrgetter, methodcaller
from types import CellType, CodeType, FunctionType
from typing import Any

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator, OpOverload
from torch._prims_common import suggest_memory_format
from torch._subclasses.fake_tensor import is_fake, unset_fake_temporarily
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.modules.batchnorm import _NormBase as NormBase
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes as without_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.versions import release_of

__all__ = [
    "HigherOrderOperator",
    "NormBase",
    "OpOverload",
    "is_fake",
    "suggest_memory_format",
    "tree_leaves",
    "tree_map",
    "tree_map_only",
    "unset_fake_temporarily",
    "without_modes",
]

_C: Any = torch._C
_RELEASE = release_of(torch.__version__)

# Places for `Hooks.wrap_at`.
LOADER_WORKER = "torch.utils.data._utils.worker:_worker_loop"
LOADER_START = "torch.utils.data.dataloader:_MultiProcessingDataLoaderIter.__init__"
LOADER_NEXT = "torch.utils.data.dataloader:_BaseDataLoaderIter.__next__"
LAUNCH_AGENT = "torch.distributed.launcher.api:launch_agent"
NEW_PROCESS_GROUP = "torch.distributed.distributed_c10d:_new_process_group_helper"
DISTRIBUTED_SAVE = "torch.distributed.checkpoint.state_dict_saver:_save_state_dict"
CALL_BACKEND = "torch._dynamo.output_graph:OutputGraph.call_user_compiler"
CACHE_KEY = "torch._inductor.codecache:FxGraphHashDetails.__init__"
COMPILE_GRAPH = "torch._inductor.compile_fx:_InProcessFxCompile.codegen_and_compile"
CAPTURE_COMPILED = "torch._inductor.compile_fx:cudagraphify"
LOWER_NODE = "torch._inductor.graph:GraphLowering.run_node"
WRITE_LIBRARY_CALL = "torch._inductor.scheduler:Scheduler.codegen_extern_call"
WRITE_CPP_CALL = "torch._inductor.codegen.cpp:KernelGroup.call_kernel"
WRITE_TRITON_CALL = "torch._inductor.codegen.triton:TritonScheduling.codegen_comment"
LOAD_KERNELS = "torch._inductor.async_compile:AsyncCompile.wait"
MAKE_COMPILED = "torch._inductor.output_code:CompiledFxGraph.__init__"
RUN_COMPILED = "torch._inductor.output_code:CompiledFxGraph.__call__"
MODULES_OF_OPERATORS = ("torch._ops", "torch.ops")
# The attribute with the address of a tensor's implementation, and the getters of the stable C interface.
IMPLEMENTATION = "_cdata"
GETTER_PREFIX = "aoti_torch_get_"
DYNAMO = "torch._dynamo"
INDUCTOR_SETTINGS = "torch._inductor.config"
KERAS_OPTIMIZERS = (
    "keras.src.optimizers.base_optimizer:BaseOptimizer",
    "keras.src.optimizers.loss_scale_optimizer:LossScaleOptimizer",
)
KERAS_MODEL = "keras.src.models.model:Model"

MODULE_CALL: CodeType = torch.nn.Module._call_impl.__code__
BACKWARD_CALL: CodeType = torch.autograd.graph._engine_run_backward.__code__
MODULE_CHILDREN = "_modules"
MODULE_TENSORS = ("_parameters", "_buffers")
MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
# Attributes by which wrappers hold the user's model.
WRAPPED_MODULES = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
MARKS_OF_FSDP_SHARDS = ("_is_flat_param", "_fsdp_flattened")
KERAS_PARAMETERS = "_torch_params"
# The nodes of a traced graph that turn a mode on or off.
GRAPH_SWITCHES = (
    "_enter_autocast",
    "_exit_autocast",
    "_set_grad_enabled",
    "_enter_inference_mode",
    "_exit_inference_mode",
)

children_of = attrgetter(MODULE_CHILDREN)
own_parameters_of, own_buffers_of = map(attrgetter, MODULE_TENSORS)
communication_hooks_of = attrgetter("_comm_hooks")
accumulation_hooks_of = attrgetter("_post_accumulate_grad_hooks")
loss_scale_of = attrgetter("_scale")
bare_function_of = attrgetter("_op")
schema_of = attrgetter("_schema")
overload_name_of = attrgetter("_overloadname")
version_of = attrgetter("_version")
position_of_node = attrgetter("_sort_key")
identity_of_storage = attrgetter("_cdata")
number_of_node = methodcaller("_sequence_nr")
is_view = methodcaller("_is_view")
is_zero_tensor = methodcaller("_is_zerotensor")
sparse_indices_of, sparse_values_of = methodcaller("_indices"), methodcaller("_values")

without_function_modes = _C.DisableTorchFunction
AccumulateGrad = _C._functions.AccumulateGrad
current_node = _C._current_autograd_node
next_node_number = _C._autograd._get_sequence_nr
current_backward_pass = _C._current_graph_task_id  # -1 outside any.
is_functorch_tensor = _C._functorch.is_functorch_wrapped_tensor
# Unlike their public forms, these are not wrapped by the probe, and do not import Inductor.
set_threads = _C.set_num_threads
set_deterministic = _C._set_deterministic_algorithms
set_cudnn_benchmark = _C._set_cudnn_benchmark
push_mode = _C._push_on_torch_dispatch_stack
is_any_autocast_on = _C._is_any_autocast_enabled
are_transforms_active = _C._are_functorch_transforms_active
foreach_mul = torch._foreach_mul
keeping_version = torch.autograd.grad_mode._unsafe_preserve_version_counter
attention_by_parts = torch._scaled_dot_product_attention_math
FOLDER = os.path.dirname(torch.__file__) + "/"
NATIVE_LIBRARY: str = _C.__file__
# It links to NVRTC, where PyTorch has not loaded that yet.
NVRTC_LOADER = f"{torch.__path__[0]}/lib/libcaffe2_nvrtc.so"


class unobserved:
    """For the probe's own ops outside the dispatcher, which no mode, subclass or autograd should see."""

    __slots__ = ("_guards", "_had_gradients")

    def __enter__(self) -> None:
        self._guards = (_C._DisableTorchDispatch(), _C.DisableTorchFunction(), _C._DisableAutocast())
        for guard in self._guards:
            guard.__enter__()
        self._had_gradients = torch.is_grad_enabled()
        _C._set_grad_enabled(False)

    def __exit__(self, *_: object) -> None:
        _C._set_grad_enabled(self._had_gradients)
        for guard in reversed(self._guards):
            guard.__exit__(None, None, None)


def pop_mode() -> Any:
    return _C._pop_torch_dispatch_stack(None)


def pop_all_modes() -> list[Any]:
    """The outermost first."""
    return [pop_mode() for _ in range(_C._len_torch_dispatch_stack())][::-1]


def push_modes(modes: Sequence[Any]) -> None:
    for mode in modes:
        push_mode(mode)


def current_modes() -> list[Any]:
    return [_C._get_dispatch_stack_at(at) for at in range(_C._len_torch_dispatch_stack())]


def enter_function_mode(mode: Any) -> None:
    """Under the program's own modes, but for that of `torch.device`, which must be the lowest."""
    others = [_C._pop_torch_function_stack() for _ in range(_C._len_torch_function_stack())]
    is_device = [type(one).__name__ == "DeviceContext" for one in others[-1:]]
    others.insert(len(others) - any(is_device), mode)
    for one in reversed(others):
        _C._push_on_torch_function_stack(one)


def leave_function_mode(mode: Any) -> bool:
    """Returns whether it was on."""
    modes = [_C._pop_torch_function_stack() for _ in range(_C._len_torch_function_stack())]
    for one in reversed(modes):
        if one is not mode:
            _C._push_on_torch_function_stack(one)
    return mode in modes


def foreach_norm(tensors: list[Tensor], dtype: torch.dtype | None) -> Sequence[Tensor]:
    return torch._foreach_norm(tensors, 2, dtype=dtype)


def foreach_largest(tensors: list[Tensor]) -> Sequence[Tensor]:
    return torch._foreach_norm(tensors, float("inf"))


def is_compiled(thing: Any) -> bool:
    """Of a module or a function."""
    own = getattr(thing, "__dict__", {})
    is_wrapped = "_torchdynamo_orig_callable" in own or own.get("_compiled_call_impl") is not None
    return is_wrapped or "_torchdynamo_orig_callable" in getattr(own.get("forward"), "__dict__", ())


def is_reentrant_checkpoint(node: Any) -> bool:
    """Those of DeepSpeed and Megatron have this name too."""
    return "Checkpoint" in type(node).__name__


def default_store() -> Any:
    return torch.distributed.distributed_c10d._get_default_store()


def sharding_of(module: Any) -> tuple[Any, list[int]] | None:
    """Of a module that FSDP2 has sharded: its policy for mixed precision, and the numbers of its hooks."""
    if not hasattr(type(module), "_get_fsdp_state"):
        return None
    state = module._get_fsdp_state()
    handles = (state._pre_forward_hook_handle, state._post_forward_hook_handle)
    return state._mp_policy, [one.id for handle in handles for one in getattr(handle, "handles", [handle])]


def is_sharded_another_way(module: Any) -> bool:
    """By the first FSDP, or by DeepSpeed."""
    has_shards = any(hasattr(one, "ds_id") for one in own_parameters_of(module).values())
    return has_shards or "_fsdp_wrapped_module" in children_of(module)


tracing_mode = partial(_C._get_dispatch_mode, _C._TorchDispatchModeKey.FAKE)


def is_tracing() -> bool:
    return tracing_mode() is not None


def has_kernel(operator: Any, key: str) -> bool:
    name = operator.name()
    return bool(_C._dispatch_has_kernel(name) and _C._dispatch_has_kernel_for_dispatch_key(name, key))


def dispatch_key_of(device: torch.device) -> str:
    is_plugged_in = device.type == _C._get_privateuse1_backend_name()
    return "PrivateUse1" if is_plugged_in else str(_C._dispatch_key_for_device(device.type))


def run_kernel(operator: Any, key: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return operator._op_dk(key, *args, **kwargs)


def decomposition_of(operator: Any) -> Function | None:
    from torch._decomp import decomposition_table

    return decomposition_table.get(operator)


@contextmanager
def replace_composite(operator: Any, function: Function) -> Iterator[None]:
    """Above autograd, which then records the ops that `function` calls."""
    library = torch.library.Library("aten", "IMPL")
    for key in ("AutogradCPU", "AutogradCUDA"):
        library.impl(operator, function, key)
    try:
        yield
    finally:
        library._destroy()


def attention_backend_for(*args: Any, **kwargs: Any) -> str:
    """The one that PyTorch would choose. For a subclass, such as a DTensor, it is a guess."""
    if any(isinstance(one, Tensor) and type(one) not in (Tensor, torch.nn.Parameter) for one in args):
        return "FLASH_ATTENTION"
    with _C._DisableTorchDispatch():
        return str(_C._SDPBackend(torch._fused_sdp_choice(*args, **kwargs)).name)


def library_switches() -> list[tuple[Callable[[], bool], Callable[[bool], None]]]:
    """What makes PyTorch choose an op of oneDNN or cuDNN, or a fused transformer, in place of plain ops."""
    return [
        (_C._get_mkldnn_enabled, _C._set_mkldnn_enabled),
        (_C._get_cudnn_enabled, _C._set_cudnn_enabled),
        (torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled),
    ]


def default_generator_of(device: torch.device) -> Any:
    """The CPU's, for a device whose own cannot be had."""
    module = None if device.type in ("cpu", "meta") else torch.get_device_module(device)
    if module is None or not hasattr(module, "default_generators"):
        return torch.default_generator
    module.init()
    return module.default_generators[module.current_device() if device.index is None else device.index]


def start_of_shard(tensor: Any) -> Sequence[int]:
    """Where this rank's part of a DTensor lies in the whole."""
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    return compute_local_shape_and_global_offset(tensor.shape, tensor.device_mesh, tensor.placements)[1]


def has_declared_effect(operator: Any) -> bool:
    from torch._higher_order_ops import effects

    get_effect = getattr(effects, "_get_effect", None) or vars(effects)["SIDE_EFFECTS"].get
    return get_effect(operator) is not None or operator in torch.fx.node._side_effectful_functions


def copy_lazy_signs(source: Tensor, target: Tensor) -> None:
    _C._set_conj(target, source.is_conj())
    _C._set_neg(target, source.is_neg())


def keep_attributes_of(storage: Any) -> None:
    """Up to 2.10, the garbage collector may clear them although a tensor still holds the storage."""
    if _RELEASE <= (2, 10):
        ctypes.pythonapi.PyObject_GC_UnTrack(ctypes.py_object(storage))


def weak_reference_to(storage: Any) -> Callable[[], Any]:
    """Python's own would not see the references from tensors."""
    reference = StorageWeakRef(storage)
    return lambda: torch.UntypedStorage._new_with_weak_ptr(reference.cdata)


def tensor_of_keras_variable(variable: Any) -> Any:
    return getattr(variable, "_value", None)


def trained_by_keras_optimizer(optimizer: Any) -> Any:
    return getattr(optimizer, "_trainable_variables", [])


def graph_being_lowered() -> Any:
    return sys.modules["torch._inductor.virtualized"].V.graph


def annotator() -> Callable[[dict[str, Any]], AbstractContextManager[object]] | None:
    """What marks the nodes that are traced in a block, and those of their gradients. It is from 2.10."""
    return getattr(torch.fx.traceback, "annotate") if _RELEASE >= (2, 10) else None  # noqa: B009


def settings_without_autotuning() -> dict[str, bool]:
    """Inductor's, with which no kernel is chosen by timing."""
    if _RELEASE >= (2, 10):
        return {"deterministic": True}
    return dict.fromkeys(
        (
            "max_autotune",
            "coordinate_descent_tuning",
            "dynamic_scale_rblock",
            "shape_padding",
            "triton.autotune_pointwise",
        ),
        False,
    )


class TransparentMode(TorchDispatchMode):
    """It takes higher-order ops too, and leaves torch.compile at work."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skip_compilation does that, at no cost for each op.

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Or torch.compile would fall back to eager ops, which give other bits.


class _SubclassConstructor:
    """A subclass cannot take over a tensor that a mode has seen. Dynamo needs `Tensor`'s own to stay."""

    def __get__(self, _instance: object, owner: type) -> Any:
        return _C.TensorBase.__new__ if owner is Tensor else self.construct

    @staticmethod
    def construct(*args: Any, **kwargs: Any) -> Any:
        with _C._DisableTorchDispatch():
            return _C.TensorBase.__new__(*args, **kwargs)


def admit_modes(hooks: Hooks) -> None:
    """Mends what fails in PyTorch under any dispatch mode."""
    skip_compilation(_SubclassConstructor.construct)
    hooks.replace(Tensor, "__new__", _SubclassConstructor())
    _admit_higher_order_ops(hooks)


def _admit_higher_order_ops(hooks: Hooks) -> None:
    """Before 2.9, each must have a rule for each kind of mode."""

    def dispatch(original: Function, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        def rule(mode: Any, *operands: Any, **options: Any) -> Any:
            return mode.__torch_dispatch__(operator, (), operands, options)

        for kind in map(type, current_modes()):
            if issubclass(kind, TransparentMode):
                operator.python_key_table.setdefault(kind, rule)
        return original(operator, *args, **kwargs)

    if _RELEASE < (2, 9):
        skip_compilation(dispatch, callees=False)
        hooks.wrap(HigherOrderOperator, "dispatch", dispatch)


def skip_compilation(function: Function, *, callees: bool = True) -> None:
    """Keeps torch.compile from tracing a function. `torch.compiler.disable` takes seconds to import."""
    vars(getattr(function, "__func__", function))["_torchdynamo_disable"] = True
    _skip_frames(function, callees=callees)


def skip_own_frame(function: Function) -> None:
    """torch.compile may still trace through it, as through PyTorch's own wrappers."""
    _skip_frames(function, callees=False)


def _skip_frames(function: Function, *, callees: bool) -> None:
    function = getattr(function, "__func__", function)
    frames = _C._dynamo.eval_frame
    if _RELEASE >= (2, 7):
        actions = frames._FrameAction
        strategy = frames._FrameExecStrategy(actions.SKIP, actions.SKIP if callees else actions.DEFAULT)
        frames.set_code_exec_strategy(function.__code__, strategy)
    elif callees:
        _skip_with_callees(function.__code__)
    else:
        frames.skip_code(function.__code__)


def _skip_with_callees(code: CodeType) -> None:
    """2.6 takes this only as the compiler's answer to a call. So one is made, which fails at once."""
    frames = _C._dynamo.eval_frame
    idle = FunctionType(code, {"__builtins__": {}}, closure=tuple(CellType() for _ in code.co_freevars))
    with suppress(NameError, AttributeError, TypeError):
        before = frames.set_eval_frame(lambda *_: frames.skip_code_recursive_flag)
        try:
            idle(*[None] * code.co_argcount)
        finally:
            frames.set_eval_frame(before)
