"""Measures how far a tensor is from the reference's, and how well each simple explanation fits."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from detcheck._protocol.records import Explanation, Fit, Site

# Masks are filled with anything from here down.
_MASKED = -1e4 * (1 - 2**-7)
_UNITS_IN_A_POSITION = 8
_MOST_POSITIONS = 0.8


def widened(tensor: Tensor) -> Tensor:
    return tensor.detach() if tensor.dtype is torch.float64 else tensor.detach().float()


def norm_of(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(widened(tensor), dtype=torch.float64))


def size_of(tensor: Tensor) -> float:
    """Without its masks and NaNs."""
    wide = widened(tensor)
    return norm_of(torch.where((wide > _MASKED) & (wide < math.inf), wide, 0))


def rows_that_count(gradient: Tensor | None) -> Tensor | None:
    """Of a batch of sequences. Padding does not reach the loss, and may hold anything."""
    if gradient is None or gradient.dim() != 3 or gradient.shape[-1] == 1 or not gradient.any():
        return None
    return (gradient != 0).any(-1, keepdim=True)


def gap_between(own: Tensor, expected: Tensor, counts: Tensor | None = None) -> Tensor:
    """It is Inf where only one of them is not finite."""
    own, expected = widened(own), widened(expected)
    gap = own - expected
    if not math.isfinite(float(gap.sum())) or float(expected.min()) <= _MASKED:
        are_alike = (
            (own == expected) | (own.isnan() & expected.isnan()) | (torch.maximum(own, expected) <= _MASKED)
        )
        gap = torch.where(are_alike, 0, gap.nan_to_num(math.inf, math.inf, -math.inf))
    return gap if counts is None else torch.where(counts, gap, 0)


def beyond_rounding(gap: Tensor, weights: Tensor, dtype: torch.dtype) -> Tensor:
    """An update loses this much to the type of its weights."""
    info = torch.finfo(dtype)
    return torch.where(gap.abs() > 2 * info.eps * widened(weights).abs().clamp(min=info.tiny), gap, 0)


def relative_gap(own: Tensor, expected: Tensor, counts: Tensor | None = None) -> float:
    error = norm_of(gap_between(own, expected, counts))
    return error and error / max(size_of(expected), size_of(own), math.ulp(0))


def factor_between(own: Tensor, expected: Tensor) -> float:
    """By least squares. NaN if the reference's is 0."""
    own, expected = own.detach().double(), expected.double()
    return float((own * expected).sum() / expected.square().sum())


def fits_of(gap: Tensor, expected: Tensor, epsilon: float) -> Iterator[Fit]:
    """Each with the error that it leaves."""
    expected = widened(expected).nan_to_num(0, 0, 0)
    own = expected + gap
    if gap.numel() > 1 and math.isfinite(factor := factor_between(own, expected)):
        yield Fit(Explanation.FACTOR, norm_of(own - factor * expected), factor)
        yield Fit(Explanation.OFFSET, norm_of(gap - gap.mean()), float(gap.mean()))
    for axis, length in enumerate(gap.shape):
        for shift in (1, -1) if length > 2 else ():
            later, earlier = (own, expected)[::shift]
            moved = later.narrow(axis, 1, length - 1) - earlier.narrow(axis, 0, length - 1)
            yield Fit(Explanation.SHIFT, norm_of(moved), shift, [axis])
        for other in range(axis):
            if gap.shape[other] == length > 1:
                yield Fit(
                    Explanation.TRANSPOSITION,
                    norm_of(own - expected.transpose(other, axis)),
                    0,
                    [other, axis],
                )
        errors = torch.linalg.vector_norm(gap.movedim(axis, 0).reshape(length, -1), dim=1)
        is_off = errors > _UNITS_IN_A_POSITION * epsilon * size_of(expected) / math.sqrt(length)
        if 0 < int(is_off.sum()) <= length * _MOST_POSITIONS:
            first, last = is_off.nonzero()[[0, -1], 0].tolist()
            yield Fit(Explanation.POSITIONS, norm_of(errors[~is_off]), int(is_off.sum()), [axis, first, last])


def line_of(site: Site) -> str:
    """The innermost, which in a library's model says more than the user's call of it."""
    return site.stack[0].rpartition(" in ")[0] if site.stack else site.source
