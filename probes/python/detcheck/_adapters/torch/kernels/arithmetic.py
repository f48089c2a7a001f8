"""Elementwise arithmetic. PyTorch's fuses multiplies and adds on some processors, and not on others."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.kernels.broadcasting import elementwise, float_type_of
from detcheck._adapters.torch.kernels.engine import working_type
from detcheck._adapters.torch.kernels.rules import Native, composed, require, rule
from detcheck._kernels import special
from detcheck._kernels.terms import Term, op, where


def _is_one_rounding(a: Any, b: Any, *, takes_number: bool = True) -> bool:
    """Whether PyTorch's kernel is one IEEE operation, on every device. They widen a number differently."""
    if not isinstance(a, Tensor) or a.layout is not torch.strided or a.is_complex():
        return False
    if isinstance(b, Tensor):
        return a.dtype is b.dtype and a.device == b.device and b.layout is torch.strided
    return takes_number and a.dtype in (torch.float32, torch.float64) and not isinstance(b, complex)


def _are_complex(a: Any, b: Any) -> bool:
    return isinstance(a, Tensor) and isinstance(b, Tensor) and a.is_complex() and a.dtype is b.dtype


def _parts_of(x: Tensor) -> tuple[Tensor, ...]:
    return torch.view_as_real(x.resolve_conj()).unbind(-1)


def _plus_multiple(a: Term, b: Term, factor: Term) -> Term:
    return a + factor * b


@rule("add", takes_out=True)
def add(a: Any, b: Any, alpha: Any = 1, out: Tensor | None = None) -> Any:
    if (alpha == 1 and (_is_one_rounding(a, b) or _are_complex(a, b))) or not float_type_of((a, b)):
        return Native.EXACT
    return elementwise(_plus_multiple, a, b, alpha, out=out)


@rule("sub", takes_out=True)
def _sub(a: Any, b: Any, alpha: Any = 1, out: Tensor | None = None) -> Any:
    if alpha == 1 and (_is_one_rounding(a, b) or _are_complex(a, b)):
        return Native.EXACT
    require(not any(getattr(one, "dtype", None) is torch.bool for one in (a, b)))
    return add(a, b, -alpha, out)


@rule("rsub")
def _rsub(a: Tensor, b: Any, alpha: Any = 1) -> Any:
    return Native.EXACT if alpha == 1 and _is_one_rounding(a, b) else _sub(b, a, alpha)


@rule("mul", takes_out=True)
def _mul(a: Any, b: Any, out: Tensor | None = None) -> Any:
    if _are_complex(a, b):  # As in rotary embeddings.
        (p, q), (r, s) = _parts_of(a), _parts_of(b)
        product = torch.complex(p * r - q * s, p * s + q * r)
        return product if out is None else out.copy_(product)
    if _is_one_rounding(a, b) or not float_type_of((a, b)):
        return Native.EXACT
    return elementwise(Term.__mul__, a, b, out=out)


@rule("div", takes_out=True)
def _div(a: Any, b: Any, rounding_mode: str | None = None, out: Tensor | None = None) -> Any:
    """On a GPU, PyTorch multiplies by the reciprocal of a number."""
    if rounding_mode is None:
        is_exact = _is_one_rounding(a, b, takes_number=False)
        return Native.EXACT if is_exact else elementwise(Term.__truediv__, a, b, out=out)
    if not (dtype := float_type_of((a, b))):
        return Native.EXACT
    if rounding_mode == "trunc":
        return elementwise(Term.__truediv__, a, b, out=out).trunc_()
    result = torch.div(*_widened(a, b, working_type(dtype)), rounding_mode=rounding_mode).to(dtype)
    return result if out is None else out.copy_(result)


def _widened(a: Any, b: Any, dtype: torch.dtype) -> list[Tensor]:
    """Rounded to that type, but in float64. PyTorch's vector remainder fails where the quotient overflows."""
    device = (a if isinstance(a, Tensor) else b).device
    return [torch.as_tensor(one, dtype=dtype, device=device).double() for one in (a, b)]


def _remainder(native: Any, a: Any, b: Any) -> Any:
    return native(*_widened(a, b, dtype)).to(dtype) if (dtype := float_type_of((a, b))) else Native.EXACT


rule("fmod")(partial(_remainder, torch.fmod))
rule("remainder")(partial(_remainder, torch.remainder))


@rule("reciprocal")
def _reciprocal(x: Tensor) -> Native:
    require(not x.is_complex())
    return Native.EXACT


@rule("abs")
def _abs(x: Tensor) -> Any:
    return elementwise(special.hypot, *_parts_of(x), in_float64=True) if x.is_complex() else Native.EXACT


@rule("sgn")
def _sgn(x: Tensor) -> Any:
    if not x.is_complex():
        return Native.EXACT
    size = _abs(x)
    return torch.complex(*(part / size for part in _parts_of(x))).masked_fill_(size == 0, 0)


@rule("floor_divide")
def _floor_divide(a: Tensor, b: Any) -> Any:
    return _div(a, b, "floor")


def _plus_product(x: Term, a: Term, b: Term, factor: Term) -> Term:
    return x + factor * a * b


def _plus_quotient(x: Term, a: Term, b: Term, factor: Term) -> Term:
    return x + factor * a / b


@rule("addcmul", takes_out=True)
def _addcmul(x: Tensor, a: Tensor, b: Tensor, value: Any = 1, out: Tensor | None = None) -> Any:
    return elementwise(_plus_product, x, a, b, value, out=out) if float_type_of((x, a, b)) else Native.EXACT


@rule("addcdiv", takes_out=True)
def _addcdiv(x: Tensor, a: Tensor, b: Tensor, value: Any = 1, out: Tensor | None = None) -> Any:
    require(float_type_of((a, b)))
    return elementwise(_plus_quotient, x, a, b, value, out=out)


def _between(start: Term, end: Term, weight: Term, *, is_near_start: bool | None) -> Term:
    gap = end - start
    from_start, from_end = start + weight * gap, end - gap * (1 - weight)
    if is_near_start is None:
        return where(abs(weight) < 0.5, from_start, from_end)
    return from_start if is_near_start else from_end


@rule("lerp", takes_out=True)
def _lerp(start: Tensor, end: Tensor, weight: Any, out: Tensor | None = None) -> Tensor:
    require(start.is_floating_point() and end.dtype is start.dtype)
    is_near_start = None if isinstance(weight, Tensor) else abs(weight) < 0.5
    return elementwise(_between, start, end, weight, out=out, is_near_start=is_near_start)


_POWERS = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: Term.sqrt,
    -0.5: lambda x: 1 / x.sqrt(),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


def _power(base: Term, exponent: Term) -> Term:
    return op("Pow", base, exponent)


@rule("pow", takes_out=True)
def _pow(base: Any, exponent: Any, out: Tensor | None = None) -> Any:
    if not float_type_of((base, exponent)):
        return Native.EXACT
    if not isinstance(exponent, Tensor) and exponent in _POWERS:
        return elementwise(_POWERS[exponent], base, out=out)
    return elementwise(_power, base, exponent, out=out)


@rule("exp2", takes_out=True)
def _exp2(x: Tensor, out: Tensor | None = None) -> Tensor:
    return elementwise(_power, 2.0, x, out=out)


def _clipped(x: Term, low: Term | None, high: Term | None) -> Term:
    return op("Clip", x, low, high)


@rule("clamp", "clamp_min", "maximum", takes_out=True)
def _clamp(x: Tensor, low: Any = None, high: Any = None, out: Tensor | None = None) -> Any:
    """PyTorch's choice between 0 and -0 depends on the width of its vectors."""
    require(low is not None or high is not None)
    return elementwise(_clipped, x, low, high, out=out) if float_type_of((x, low, high)) else Native.EXACT


@rule("clamp_max", "minimum", takes_out=True)
def _clamp_max(x: Tensor, high: Any, out: Tensor | None = None) -> Any:
    return _clamp(x, None, high, out)


def _extreme_number(a: Term, b: Term, name: str) -> Term:
    return where(a.is_nan(), b, where(b.is_nan(), a, op(name, a, b)))


def _extremum(name: str, a: Tensor, b: Tensor) -> Any:
    return elementwise(_extreme_number, a, b, name=name) if float_type_of((a, b)) else Native.EXACT


rule("fmax")(partial(_extremum, "Max"))
rule("fmin")(partial(_extremum, "Min"))


@rule("hardtanh", takes_out=True)
def _hardtanh(x: Tensor, low: float = -1, high: float = 1, out: Tensor | None = None) -> Any:
    return _clamp(x, low, high, out) if x.is_floating_point() else Native.EXACT


def _hardtanh_gradient(gradient: Term, x: Term, low: Term, high: Term) -> Term:
    return where((x <= low) | (x >= high), 0, gradient)


def _shrink_gradient(gradient: Term, x: Term, bound: Term) -> Term:
    return where(abs(x) <= bound, 0, gradient)


# At a NaN, PyTorch's answer depends on the width of its vectors.
rule("hardtanh_backward")(partial(elementwise, _hardtanh_gradient))
rule("hardshrink_backward", "softshrink_backward")(partial(elementwise, _shrink_gradient))


@rule("relu", takes_out=True)
def _relu(x: Tensor, out: Tensor | None = None) -> Any:
    return _clamp(x, 0, None, out)


def _steps(counts: Term, start: Term, step: Term) -> Term:
    return start + counts * step


@rule("arange")
def _arange(*bounds: Any, **options: Any) -> Any:
    result = torch.arange(*bounds, **options)
    if not result.is_floating_point() or result.is_meta:
        return result
    start, _, step = (0, 0, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    counts = torch.arange(len(result), dtype=torch.float64, device=result.device)
    return elementwise(_steps, counts, start, step, out=result)


@composed("logspace")
def _logspace(start: Any, end: Any, count: int, base: float = 10, **options: Any) -> Any:
    dtype = options.pop("dtype", None) or torch.get_default_dtype()
    require(dtype.is_floating_point)
    return (base ** torch.linspace(start, end, count, dtype=torch.float64, **options)).to(dtype)
