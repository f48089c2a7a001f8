"""The ops that the documentation of torch.use_deterministic_algorithms lists as varying.

Being listed here blames no op. It adds a note to a finding, and lets an op that repeats on the CPU be
tested for whether its order would matter on a GPU.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.scatters import scatter_of


class Entry(NamedTuple):
    where: str
    has_remedy: bool  # Else torch.use_deterministic_algorithms(True) only raises.
    order_matters: Callable[[Call], bool] | None  # On CUDA, for this call's data.


def _differ(first: Tensor, second: Tensor) -> bool:
    return not bool(((first == second) | (first.isnan() & second.isnan())).all())


def _puts_differ(call: Call) -> bool:
    # On CUDA, an accumulating index_put sorts its indices first.
    scatter = None if call["accumulate"] and call.operator.name != "put" else scatter_of(call)
    return scatter is not None and _differ(scatter.from_element(0), scatter.backwards())


def _reversal_differs(call: Call) -> bool:
    index, dim = call["index"], call["dim"]
    name = "source" if "source" in call.operator.names else "src"
    values = call[name]
    if values is None or index.dim() == 0 or values.dim() == 0 or call["reduce"] in ("amax", "amin"):
        return False
    if name == "src":
        values = values[tuple(map(slice, index.shape))]
    reverse = call.with_arguments(index=index.flip(dim if name == "src" else 0), **{name: values.flip(dim)})
    return _differ(call.rerun()[0], reverse.rerun()[0])


def _bins_differ(call: Call) -> bool:
    weights = call["weights"]
    if weights is None:
        return False
    return _differ(
        call.rerun()[0], call.with_arguments(self=call["self"].flip(0), weights=weights.flip(0)).rerun()[0]
    )


def _sums_exactly(values: Tensor) -> bool:
    """Whether every sum of them is a whole number of some unit, and small enough for their type to hold."""
    if not values.is_floating_point():
        return not values.is_complex()
    sizes = values.double().abs()
    total = float(sizes.sum())
    if not 0 < total < math.inf:
        return total == 0
    unit = 2.0 ** math.frexp(total)[1] * torch.finfo(values.dtype).eps / 2
    return bool((sizes % unit == 0).all())


def _adds_three_terms(call: Call) -> bool:
    """For a backward op that spreads gradients. Two terms give the same sum in either order."""
    gradient = call["grad_output"]
    if _sums_exactly(gradient):
        return False
    return bool(call.with_arguments(grad_output=torch.ones_like(gradient)).rerun()[0].max() >= 3)


def _windows_overlap(call: Call) -> bool:
    if "stride" in call.operator.names:
        return any(step < size for step, size in zip(call["stride"], call["kernel_size"]))
    rank = 3 if "3d" in call.operator.name else 2
    return any(
        size % cells for size, cells in zip(call["self"].shape[-rank:], call["grad_output"].shape[-rank:])
    )


def _has_gradient(call: Call) -> bool:
    return bool(call.args[0].any())


def _is_one_long_sum(call: Call) -> bool:
    # CUDA scans each of several rows in a fixed order.
    values = call["self"].to(call["dtype"] or call["self"].dtype)
    return bool(
        values.dim() and 2 < values.numel() == values.shape[call["dim"]] and not _sums_exactly(values)
    )


_CUDA = "on CUDA"
_BOTH = "on the CPU and on CUDA"
ENTRIES = {
    "index_put": Entry(_BOTH, True, _puts_differ),
    "index_put_impl": Entry(_BOTH, True, _puts_differ),
    "index_copy": Entry(_BOTH, True, _puts_differ),
    "put": Entry(_BOTH, True, _puts_differ),
    "convolution_backward": Entry(_CUDA, True, None),
    "index_add": Entry(_CUDA, True, _reversal_differs),
    "scatter": Entry(_CUDA, True, _reversal_differs),
    "scatter_add": Entry(_CUDA, True, _reversal_differs),
    "scatter_reduce": Entry(_CUDA, True, _reversal_differs),
    "max_pool3d_with_indices_backward": Entry(_CUDA, True, _adds_three_terms),
    "adaptive_max_pool2d_backward": Entry(_CUDA, False, _adds_three_terms),
    "adaptive_avg_pool2d_backward": Entry(_CUDA, False, _windows_overlap),
    "adaptive_avg_pool3d_backward": Entry(_CUDA, False, _windows_overlap),
    "avg_pool3d_backward": Entry(_CUDA, False, _windows_overlap),
    "bincount": Entry(_CUDA, False, _bins_differ),
    "ctc_loss_backward": Entry(_CUDA, False, _has_gradient),
    "cumsum": Entry(_CUDA, False, _is_one_long_sum),
    "nll_loss2d_forward": Entry(_CUDA, False, lambda call: call["reduction"] != 0),
    **{f"replication_pad{rank}d_backward": Entry(_CUDA, True, _adds_three_terms) for rank in "123"},
    **{f"reflection_pad{rank}d_backward": Entry(_CUDA, False, _adds_three_terms) for rank in "123"},
    **{f"fractional_max_pool{rank}d_backward": Entry(_CUDA, False, _adds_three_terms) for rank in "23"},
    **{f"grid_sampler_{rank}d_backward": Entry(_CUDA, False, _has_gradient) for rank in "23"},
    **{f"max_unpool{rank}d": Entry(_BOTH, False, None) for rank in "23"},
    **{
        f"upsample_{mode}_backward": Entry(_CUDA, False, _has_gradient)
        for mode in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")
    },
}


def entry_of(kernel: str) -> Entry | None:
    namespace, _, rest = kernel.partition(".")
    return ENTRIES.get(rest.partition(".")[0].strip("_")) if namespace == "aten" else None


def note_for(kernel: str) -> str:
    entry = entry_of(kernel)
    if entry is None:
        return ""
    remedy = "selects a kernel that repeats" if entry.has_remedy else "has no kernel that repeats, and raises"
    return (
        f"PyTorch documents that it varies {entry.where}; torch.use_deterministic_algorithms(True) {remedy}"
    )


def varies_on_cuda(call: Call, is_pinned: bool) -> bool:
    entry = entry_of(call.operator.kernel)
    if entry is None or entry.order_matters is None or not all(tensor.is_cpu for tensor in call.reads):
        return False
    is_mended = entry.has_remedy and (is_pinned or torch.are_deterministic_algorithms_enabled())
    return not is_mended and entry.order_matters(call)
