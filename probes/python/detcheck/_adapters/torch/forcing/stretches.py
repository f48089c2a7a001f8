"""Follows which ops have made each tensor since the boundaries before it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.internals import (
    HigherOrderOperator,
    TransparentMode,
    current_node,
    identity_of_storage,
    is_functorch_tensor,
    is_tracing,
    run_kernel,
    skip_compilation,
    tree_leaves,
    weak_reference_to,
)
from detcheck._adapters.torch.operators import Category, Operator, operator_of
from detcheck._adapters.torch.sites import Sites
from detcheck._adapters.torch.tensors import PLAIN_DISPATCH, storage_of
from detcheck._protocol.records import Phase, Site

_TF32 = 2.0**-11
# Two orders of a long sum differ by several units of rounding. Narrower types add in float32.
_UNITS_OF_WIDE_TYPES = 16
# But on the CPU these add the gradients of weights in their own type.
_NARROW_SUMS = ("native_layer_norm_backward", "embedding_dense_backward")


class Op(NamedTuple):
    site: Site
    signature: str  # Its name and its plain numbers, by which the other side's can be told from it.
    is_live: bool  # It depends on weights, and is no mask or table that is the same for any model.


class Stretch(NamedTuple):
    ops: tuple[Op, ...] = ()
    sources: frozenset[str] = frozenset()  # The keys of the forced values that it starts from.
    epsilon: float = 0  # The unit of rounding of its narrowest type.
    has_float16: bool = False
    is_live: bool = False
    has_forced_gradient: bool = False
    narrow_terms: int = 0  # Of its longest sum that is kept in a narrow type.


def epsilon_of(dtype: torch.dtype) -> float:
    if not dtype.is_floating_point:
        return 0
    return float(torch.finfo(dtype).eps) / 2 * (_UNITS_OF_WIDE_TYPES if dtype.itemsize > 2 else 1)


def joined(stretches: Iterable[Stretch]) -> Stretch:
    ops, sources, *others = zip(Stretch(), *stretches)
    unique = dict.fromkeys(op for some in ops for op in some)
    return Stretch(tuple(unique), frozenset().union(*sources), *map(max, others))


def is_plain(value: object) -> bool:
    """A dense tensor of real numbers, which holds its own elements."""
    return (
        isinstance(value, Tensor)
        and type(value).__torch_dispatch__ is PLAIN_DISPATCH
        and value.layout is torch.strided
        and not (value.is_nested or value.is_meta or value.is_quantized or value.is_complex())
        and not (is_functorch_tensor(value) or torch.nn.parameter.is_lazy(value))
        and value.numel() > 0
        and value.untyped_storage().nbytes() > 0
    )


class Stretches(TransparentMode):
    def __init__(
        self, sites: Sites, is_on: Callable[[], bool], after_op: Callable[[Call, Any], None]
    ) -> None:
        super().__init__()
        self._sites = sites
        self._is_on = is_on
        self._after_op = after_op
        # The weak reference keeps the address from being used again.
        self._by_storage: dict[int, tuple[Stretch, object]] = {}

    def of(self, tensor: Tensor) -> Stretch:
        known = self._by_storage.get(storage_of(tensor))
        own = Stretch(epsilon=epsilon_of(tensor.dtype), has_float16=tensor.dtype is torch.float16)
        return joined((known[0], own)) if known else own

    def identity_of(self, tensor: Tensor) -> object:
        """The same until an op writes to it."""
        known = self._by_storage.get(storage_of(tensor))
        if known is None:  # It may change out of sight, as a NumPy array's does.
            return object()
        return known[1], tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype

    def cut(self, tensor: Tensor) -> None:
        """A new stretch begins with it, as it is."""
        storage = tensor.untyped_storage()
        known = self._by_storage.get(identity_of_storage(storage))
        if known and tensor.nbytes == storage.nbytes():
            self._by_storage[identity_of_storage(storage)] = Stretch(is_live=known[0].is_live), known[1]

    def set(self, tensor: Tensor, stretch: Stretch) -> None:
        storage = tensor.untyped_storage()
        if tensor.nbytes < storage.nbytes():  # The rest of it stays as it was made.
            stretch = joined((self.of(tensor), stretch))
        self._by_storage[identity_of_storage(storage)] = stretch, weak_reference_to(storage)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, HigherOrderOperator) or is_tracing() or not self._is_on():
            return func(*args, **kwargs)
        if any(kind.__torch_dispatch__ is not PLAIN_DISPATCH for kind in types):
            return NotImplemented
        operator = operator_of(func)
        if operator.sort is Category.COMPOSITE and operator.decomposes_for(args):
            with self:
                return run_kernel(func, operator.composite_key, args, kwargs)
        if operator.sort is Category.VIEW:
            self._sites.note_view(operator, args)
        if operator.sort in (Category.VIEW, Category.IGNORED):
            return func(*args, **kwargs)
        call = Call(operator, args, kwargs)
        site = self._site_of(operator, args)
        result = call.run()
        if operator.namespace == "c10d":  # Its schema marks nothing as written.
            self._follow(site, call, call.reads, tree_leaves(args[0]))
        elif operator.is_per_tensor:
            for at in range(len(args[0])):
                own = [one[at] for one in args if isinstance(one, (list, tuple)) and one]
                written = [one for one in own if any(one is target for target in call.targets)]
                self._follow(site, call, own, [result[at]] if result else written)
        else:
            self._follow(site, call, call.reads, call.written(result))
        self._after_op(call, result)
        return result

    def _site_of(self, operator: Operator, args: Any) -> Site:
        site, node = self._sites.of_op(operator, args), current_node()
        if node is not None and not site.module and (forward := self._sites.forwards.of(node)):
            return site._replace(module=forward.place.module)
        return site

    def _follow(self, site: Site, call: Call, reads: list[Any], writes: list[Any]) -> None:
        reads, writes = ([one for one in tensors if is_plain(one)] for tensors in (reads, writes))
        before = joined(map(self.of, reads))
        numbers = [one for one in call.plain if isinstance(one, (float, str))]
        is_live = before.is_live or any(one.requires_grad for one in reads)
        op = Op(site, f"{call.operator.name} {numbers}", is_live)
        epsilon = _TF32 if writes and writes[0].is_cuda and _may_use_tf32(site) else 0
        stretch = joined((before, Stretch((op,), epsilon=epsilon, is_live=is_live)))
        for tensor in writes:
            terms = max(stretch.narrow_terms, _narrow_terms_in(call, reads, tensor))
            self.set(
                tensor, stretch._replace(narrow_terms=terms) if site.phase is not Phase.INIT else Stretch()
            )


def _narrow_terms_in(call: Call, reads: list[Tensor], result: Tensor) -> int:
    if call.operator.base not in _NARROW_SUMS or not result.is_cpu or result.itemsize > 2 or not reads:
        return 0
    return 0 if result.shape == reads[0].shape or not result.dim() else reads[0].numel() // result.shape[-1]


def _may_use_tf32(site: Site) -> bool:
    if site.common_kernel in ("matmul", "add_matmul"):
        return torch.get_float32_matmul_precision() != "highest"
    return (site.common_kernel == "conv" or "cudnn" in site.kernel) and torch.backends.cudnn.allow_tf32


skip_compilation(Stretches.__torch_dispatch__)
