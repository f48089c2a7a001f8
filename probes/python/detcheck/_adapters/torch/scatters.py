"""The orders that the CPU's parallel scatter kernels may take, worked out without any threads.

These kernels cut their elements, in row-major order, into one run for each thread. A thread keeps the
order within its run, and nothing orders one run against another.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call

# ATen's GRAIN_SIZE, and the finer one of its indexing kernels.
_GRAIN = 32768
_INDEX_GRAIN = 3000


class Scatter(NamedTuple):
    """Puts or adds `values` at `places` in `start`; all three are flat."""

    start: Tensor
    places: Tensor
    values: Tensor
    adds: bool

    def from_element(self, first: int) -> Tensor:
        """The result if the elements from `first` on go before the others."""
        return self._apply(self.places.roll(-first), self.values.roll(-first))

    def backwards(self) -> Tensor:
        return self._apply(self.places.flip(0), self.values.flip(0))

    def _apply(self, places: Tensor, values: Tensor) -> Tensor:
        # Along one dimension, these two go strictly in order.
        return (
            self.start.scatter_add(0, places, values) if self.adds else self.start.scatter(0, places, values)
        )


def scatter_of(call: Call) -> Scatter | None:
    """None for another op, and for one whose elements do not go in row-major order."""
    name, target = call.operator.name, call["self"]
    if not call.operator.may_scatter or not target.is_cpu:
        return None
    if target.layout is not torch.strided or target.is_quantized or target.dim() == 0:
        return None
    indices = call["indices"] or [call["index"]]
    if not any(
        index is not None and index.dim() and index.dtype in (torch.int32, torch.int64) for index in indices
    ):
        return None

    positions = torch.arange(target.numel()).view(target.shape)
    if name == "put":
        places, values = positions.take(call["index"]), call["source"].reshape(call["index"].shape)
    elif name == "index_copy":
        places, values = positions.index_select(call["dim"], call["index"]), call["source"]
    else:
        places, values = torch.ops.aten.index(positions, indices), call["values"]
    values = values[(0,) * (values.dim() - places.dim())].expand(places.shape)
    leads = indices[0] is not None and not call["dim"]
    if not _is_row_major(values) or not (leads or _is_row_major(target)):
        return None
    return Scatter(
        target.flatten(), places.flatten(), values.flatten().to(target.dtype), bool(call["accumulate"])
    )


def first_elements_of_threads(call: Call, scatter: Scatter) -> range:
    """Where each thread but the first starts; empty if the kernel keeps to one."""
    count = scatter.places.numel()
    is_serial = scatter.adds and (scatter.start.dtype is not torch.float32 or count < _GRAIN)
    grain = _GRAIN if call.operator.name == "index_copy" else _INDEX_GRAIN
    threads = min(torch.get_num_threads(), -(-count // grain))
    if is_serial or threads < 2 or torch.are_deterministic_algorithms_enabled():
        return range(0)
    share = -(-count // threads)
    return range(share, count, share)


def _is_row_major(tensor: Tensor) -> bool:
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride()) if size > 1 and stride > 0]
    return strides == sorted(strides, reverse=True)
