"""Transcendental functions and activations."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.kernels.broadcasting import elementwise
from detcheck._adapters.torch.kernels.engine import run
from detcheck._adapters.torch.kernels.rules import require, require_floats, rule
from detcheck._kernels import special
from detcheck._kernels.terms import Term, op, where


def _silu_gradient(gradient: Term, x: Term) -> Term:
    gate = x.sigmoid()
    return gradient * gate * (1 + x * (1 - gate))


_IN_OWN_TYPE = {
    **{
        name: getattr(Term, name)
        for name in ("exp", "log", "sqrt", "tanh", "sigmoid", "erf", "sin", "cos", "acos")
    },
    "rsqrt": lambda x: 1 / x.sqrt(),
    "silu": lambda x: x * x.sigmoid(),
    "silu_backward": _silu_gradient,
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
}
_IN_FLOAT64 = {
    "tan": lambda x: x.sin() / x.cos(),
    **{
        name: getattr(special, name)
        for name in (
            *("log1p", "expm1", "log2", "log10", "sinh", "cosh", "asinh", "acosh", "atanh", "asin", "atan"),
            *("atan2", "hypot", "erfc", "lgamma", "digamma", "logaddexp"),
        )
    },
}
for _name, _formula in (_IN_OWN_TYPE | _IN_FLOAT64).items():
    rule(_name, takes_out=True)(partial(elementwise, _formula, in_float64=_name in _IN_FLOAT64))


@rule("erfinv", takes_out=True)
def _erfinv(x: Tensor, out: Tensor | None = None) -> Tensor:
    return elementwise(special.erfinv, x, out=out, in_float64=True, is_float64=x.dtype is torch.float64)


@rule("polygamma")
def _polygamma(order: Any, x: Tensor) -> Tensor:
    require(isinstance(order, int) and order in (0, 1))
    return elementwise(special.trigamma if order else special.digamma, x, in_float64=True)


@rule("polar")
def _polar(size: Tensor, angle: Tensor) -> Tensor:
    require_floats(size, angle)
    return torch.complex(size * elementwise(Term.cos, angle), size * elementwise(Term.sin, angle))


def _gelu_of(x: Term, approximate: str) -> Term:
    return op("Gelu", x, approximate=approximate)


@rule("gelu", takes_out=True)
def _gelu(x: Tensor, approximate: str = "none", out: Tensor | None = None) -> Tensor:
    require_floats(x)
    return elementwise(_gelu_of, x, out=out, approximate=approximate)


@rule("gelu_backward")
def _gelu_backward(gradient: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    result = torch.empty_like(x)
    run(_gelu_of, (gradient.expand_as(x), x), (result,), is_backward=True, approximate=approximate)
    return result


def _softplus_of(x: Term, beta: Term, threshold: Term) -> Term:
    scaled = x * beta
    return where(scaled > threshold, x, op("Softplus", scaled) / beta)


@rule("softplus")
def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    require_floats(x)
    return elementwise(_softplus_of, x, beta, threshold)


def _softplus_gradient(gradient: Term, x: Term, beta: Term, threshold: Term) -> Term:
    scaled = x * beta
    return where(scaled > threshold, gradient, gradient * scaled.sigmoid())


rule("softplus_backward")(partial(elementwise, _softplus_gradient))
