"""Norms that stay on their device until all of a step's are read at once."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.internals import NATIVE_LIBRARY, foreach_norm
from detcheck._adapters.torch.tensors import parts_of
from detcheck._recorder.digest import Digester

_PLAIN_TYPES = {Tensor, torch.nn.Parameter}
_WIDE = (torch.float32, torch.float64)
_WORTH_THREADS = 1 << 18
_type_of, _is_on_cpu = attrgetter("dtype"), attrgetter("is_cpu")
_on_host: list[Digester] = []


def measure_on_host_with(library: str) -> None:
    _on_host[:] = [Digester(library, NATIVE_LIBRARY)]


class Norms:
    """Make and read it unobserved. A tensor that is missing, or has no floats, has the norm 0."""

    __slots__ = ("on_devices", "known")

    def __init__(self, tensors: Sequence[Any]) -> None:
        self.on_devices: list[tuple[Sequence[int], Tensor]] = []  # By their positions.
        self.known = _norms_on_host(tensors)
        if self.known:
            return
        self.known = [0.0] * len(tensors)
        groups: dict[tuple[Any, Any], dict[int, Tensor]] = defaultdict(dict)
        for at, tensor in enumerate(tensors):
            if tensor is not None and (values := floats_of(tensor)) is not None:
                groups[values.device, values.dtype][at] = values
        for (_, dtype), members in groups.items():
            alike = list(members.values())
            if norms := _norms_on_host(alike):
                for at, norm in zip(members, norms):
                    self.known[at] = norm
            else:
                wide = None if dtype in _WIDE else torch.float32
                self.on_devices.append((list(members), torch.stack(list(foreach_norm(alike, wide)))))

    @classmethod
    def of_numbers(cls, numbers: Sequence[Tensor]) -> Norms:
        """For tensors of the shape [1], which are read with their signs."""
        own = cls(())
        own.known, own.on_devices = [0.0] * len(numbers), [([at], one) for at, one in enumerate(numbers)]
        return own


def _norms_on_host(tensors: Sequence[Any]) -> list[float]:
    """Empty unless they are all dense float32. A call of PyTorch's for each would take ten times as long."""
    if not (tensors and _on_host and _PLAIN_TYPES.issuperset(map(type, tensors))):
        return []
    if set(map(_type_of, tensors)) != {torch.float32} or not all(map(_is_on_cpu, tensors)):
        return []
    try:
        is_dense = all(map(Tensor.is_contiguous, tensors))
        addresses, sizes = list(map(Tensor.data_ptr, tensors)), list(map(Tensor.numel, tensors))
    except RuntimeError:  # Sparse tensors have no address.
        return []
    # A view of a freed storage has its offset for an address.
    if not is_dense or any(address == 4 * one.storage_offset() for address, one in zip(addresses, tensors)):
        return []
    return _on_host[0].norms(addresses, sizes, torch.get_num_threads() if sum(sizes) > _WORTH_THREADS else 1)


def read(*all_norms: Norms) -> list[list[float]]:
    """With one wait for each device."""
    by_device: dict[torch.device, list[tuple[list[float], Sequence[int], Tensor]]] = defaultdict(list)
    results = [norms.known.copy() for norms in all_norms]
    for result, norms in zip(results, all_norms):
        for positions, values in norms.on_devices:
            by_device[values.device].append((result, positions, values))
    for groups in by_device.values():
        parts = [values for _, _, values in groups]
        numbers = iter((torch.cat(parts) if len(parts) > 1 else parts[0]).tolist())
        for result, positions, _ in groups:
            for at, number in zip(positions, numbers):
                result[at] = number
    return results


def norms_of(tensors: Sequence[Tensor | None]) -> list[float]:
    return without_overflow(read(Norms(tensors))[0], tensors)


def without_overflow(norms: list[float], tensors: Sequence[Tensor | None]) -> list[float]:
    """The squares of finite values may not fit their type."""
    if math.inf not in norms:
        return norms
    return [_scaled_norm(one) if norm == math.inf else norm for norm, one in zip(norms, tensors)]


def _scaled_norm(tensor: Any) -> float:
    values = floats_of(tensor) if tensor is not None else None
    if values is None or not math.isfinite(largest := values.abs().max().item()):
        return math.inf
    return float(largest * torch.linalg.vector_norm((values / largest).float()).item()) if largest else 0.0


def floats_of(tensor: Tensor) -> Tensor | None:
    """Those that this process holds."""
    is_plain = type(tensor) in _PLAIN_TYPES and tensor.layout is torch.strided and not tensor.is_nested
    parts = [tensor] if is_plain else [] if torch.nn.parameter.is_lazy(tensor) else parts_of(tensor)
    # A storage that was freed has no address.
    if not parts or not (values := parts[-1]).numel() or not values.untyped_storage().data_ptr():
        return None
    if values.is_complex():
        return torch.view_as_real(values.resolve_conj())
    if not values.is_floating_point():
        return None
    return values.float() if values.element_size() == 1 else values
