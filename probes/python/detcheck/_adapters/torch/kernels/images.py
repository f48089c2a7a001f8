"""Pooling, resizing, warping, and the gradients of all that repeats an image's elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.kernels.broadcasting import elementwise
from detcheck._adapters.torch.kernels.engine import Formula, run, shape_only, working_type
from detcheck._adapters.torch.kernels.rules import (
    composed,
    new_image,
    per_axis,
    require,
    require_floats,
    rule,
)
from detcheck._adapters.torch.kernels.scatters import scatter_elements, sum_rows
from detcheck._kernels.terms import Term, op

aten = torch.ops.aten
Options = dict[str, Any]


def _batched(x: Tensor, rank: int) -> Tensor:
    require(x.dim() in (rank + 1, rank + 2))
    return x if x.dim() == rank + 2 else x[None]


def _sample(formula: Formula, x: Tensor, sizes: Sequence[int], options: Options) -> Tensor:
    """By a linear formula, which gives the last axes these sizes."""
    require_floats(x)
    result = new_image((*x.shape[: -len(sizes)], *sizes), x)
    run(formula, (_batched(x, len(sizes)),), (_batched(result, len(sizes)),), **options)
    return result


def _spread(formula: Formula, gradient: Tensor, result: Tensor, rank: int, options: Options) -> Tensor:
    """Its gradient."""
    require_floats(gradient)
    target = _batched(result, rank)
    inputs = (_batched(gradient, rank), shape_only(target.shape, gradient.dtype))
    run(formula, inputs, (target,), is_backward=True, **options)
    return result


def _averages(x: Term, **attributes: Any) -> Term:
    return op("AveragePool", x, **attributes)


def _windows(
    sizes: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    rounds_up: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> tuple[list[int], Options, float]:
    """The result's sizes, the op's attributes, and a factor for its means."""
    kernel, stride, padding = (per_axis(one, len(sizes)) for one in (kernel, stride or kernel, padding))
    counts, reaches = [], []
    for size, taps, step, margin in zip(sizes, kernel, stride, padding):
        require(2 * margin <= taps)
        count = (size + 2 * margin - taps + (step - 1 if rounds_up else 0)) // step + 1
        counts.append(count - (rounds_up and (count - 1) * step >= size + margin))
        reaches.append(max(margin, (counts[-1] - 1) * step + taps - size - margin))
    options: Options = {"kernel_shape": kernel, "strides": stride}
    if divisor is None:
        own = {"pads": padding * 2, "ceil_mode": rounds_up, "count_include_pad": counts_padding}
        return counts, options | own, 1
    # Padding that makes every window whole gives them all one divisor.
    own = {"pads": (*padding, *reaches), "count_include_pad": True}
    return counts, options | own, math.prod(kernel) / divisor


def _times(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else elementwise(Term.__mul__, x, factor, out=x)


def _average_pool(rank: int, x: Tensor, *settings: Any) -> Tensor:
    sizes, options, factor = _windows(x.shape[-rank:], *settings)
    return _times(_sample(_averages, x, sizes, options), factor)


def _average_pool_backward(rank: int, gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    _, options, factor = _windows(x.shape[-rank:], *settings)
    return _times(_spread(_averages, gradient, new_image(x.shape, x), rank, options), factor)


def _adaptive_averages(x: Term, sizes: tuple[int, ...]) -> Term:
    return op("AdaptiveAveragePool", x, output_shape=sizes)


def _adaptive_pool(x: Tensor, sizes: Sequence[int]) -> Tensor:
    return _sample(_adaptive_averages, x, sizes, {"sizes": tuple(sizes)})


def _adaptive_pool_backward(rank: int, gradient: Tensor, x: Tensor) -> Tensor:
    return _spread(
        _adaptive_averages, gradient, new_image(x.shape, x), rank, {"sizes": gradient.shape[-rank:]}
    )


def _max_pool_backward(rank: int, gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    zeros = x.new_zeros(x.shape).flatten(-rank)
    sums = scatter_elements(zeros, -1, settings[-1].flatten(-rank), gradient.flatten(-rank))
    return new_image(x.shape, x).copy_(sums.view(x.shape))


def _unpool(x: Tensor, indices: Tensor, sizes: Sequence[int], *_settings: Any) -> Tensor:
    rank = len(sizes)
    require(indices.shape == x.shape)
    zeros = x.new_zeros((*x.shape[:-rank], math.prod(sizes)))
    placed = scatter_elements(zeros, -1, indices.flatten(-rank), x.flatten(-rank), "none")
    return new_image((*x.shape[:-rank], *sizes), x).copy_(placed.unflatten(-1, sizes))


for _rank in (2, 3):
    rule(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    rule(f"avg_pool{_rank}d_backward")(partial(_average_pool_backward, _rank))
    rule(f"_adaptive_avg_pool{_rank}d")(_adaptive_pool)
    rule(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_pool_backward, _rank))
    rule(f"max_unpool{_rank}d")(_unpool)
    for _form in ("max_pool{}d_with_indices", "adaptive_max_pool{}d", "fractional_max_pool{}d"):
        rule(f"{_form.format(_rank)}_backward")(partial(_max_pool_backward, _rank))


def _resized(x: Term, axis: int, scale: float | None, size: int, **attributes: Any) -> Term:
    return op("Resize", x, None, scale and [scale], None if scale else [size], axes=[axis], **attributes)


def _resizings(
    mode: str, antialias: bool, old: Sequence[int], sizes: Sequence[int], aligns_corners: bool, *scales: Any
) -> Iterator[Options]:
    """One axis at a time, which takes far fewer taps."""
    require(not (antialias and aligns_corners) and len(old) == len(sizes) + 2)
    placing = "align_corners" if aligns_corners else "half_pixel"
    shared: Options = {"mode": mode, "coordinate_transformation_mode": placing}
    if antialias:
        shared |= {"antialias": True, "exclude_outside": True, "cubic_coeff_a": -0.5}
    for axis, (size, scale) in enumerate(zip(sizes, (*scales, *[None] * len(sizes))), start=2):
        # In its linear modes PyTorch leaves an axis alone if its size stays, whatever the scale.
        is_fixed = aligns_corners or (mode == "linear" and not antialias and old[axis] == size)
        require(is_fixed or not scale or int(old[axis] * scale) == size)
        yield {"axis": axis, "scale": None if is_fixed else scale, "size": size, **shared}


def _with_size(x: Tensor, axis: int, size: int) -> Tensor:
    return x.new_empty((*x.shape[:axis], size, *x.shape[axis + 1 :]), dtype=working_type(x.dtype))


def _resize(mode: str, antialias: bool, x: Tensor, sizes: Sequence[int], *settings: Any) -> Tensor:
    require_floats(x)
    result = x
    for options in _resizings(mode, antialias, x.shape, sizes, *settings):
        source, result = result, _with_size(result, options["axis"], options["size"])
        run(_resized, (source,), (result,), **options)
    return new_image(result.shape, x).copy_(result)


def _resize_backward(
    mode: str, antialias: bool, gradient: Tensor, sizes: Sequence[int], shape: Sequence[int], *settings: Any
) -> Tensor:
    result = gradient
    for options in _resizings(mode, antialias, shape, sizes, *settings):
        source, result = result, _with_size(result, options["axis"], shape[options["axis"]])
        run(
            _resized, (source, shape_only(result.shape, result.dtype)), (result,), is_backward=True, **options
        )
    return new_image(shape, gradient).copy_(result)


for _name in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d", "bilinear2d_aa", "bicubic2d_aa"):
    _kind = ("cubic" if "cubic" in _name else "linear", _name.endswith("aa"))
    _whole = f"{'_' * _kind[1]}upsample_{_name}"
    rule(_whole)(partial(_resize, *_kind))
    rule(f"{_whole}_backward")(partial(_resize_backward, *_kind))


def _warped(x: Term, grid: Term, mode: int, padding: int, aligns_corners: bool) -> Term:
    attributes = {
        "mode": ("linear", "nearest", "cubic")[mode],
        "padding_mode": ("zeros", "border", "reflection")[padding],
    }
    return op("GridSample", x, grid, align_corners=aligns_corners, **attributes)


@rule("grid_sampler_2d", "grid_sampler_3d")
def _warp(x: Tensor, grid: Tensor, mode: int, padding: int, aligns_corners: bool) -> Tensor:
    require_floats(x, grid)
    result = x.new_empty((*x.shape[:2], *grid.shape[1:-1]))
    run(_warped, (x, grid), (result,), mode=mode, padding=padding, aligns_corners=aligns_corners)
    return result


@rule("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def _warp_backward(
    gradient: Tensor,
    x: Tensor,
    grid: Tensor,
    mode: int,
    padding: int,
    aligns_corners: bool,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, Tensor]:
    results = (x.new_empty(x.shape) if wanted[0] else None, grid.new_empty(grid.shape))
    run(
        _warped,
        (gradient, x, grid),
        results,
        is_backward=True,
        mode=mode,
        padding=padding,
        aligns_corners=aligns_corners,
    )
    return results


def _undo_picks(
    pick: Callable[[Tensor], Tensor], gradient: Tensor, shape: Sequence[int], rank: int
) -> Tensor:
    """The gradient of an op that only picks elements, along the last axes. It is asked which it picks."""
    planes, area = math.prod(shape[:-rank]), math.prod(shape[-rank:])
    numbers = torch.arange(1, area + 1, dtype=torch.float64, device=gradient.device)
    picked = pick(numbers.view(1, 1, *shape[-rank:])).flatten().long() - 1
    sums = sum_rows(gradient.reshape(planes, len(picked)).T, picked, area)
    return new_image(shape, gradient).copy_(
        sums.T.unflatten(0, shape[:-rank] or (1,)).unflatten(-1, shape[-rank:])
    )


def _pad_backward(pad: Any, gradient: Tensor, x: Tensor, margins: Sequence[int]) -> Tensor:
    return _undo_picks(lambda numbers: pad(numbers, margins), gradient, x.shape, len(margins) // 2)


def _nearest_scales(old: Sequence[int], sizes: Sequence[int], scales: Sequence[Any]) -> list[Any]:
    """In two dimensions, some of PyTorch's kernels ignore the scale of an axis that stays or doubles."""
    return [None if size in (was, 2 * was) else scale for was, size, scale in zip(old[2:], sizes, scales)]


@rule("upsample_nearest2d.default", "upsample_nearest2d.out")
def _nearest_2d(x: Tensor, sizes: Sequence[int], *scales: Any) -> Any:
    return aten.upsample_nearest2d.default(x, sizes, *_nearest_scales(x.shape, sizes, scales))


def _nearest_backward(
    resize: Any, gradient: Tensor, sizes: Sequence[int], shape: Sequence[int], *scales: Any
) -> Tensor:
    result = gradient
    # One axis at a time, in float32 unless the gradient is wider: PyTorch's choice of pixel follows the type.
    dtype = working_type(gradient.dtype)
    for at, (size, scale) in enumerate(zip(sizes, (*scales, *[None] * len(sizes)))):
        numbers = torch.arange(shape[at + 2], dtype=dtype, device=gradient.device)
        picked = resize(numbers[None, None], [size], scale).flatten().long()
        result = sum_rows(result.movedim(at + 2, 0), picked, shape[at + 2]).movedim(0, at + 2)
    return new_image(shape, gradient).copy_(result)


for _rank in (1, 2, 3):
    for _name in (f"reflection_pad{_rank}d", f"replication_pad{_rank}d"):
        rule(f"{_name}_backward")(partial(_pad_backward, getattr(aten, _name)))
    for _name in ("upsample_nearest", "_upsample_nearest_exact"):
        rule(f"{_name}{_rank}d_backward")(partial(_nearest_backward, getattr(aten, f"{_name}1d").default))


@rule("upsample_nearest2d_backward")
def _nearest_2d_backward(
    gradient: Tensor, sizes: Sequence[int], shape: Sequence[int], *scales: Any
) -> Tensor:
    resize = aten.upsample_nearest1d.default
    return _nearest_backward(resize, gradient, sizes, shape, *_nearest_scales(shape, sizes, scales))


@rule("col2im")
def _fold(columns: Tensor, sizes: Sequence[int], kernel: Sequence[int], *settings: Any) -> Tensor:
    require(columns.shape[-2] % math.prod(kernel) == 0)
    shape = (*columns.shape[:-2], columns.shape[-2] // math.prod(kernel), *sizes)
    return _undo_picks(lambda numbers: aten.im2col(numbers, kernel, *settings), columns, shape, 2)


@composed("unfold_backward")
def _unfold_backward(gradient: Tensor, shape: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    if not shape:
        return gradient.sum()
    dim %= len(shape)
    picked = torch.arange(shape[dim], device=gradient.device).unfold(0, size, step)
    return sum_rows(gradient.movedim((dim, -1), (0, 1)), picked, shape[dim]).movedim(0, dim).contiguous()
