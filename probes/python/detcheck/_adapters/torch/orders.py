"""Tests, on the CPU, of whether a call's data would make the order of a GPU's threads matter."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.scatters import scatter_of
from detcheck._adapters.torch.tensors import have_same_values


def puts_differ(call: Call) -> bool:
    # On CUDA, an accumulating index_put sorts its indices first.
    scatter = None if call["accumulate"] and call.operator.name != "put" else scatter_of(call)
    return scatter is not None and not have_same_values(scatter.from_element(0), scatter.backwards())


def reversal_differs(call: Call) -> bool:
    index, dim = call["index"], call["dim"]
    name = "source" if "source" in call.operator.names else "src"
    values = call[name]
    if values is None or index.dim() == 0 or values.dim() == 0 or call["reduce"] in ("amax", "amin"):
        return False
    if name == "src":
        values = values[tuple(map(slice, index.shape))]
    reverse = call.with_arguments(index=index.flip(dim if name == "src" else 0), **{name: values.flip(dim)})
    return not have_same_values(call.rerun()[0], reverse.rerun()[0])


def bins_differ(call: Call) -> bool:
    weights = call["weights"]
    if weights is None:
        return False
    return not have_same_values(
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


def adds_three_terms(call: Call) -> bool:
    """For a backward op that spreads gradients. Two terms give the same sum in either order."""
    gradient = call["grad_output"]
    if _sums_exactly(gradient):
        return False
    return bool(call.with_arguments(grad_output=torch.ones_like(gradient)).rerun()[0].max() >= 3)


def windows_overlap(call: Call) -> bool:
    if "stride" in call.operator.names:
        return any(step < size for step, size in zip(call["stride"], call["kernel_size"]))
    rank = 3 if "3d" in call.operator.name else 2
    return any(
        size % cells for size, cells in zip(call["self"].shape[-rank:], call["grad_output"].shape[-rank:])
    )


def has_gradient(call: Call) -> bool:
    return bool(call.args[0].any())


def is_one_long_sum(call: Call) -> bool:
    # CUDA scans each of several rows in a fixed order.
    values = call["self"].to(call["dtype"] or call["self"].dtype)
    return bool(
        values.dim() and 2 < values.numel() == values.shape[call["dim"]] and not _sums_exactly(values)
    )


def always(_call: Call) -> bool:
    return True


def reduces(call: Call) -> bool:
    return bool(call["reduction"] != 0)
