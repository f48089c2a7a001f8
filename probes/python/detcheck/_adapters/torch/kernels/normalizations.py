"""Layer, group and batch normalization. Their statistics are kept in the working type on every device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from detcheck._adapters.torch.kernels.engine import run, working_type
from detcheck._adapters.torch.kernels.rules import new_image, require, require_floats, rule
from detcheck._kernels.terms import Term

Axes = tuple[int, ...]
Gradients = tuple["Tensor | None", ...]


def _scaled(x: Term, weight: Term | None, bias: Term | None) -> Term:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _inverse_deviation(variance: Term, eps: Term) -> Term:
    return 1 / (variance + eps).sqrt()


def _normalized(x: Term, weight: Term | None, bias: Term | None, eps: Term, axes: Axes) -> tuple[Term, ...]:
    mean = x.mean(axes)
    centred = x - mean
    variance = (centred * centred).mean(axes)
    inverse = _inverse_deviation(variance, eps)
    return _scaled(centred * inverse, weight, bias), mean, inverse, variance


def _gradients(
    gradient: Term, x: Term, mean: Term, inverse: Term, weight: Term | None, axes: Axes, shared: Axes
) -> tuple[Term, ...]:
    """The statistics were taken over `axes`, or were given if there are none. The weights serve `shared`."""
    unit = (x - mean) * inverse
    of_weight, of_bias = (gradient * unit).sum(shared), gradient.sum(shared)
    of_unit = _scaled(gradient, weight, None)
    if axes:
        along, across = (of_unit * unit).mean(axes), of_unit.mean(axes)
        of_unit = of_unit - across - unit * along
    return of_unit * inverse, of_weight, of_bias


def _shaped(tensor: Tensor | None, shape: Sequence[int]) -> Tensor | None:
    return None if tensor is None else tensor.reshape(shape)


def _without(shape: Sequence[int], axes: Axes) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(shape)]


def _forward(
    result: Tensor,
    x: Tensor,
    weight: Any,
    bias: Any,
    eps: float,
    shape: Sequence[int],
    axes: Axes,
    shared: Axes,
) -> list[Tensor]:
    """With `x` seen as `shape`. Gives the mean, the inverse deviation and the variance."""
    require_floats(x)
    statistics = [x.new_empty(_without(shape, axes), dtype=working_type(x.dtype)) for _ in range(3)]
    parameters = (_shaped(one, _without(shape, shared)) for one in (weight, bias))
    run(_normalized, (x.reshape(shape), *parameters, eps), (result.view(shape), *statistics), axes=axes)
    return statistics


def _backward(
    of_x: Tensor,
    operands: tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None],
    wanted: Sequence[bool],
    shape: Sequence[int],
    axes: Axes,
    shared: Axes,
    *,
    is_training: bool = True,
) -> Gradients:
    gradient, x, mean, inverse, weight = operands
    own = _without(shape, shared)
    like = x if weight is None else weight
    results = [of_x, *(like.new_empty(math.prod(own) if weight is None else weight.shape) for _ in range(2))]
    kept = tuple(one if is_wanted else None for one, is_wanted in zip(results, wanted))
    inputs = (
        gradient.reshape(shape),
        x.reshape(shape),
        *(_shaped(one, _without(shape, axes)) for one in (mean, inverse)),
    )
    outputs = [None if one is None else one.view(sizes) for one, sizes in zip(kept, (shape, own, own))]
    options: dict[str, Any] = {"axes": axes if is_training else (), "shared": shared}
    run(_gradients, (*inputs, _shaped(weight, own)), outputs, working_type(x.dtype), **options)
    return kept


def _rows_of(x: Tensor, normalized: Sequence[int]) -> tuple[int, int]:
    require(normalized and x.shape[-len(normalized) :] == tuple(normalized))
    return math.prod(x.shape[: -len(normalized)]), math.prod(normalized)


@rule("native_layer_norm")
def _layer_norm(
    x: Tensor, normalized: Sequence[int], weight: Any, bias: Any, eps: float
) -> tuple[Tensor, ...]:
    require(all(one is None or one.shape == tuple(normalized) for one in (weight, bias)))
    result = x.new_empty(x.shape)
    statistics = _forward(result, x, weight, bias, eps, _rows_of(x, normalized), (1,), (0,))
    return result, *(one.view(x.shape[: -len(normalized)] + (1,) * len(normalized)) for one in statistics[:2])


@rule("native_layer_norm_backward")
def _layer_norm_backward(
    gradient: Tensor,
    x: Tensor,
    normalized: Sequence[int],
    mean: Tensor,
    inverse: Tensor,
    weight: Tensor | None,
    _bias: Tensor | None,
    wanted: Sequence[bool],
) -> Gradients:
    operands = (gradient, x, mean, inverse, weight)
    of_x, *others = _backward(x.new_empty(x.shape), operands, wanted, _rows_of(x, normalized), (1,), (0,))
    return of_x, *(_shaped(one, normalized) for one in others)


def _groups_of(images: int, channels: int, area: int, groups: int) -> tuple[int, ...]:
    return images, groups, channels // groups, area


@rule("native_group_norm")
def _group_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *sizes: Any) -> tuple[Tensor, ...]:
    result, shape = new_image(x.shape, x), _groups_of(*sizes[:4])
    statistics = _forward(result, x, weight, bias, sizes[4], shape, (2, 3), (0, 3))
    return result, *(one.view(shape[:2]) for one in statistics[:2])


@rule("native_group_norm_backward")
def _group_norm_backward(*arguments: Any) -> Gradients:
    x, shape = arguments[1], _groups_of(*arguments[5:9])
    return _backward(new_image(x.shape, x), arguments[:5], arguments[9], shape, (2, 3), (0, 3))


def _channels_of(x: Tensor) -> tuple[int, int, int]:
    return x.shape[0], x.shape[1], math.prod(x.shape[2:])


def _by_given(x: Term, weight: Term | None, bias: Term | None, mean: Term, variance: Term, eps: Term) -> Term:
    inverse = _inverse_deviation(variance, eps)
    return _scaled((x - mean) * inverse, weight, bias)


def _moved(running: Term, current: Term, factor: Term, momentum: Term) -> Term:
    return running * (1 - momentum) + current * factor * momentum


@rule("native_batch_norm", "_native_batch_norm_legit.default")
def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    is_training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    result, shape = new_image(x.shape, x), _channels_of(x)
    if not is_training:
        require_floats(x)
        given = (_shaped(one, (shape[1], 1)) for one in (weight, bias, running_mean, running_variance))
        run(_by_given, (x.reshape(shape), *given, eps), (result.view(shape),))
        return result, x.new_empty(0), x.new_empty(0)
    count = shape[0] * shape[2]
    require(count > 0)
    mean, inverse, variance = (
        one.flatten() for one in _forward(result, x, weight, bias, eps, shape, (0, 2), (0, 2))
    )
    unbiasing = count / (count - 1) if count > 1 else math.nan
    for running, current, factor in ((running_mean, mean, 1), (running_variance, variance, unbiasing)):
        run(_moved, (running, current, factor, momentum), (running,))
    return result, mean, inverse


@rule("_native_batch_norm_legit.no_stats")
def _batch_norm_without_statistics(x: Tensor, weight: Any, bias: Any, *settings: Any) -> tuple[Tensor, ...]:
    return _batch_norm(x, weight, bias, None, None, *settings)


@rule("native_batch_norm_backward")
def _batch_norm_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor,
    running_variance: Tensor,
    mean: Tensor,
    inverse: Tensor,
    is_training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> Gradients:
    if not is_training:
        mean, inverse = running_mean, x.new_empty(x.shape[1], dtype=working_type(x.dtype))
        run(_inverse_deviation, (running_variance, eps), (inverse,))
    operands, of_x = (gradient, x, mean, inverse, weight), new_image(x.shape, x)
    return _backward(of_x, operands, wanted, _channels_of(x), (0, 2), (0, 2), is_training=is_training)
