"""What each of PyTorch's operators does with its arguments, worked out once from its schema."""

from enum import Enum
from typing import Any

import torch

from detcheck._adapters.torch.internals import (
    bare_function_of,
    dispatch_key_of,
    has_declared_effect,
    has_kernel,
    schema_of,
    tree_leaves,
)
from detcheck._protocol.records import Origin

# What an op does with a tensor: its values matter to READ and UPDATE, and change under UPDATE and OVERWRITE.
# SCRATCH may change too, and is never compared.
Role = Enum("Role", "READ UPDATE OVERWRITE TEMPLATE SCRATCH")
Category = Enum("Category", "ORDINARY VIEW COMPOSITE COLLECTIVE IGNORED")

_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_FILLS = {
    "zeros",
    "ones",
    "full",
    "new_zeros",
    "new_ones",
    "new_full",
    "zeros_like",
    "ones_like",
    "full_like",
}
_OVERWRITES = {"copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_"} | {
    *("normal_", "uniform_", "bernoulli_", "random_", "exponential_", "cauchy_", "log_normal_", "geometric_")
}
_COPIES = {
    "copy_",
    "fill_",
    "zero_",
    "clone",
    "_to_copy",
    "cat",
    "stack",
    "_local_scalar_dense",
    "scalar_tensor",
}
_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk"}
_IGNORED = {"is_same_size", "is_set_to", "is_pinned", "record_stream", "_has_same_storage_numel"} | {
    *("is_coalesced", "_nnz")
}
# Their schemas do not say that they update `running_mean` and `running_var`.
_BATCH_NORMS = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "batch_norm_update_stats"} | {
    *("batch_norm_gather_stats", "batch_norm_gather_stats_with_counts")
}
# Results that only the op's own backward reads, and of which parts are never written.
_SCRATCH_RESULTS = {
    "_ctc_loss": (1,),
    "_embedding_bag": (1, 2, 3),
    "_embedding_bag_forward_only": (1, 2, 3),
    "mkldnn_rnn_layer": (3,),
    "_cudnn_rnn": (3, 4),
    "_cudnn_init_dropout_state": (0,),
    "miopen_rnn": (3, 4),
    "_flash_attention_forward": (2, 3, 4),
    "_efficient_attention_forward": (1, 2, 3),
    "cudnn_batch_norm": (3,),
    "_batch_norm_with_update": (3,),
    "_thnn_fused_lstm_cell": (2,),
    "_thnn_fused_gru_cell": (1,),
    "_scaled_dot_product_efficient_attention": (1, 2, 3),
    "_scaled_dot_product_flash_attention": (2, 3, 6, 7, 8),
    "_scaled_dot_product_cudnn_attention": (2, 3, 6, 7, 8),
}
# Arguments that change, although no schema says so.
_SCRATCH_ARGUMENTS = {
    f"{library}_rnn{direction}": ("reserve", "dropout_state")
    for library in ("_cudnn", "miopen")
    for direction in ("", "_backward")
}
# They take no indices, and split their work by the shapes alone.
_DENSE = {
    "mm",
    "addmm",
    "bmm",
    "baddbmm",
    "sum",
    "mean",
    "native_layer_norm",
    "native_layer_norm_backward",
} | {*("softmax", "softmax_backward_data", "log_softmax", "log_softmax_backward_data")}
_PER_TENSOR = ("_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad")


class Operator:
    def __init__(self, function: Any) -> None:
        schema = schema_of(function)
        self.function = function
        self.bare_function = bare_function_of(function)
        self.namespace, _, base = schema.name.partition("::")
        self.base: str = base
        self.kernel = str(function)
        self.name: str = base.removeprefix("_foreach").strip("_").removesuffix("_impl")
        self.is_custom = self.namespace not in ("aten", "prims")
        self.is_suspect = self.is_custom  # Of varying, though no list has it.
        self.resizes = base.startswith("resize")
        self.is_copy = base in ("copy_", "_to_copy")
        # An object, or an effect that its maker has declared, is state that a replay would change.
        self.has_effects = self.is_custom and (
            "__torch__" in str(schema) or "PyObject" in str(schema) or has_declared_effect(function)
        )
        self.composite_key = torch.DispatchKey.CompositeImplicitAutograd
        self.sort = self._sort()
        self._decomposes: dict[torch.device, bool] = {}

        self.roles = {argument.name: self._role(argument) for argument in schema.arguments}
        self.names = tuple(self.roles)
        self.positional_roles = tuple(self.roles.values())
        self.mutates = any(role in (Role.UPDATE, Role.OVERWRITE) for role in self.positional_roles)
        self.new_results = [at for at, result in enumerate(schema.returns) if result.alias_info is None]
        self.has_one_result = len(schema.returns) == 1
        self.scratch_results = _SCRATCH_RESULTS.get(base, ())
        # A tensor that all positions write to, or one with an element for each, ties them together.
        is_tied = "Tensor scalars" in str(schema) or any(
            self.roles[argument.name] is Role.UPDATE and str(argument.type) == "Tensor"
            for argument in schema.arguments
        )
        self.is_per_tensor = base.startswith(_PER_TENSOR) and not is_tied
        lists = (at for at, argument in enumerate(schema.arguments) if str(argument.type) == "List[Tensor]")
        self.first_list = next(lists, 0)

        self.origin = Origin.ALLOCATION if base in _ALLOCATIONS else Origin.COMPUTED
        self.is_blank = base in _ALLOCATIONS or base in _FILLS
        self.may_draw = self.is_custom or torch.Tag.nondeterministic_seeded in function.tags
        self.takes_inf_as_order = "norm" in base or "dist" in base
        # One thread makes each element of their results, from a fixed set of operands.
        self.is_elementwise = self.is_blank or base in _COPIES or torch.Tag.pointwise in function.tags
        self.is_elementwise |= self.is_per_tensor and (self.mutates or _is_pointwise(self.name))
        self.is_dense = self.name in _DENSE
        self.may_scatter = self.name in ("index_put", "unsafe_index_put", "put", "index_copy")

        has_scratch = self.scratch_results or base in _SCRATCH_ARGUMENTS
        has_outs = any(argument.is_out for argument in schema.arguments)
        # It writes all that it is given to change and all that it returns, and resizes nothing.
        self.is_plain = not (self.is_custom or has_scratch or has_outs) and len(self.new_results) in (
            (0, self.has_one_result) if self.is_per_tensor else (0, len(schema.returns))
        )
        self._dropout_at = self.names.index("dropout_p") if "dropout_p" in self.roles else None

    def draws_with(self, args: Any, kwargs: dict[str, Any]) -> bool:
        """Of one that `may_draw`. Attention does only with dropout."""
        if self._dropout_at is None:
            return True
        return bool(args[self._dropout_at] if self._dropout_at < len(args) else kwargs.get("dropout_p"))

    def _sort(self) -> Category:
        schema = schema_of(self.function)
        if self.namespace in ("c10d", "_c10d_functional"):
            return Category.COLLECTIVE
        if self.namespace in ("profiler", "prim") or self.base in _IGNORED or self.base.startswith("sym_"):
            return Category.IGNORED
        if self.namespace == "fsdp":
            # They are a few lines of Python for any device, and their schemas do not say all that they write.
            for key in ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"):
                if has_kernel(self.function, key):
                    self.composite_key = getattr(torch.DispatchKey, key)
                    return Category.COMPOSITE
        if has_kernel(self.function, "CompositeImplicitAutograd") and not has_kernel(self.function, "CPU"):
            return Category.COMPOSITE
        aliases = [
            result.alias_info is not None and not result.alias_info.is_write for result in schema.returns
        ]
        is_view = (aliases and all(aliases)) or torch.Tag.inplace_view in self.function.tags
        return Category.VIEW if is_view or self.base in _VIEWS else Category.ORDINARY

    def decomposes_for(self, args: Any) -> bool:
        """Of a composite op, for which a GPU or a nested tensor may have a kernel of its own."""
        tensors = [one for one in tree_leaves(args) if isinstance(one, torch.Tensor)]
        if any(one.is_nested for one in tensors):
            return False
        device = next((one.device for one in tensors if not one.is_cpu), None)
        if device is None or self.namespace == "fsdp":
            return True
        if device not in self._decomposes:
            self._decomposes[device] = not has_kernel(self.function, dispatch_key_of(device))
        return self._decomposes[device]

    def _role(self, argument: Any) -> Role:
        is_self = argument.name == "self"
        if argument.name in _SCRATCH_ARGUMENTS.get(self.base, ()):
            return Role.SCRATCH
        if argument.alias_info is not None and argument.alias_info.is_write:
            overwrites = argument.is_out or (is_self and self.base in _OVERWRITES)
            return Role.OVERWRITE if overwrites else Role.UPDATE
        if self.base in _BATCH_NORMS and argument.name.startswith("running_"):
            return Role.UPDATE
        is_template = is_self and (self.base.endswith("_like") or self.base.startswith("new_"))
        return Role.TEMPLATE if is_template else Role.READ


def _is_pointwise(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    overload = getattr(packet, "Tensor", None) or getattr(packet, "default", None)
    return overload is not None and torch.Tag.pointwise in overload.tags


_known: dict[int, Operator] = {}


def operator_of(function: Any) -> Operator:
    # By address, since an overload's hash is written in Python.
    operator = _known.get(id(function))
    if operator is None:
        operator = _known[id(function)] = Operator(function)
    return operator
