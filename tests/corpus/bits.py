"""Notes the bits of tensors where the probe does not see it, so that they owe nothing to what is tested."""

import ctypes
import hashlib
from collections.abc import Iterable

import torch
from journal import Outcome
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode_stack


def has_op_probes() -> bool:
    return bool(_get_current_dispatch_mode_stack())


def note(outcome: Outcome, label: str, values: Iterable[object]) -> None:
    digest = hashlib.sha256()
    with _disable_current_modes():
        for value in values:
            if not isinstance(value, Tensor):
                digest.update(repr(value).encode())
                continue
            dense = torch.empty(value.shape, dtype=value.dtype).copy_(value.detach().to_dense())
            if dense.is_floating_point():  # Processors differ in the bits of a NaN.
                dense[dense.isnan()] = torch.nan
            digest.update(f"{value.dtype} {value.shape} {value.layout}".encode())
            digest.update(ctypes.string_at(dense.data_ptr(), dense.nbytes))
            outcome.has_nan |= bool(dense.isnan().any())
            outcome.has_inf |= bool(dense.isinf().any())
    outcome.bits[label] = digest.hexdigest()[:16]
