"""The ops that the installed PyTorch lists as varying, in the docstring of use_deterministic_algorithms.

Being listed blames no op. It adds a note to a finding, chooses its remedy, and lets an op that repeats on the
CPU be tested for whether its order would matter on a GPU.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import torch

from detcheck._adapters.torch import orders
from detcheck._adapters.torch.call import Call


class Entry(NamedTuple):
    ops: tuple[str, ...]
    listed_as: str  # A pattern for the items of the docstring.
    order_matters: Callable[[Call], bool] | None = None  # On CUDA, for this call's data.
    applies: Callable[[Call], bool] = orders.always
    varies_on_cpu: bool = False
    # The switch acts in the Python function of the forward pass, also in versions that do not say so.
    is_chosen_in_python: bool = False


class Listing(NamedTuple):
    entry: Entry
    has_remedy: bool  # Else torch.use_deterministic_algorithms(True) only raises.


def _backward_of(pattern: str, ranks: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"{pattern.format(rank)}_backward" for rank in ranks)


def _is_sparse(call: Call) -> bool:
    return any(getattr(one, "layout", torch.strided) is not torch.strided for one in call.args)


def _multiplies(call: Call) -> bool:
    return bool(call["reduce"] == "prod")


_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "hspmm", "sparse_addmm")
# The first that applies counts.
ENTRIES = [
    Entry(
        ("index_put", "unsafe_index_put"), r"index_put\b|__getitem__", orders.puts_differ, varies_on_cpu=True
    ),
    Entry(("index_copy",), "index_copy", orders.puts_differ, varies_on_cpu=True),
    Entry(("put",), r"put_`", orders.puts_differ, varies_on_cpu=True),
    Entry(("convolution_backward",), r"nn\.Conv"),
    Entry(("index_add",), "index_add|index_select|repeat_interleave", orders.reversal_differs),
    Entry(("scatter",), r"scatter`", orders.reversal_differs),
    Entry(("scatter_add",), "scatter_add|gather", orders.reversal_differs),
    Entry(
        ("scatter_reduce",),
        "scatter_reduce` when (``reduce='prod|called)",
        orders.reversal_differs,
        _multiplies,
    ),
    Entry(("scatter_reduce",), "scatter_reduce` when ``reduce='sum", orders.reversal_differs),
    Entry(("max_pool3d_with_indices_backward",), r"nn\.MaxPool3d", orders.adds_three_terms),
    Entry(("adaptive_max_pool2d_backward",), "AdaptiveMaxPool2d", orders.adds_three_terms),
    Entry(_backward_of("adaptive_avg_pool{}d", "23"), "AdaptiveAvgPool", orders.windows_overlap),
    Entry(("avg_pool3d_backward",), r"nn\.AvgPool3d", orders.windows_overlap),
    Entry(_backward_of("fractional_max_pool{}d", "23"), "FractionalMaxPool", orders.adds_three_terms),
    Entry(("max_unpool2d", "max_unpool3d"), "MaxUnpool", varies_on_cpu=True),
    Entry(
        _backward_of("replication_pad{}d", "123"),
        "ReplicationPad",
        orders.adds_three_terms,
        is_chosen_in_python=True,
    ),
    Entry(_backward_of("reflection_pad{}d", "123"), "ReflectionPad", orders.adds_three_terms),
    Entry(_backward_of("grid_sampler_{}d", "23"), "grid_sample", orders.has_gradient),
    Entry(("upsample_bilinear2d_backward",), "bilinear", orders.has_gradient, is_chosen_in_python=True),
    Entry(
        _backward_of(
            "upsample_{}", ("linear1d", "bicubic2d", "trilinear3d", "bilinear2d_aa", "bicubic2d_aa")
        ),
        "bicubic",
        orders.has_gradient,
    ),
    Entry(("ctc_loss_backward",), "CTCLoss", orders.has_gradient),
    Entry(("nll_loss2d_forward",), "NLLLoss", orders.reduces),
    Entry(("embedding_dense_backward",), r"nn\.Embedding`"),
    Entry(
        ("embedding_bag_backward", "embedding_bag_dense_backward"),
        "EmbeddingBag",
        applies=lambda call: call["mode"] == 2,
    ),
    Entry(("bincount",), "bincount", orders.bins_differ),
    Entry(("histc",), "histc"),
    Entry(("cumsum",), "cumsum", orders.is_one_long_sum),
    Entry(("kthvalue",), "kthvalue"),
    Entry(("median", "nanmedian"), "median", applies=lambda call: call["dim"] is not None),
    Entry(_PRODUCTS, "sparse|hspmm", applies=_is_sparse),
]
_BY_OP = {op: [entry for entry in ENTRIES if op in entry.ops] for entry in ENTRIES for op in entry.ops}


@cache
def documented_items() -> dict[str, bool]:
    """Those for the CPU and CUDA, each with whether the switch mends it. `-OO` would strip `__doc__`."""
    items = {}
    text = inspect.getsource(torch.use_deterministic_algorithms)
    for heading, body in re.findall(
        r"The following normally-nondeterministic(.*?):\n(.*?)\n {4}(?=\w)", text, re.DOTALL
    ):
        for item in (" ".join(one.split()) for one in re.split(r"\n +\* ", body)[1:]):
            is_for_others = "MPS" in item or ("ROCm" in item and "except" not in item) or "quantized" in item
            if not is_for_others:
                items[item] = "throw" not in heading
    return items


def listing_of(call: Call) -> Listing | None:
    entries = _BY_OP.get(call.operator.name, ()) if call.operator.namespace == "aten" else ()
    entry = next((one for one in entries if one.applies(call)), None)
    if entry is None:
        return None
    mended = [is_mended for item, is_mended in documented_items().items() if re.search(entry.listed_as, item)]
    return Listing(entry, all(mended) or entry.is_chosen_in_python) if mended else None
