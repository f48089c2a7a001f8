"""Random draws. Each takes one key from PyTorch's generator, so that seeds and saved states work as ever."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor

from detcheck._adapters.torch.internals import default_generator_of
from detcheck._adapters.torch.kernels.broadcasting import elementwise
from detcheck._adapters.torch.kernels.engine import Formula, draw, run
from detcheck._adapters.torch.kernels.rules import Native, composed, require, require_floats, rule
from detcheck._kernels import special
from detcheck._kernels.terms import Term, op, where

aten = torch.ops.aten
_KEYS = 1 << 63


def _key_for(device: torch.device, generator: Generator | None) -> int:
    """By default it comes from the CPU's generator, so that a GPU draws the CPU's numbers."""
    source = generator.device if generator else "cpu"
    key = int(torch.empty((), dtype=torch.int64, device=source).random_(generator=generator))
    if generator is None and device.type != "cpu":
        key += default_generator_of(device).initial_seed() - torch.initial_seed()
    return key % _KEYS


def _fill(
    kind: str, x: Tensor, first: float = 0, second: float = 1, *, generator: Generator | None = None
) -> Tensor:
    require_floats(x)
    require(second >= 0 if kind == "normal" else 0 <= second - first < math.inf)
    require(x.is_contiguous() or 0 not in x.stride())
    return x if x.is_meta else draw(x, kind, first, second, _key_for(x.device, generator))


rule("uniform_")(partial(_fill, "uniform"))
rule("normal_")(partial(_fill, "normal"))


def _noise(
    kind: str, like: Tensor, generator: Generator | None, dtype: torch.dtype = torch.float64
) -> Tensor:
    return _fill(kind, like.new_empty(like.shape, dtype=dtype), generator=generator)


@composed("normal")
def _normal(
    mean: Any, deviation: Any = 1, size: Any = None, *, generator: Any = None, **options: Any
) -> Tensor:
    if size is not None:
        return _fill("normal", torch.empty(size, **options), mean, deviation, generator=generator)
    require(torch.as_tensor(deviation >= 0).all())
    like = mean + deviation
    values: Tensor = mean + deviation * _noise("normal", like, generator, like.dtype)
    return values.contiguous()


@rule("bernoulli_")
def _bernoulli_in_place(x: Tensor, chance: Any = 0.5, *, generator: Generator | None = None) -> Tensor:
    require(torch.as_tensor((chance >= 0) & (chance <= 1)).all())
    return x.copy_(_noise("uniform", x, generator, torch.float32) < chance)


@rule("bernoulli")
def _bernoulli(x: Tensor, chance: Any = None, *, generator: Generator | None = None) -> Tensor:
    return _bernoulli_in_place(x.new_empty(x.shape), x if chance is None else chance, generator=generator)


def _dropped(x: Term, noise: Term, chance: Term, scale: Term) -> tuple[Term, Term]:
    is_kept = noise >= chance
    return x * where(is_kept, scale, 0), is_kept


@rule("native_dropout")
def _dropout(x: Tensor, chance: float, is_training: bool | None) -> Any:
    if is_training is False:
        return Native.EXACT
    require_floats(x)
    results = (torch.empty_like(x), torch.empty_like(x, dtype=torch.bool))
    noise = _noise("uniform", x, None, torch.float32)
    run(_dropped, (x, noise, chance, 1 / (1 - chance) if chance < 1 else 0), results)
    return results


def _dropout_gradient(gradient: Term, mask: Term, scale: Term) -> Term:
    return gradient * (mask * scale)


rule("native_dropout_backward")(partial(elementwise, _dropout_gradient))


def _transformed(
    formula: Formula, x: Tensor, *numbers: float, generator: Generator | None, kind: str = "uniform"
) -> Tensor:
    values = elementwise(formula, _noise(kind, x, generator), *numbers)
    return x.copy_(values)


def _waiting_time(noise: Term, rate: Term) -> Term:
    """Never 0, since its logarithm is often taken."""
    return -special.log1p(-op("Max", noise, 2.0**-53)) / rate


@rule("exponential_")
def _exponential(x: Tensor, rate: float = 1, *, generator: Generator | None = None) -> Tensor:
    require(rate > 0 and x.is_floating_point())
    return _transformed(_waiting_time, x, rate, generator=generator)


def _trials(noise: Term, chance: Term) -> Term:
    return (special.log1p(-noise) / special.log1p(-chance)).floor() + 1


@rule("geometric_")
def _geometric(x: Tensor, chance: float, *, generator: Generator | None = None) -> Tensor:
    require(0 < chance < 1)
    return _transformed(_trials, x, chance, generator=generator)


def _cauchy_of(noise: Term, median: Term, width: Term) -> Term:
    angle = math.pi * (noise - 0.5)
    return median + width * angle.sin() / angle.cos()


@rule("cauchy_")
def _cauchy(x: Tensor, median: float = 0, width: float = 1, *, generator: Generator | None = None) -> Tensor:
    require(width > 0 and x.is_floating_point())
    return _transformed(_cauchy_of, x, median, width, generator=generator)


def _log_normal_of(noise: Term, mean: Term, deviation: Term) -> Term:
    return (mean + deviation * noise).exp()


@rule("log_normal_")
def _log_normal(
    x: Tensor, mean: float = 1, deviation: float = 2, *, generator: Generator | None = None
) -> Tensor:
    require(deviation > 0 and x.is_floating_point())
    return _transformed(_log_normal_of, x, mean, deviation, generator=generator, kind="normal")


@composed("multinomial")
def _multinomial(
    weights: Tensor, count: int, replaces: bool = False, *, generator: Generator | None = None
) -> Tensor:
    require_floats(weights)
    require(weights.dim() in (1, 2) and count > 0)
    require((weights.isfinite() & (weights >= 0)).all() and (weights > 0).any(-1).all())
    if not replaces:
        ranks = weights.double() / weights.new_empty(weights.shape, dtype=torch.float64).exponential_(
            generator=generator
        )
        return ranks.topk(count).indices
    # The order of a scan lets its sums fall by a rounding, or rise at a weight of 0.
    ends = weights.double().cumsum(-1).masked_fill(weights == 0, 0).cummax(-1).values
    points = _noise("uniform", ends[..., :1].expand(*ends.shape[:-1], count), generator) * ends[..., -1:]
    return torch.searchsorted(ends, points, right=True)


@composed("rrelu_with_noise")
def _rrelu(x: Tensor, slopes: Tensor, low: float = 1 / 8, high: float = 1 / 3, *others: Any) -> Tensor:
    is_training, generator = (*others, None, None)[:2]
    if not is_training:
        return torch.nn.functional.leaky_relu(x, (low + high) / 2)
    return x * slopes.uniform_(low, high, generator=generator).masked_fill_(x > 0, 1)


def _whole_numbers(operator: Any, *args: Any, generator: Generator | None = None, **options: Any) -> Any:
    """The CPU draws these with integer arithmetic alone."""
    device = torch.device(options.get("device") or "cpu")
    if device.type in ("cpu", "meta"):
        return Native.EXACT
    require(generator is None)
    return operator(*args, **options | {"device": "cpu"}).to(device)


rule("randint")(partial(_whole_numbers, aten.randint))
rule("randperm")(partial(_whole_numbers, aten.randperm))


@rule("random_")
def _random(x: Tensor, *bounds: Any, generator: Generator | None = None) -> Any:
    if x.is_cpu or x.is_meta:
        return Native.EXACT
    require(generator is None)
    return x.copy_(torch.empty_like(x, device="cpu").random_(*bounds))
