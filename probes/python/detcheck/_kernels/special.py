"""The functions that the engine lacks, in terms of those that it has. They are meant for float64."""

from __future__ import annotations

from math import inf, nan, pi

from detcheck._kernels.terms import Term, op, where

LN2, LN10, ROOT_PI = 0.6931471805599453, 2.302585092994046, 1.772453850905516
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
_SHIFT = 10  # From there on, the asymptotic series are exact to float64.


def _is_negative(x: Term) -> Term:
    """Also for -0."""
    return (x < 0) | (1 / x < 0)


def _with_sign_of(x: Term, size: Term) -> Term:
    return where(_is_negative(x), -size, size)


def log1p(x: Term) -> Term:
    """Kahan's: the quotient undoes the rounding of the sum."""
    rounded = 1 + x
    return where(rounded.equals(1) | rounded.equals(inf), x, rounded.log() * (x / (rounded - 1)))


def expm1(x: Term) -> Term:
    power = x.exp()
    return where(power.equals(1), x, where(abs(x) > 1, power - 1, (power - 1) * (x / power.log())))


def _rounded_if_exact(estimate: Term, base: float, x: Term) -> Term:
    whole = op("Round", estimate)
    return where(op("Pow", whole * 0 + base, whole).equals(x), whole, estimate)


def log2(x: Term) -> Term:
    return _rounded_if_exact(x.log() / LN2, 2, x)


def log10(x: Term) -> Term:
    return _rounded_if_exact(x.log() / LN10, 10, x)


def _half_exp(x: Term) -> Term:
    root = (x / 2).exp()
    return root / 2 * root


def sinh(x: Term) -> Term:
    rise = expm1(abs(x))
    return _with_sign_of(x, where(abs(x) > 20, _half_exp(abs(x)), (rise + rise / (rise + 1)) / 2))


def cosh(x: Term) -> Term:
    power = abs(x).exp()
    return where(abs(x) > 20, _half_exp(abs(x)), (power + 1 / power) / 2)


def asinh(x: Term) -> Term:
    size = abs(x)
    near = log1p(size + size * size / (1 + (1 + size * size).sqrt()))
    return _with_sign_of(x, where(size > 1e9, size.log() + LN2, near))


def acosh(x: Term) -> Term:
    excess = x - 1
    return where(x > 1e9, x.log() + LN2, log1p(excess + excess.sqrt() * (x + 1).sqrt()))


def atanh(x: Term) -> Term:
    return _with_sign_of(x, log1p(2 * abs(x) / (1 - abs(x))) / 2)


def hypot(a: Term, b: Term) -> Term:
    larger = op("Max", abs(a), abs(b))
    ratio = op("Min", abs(a), abs(b)) / larger
    finite = where(larger.equals(0), 0, larger * (1 + ratio * ratio).sqrt())
    return where(a.is_inf() | b.is_inf(), inf, finite)


def _atan_up_to_one(slope: Term) -> Term:
    """Two of Newton's steps mend what the arccosine loses near 0."""
    angle: Term = (1 / (1 + slope * slope).sqrt()).acos()
    for _ in range(2):
        sine, cosine = angle.sin(), angle.cos()
        angle += (slope * cosine - sine) / (cosine + slope * sine)
    return angle


def atan(x: Term) -> Term:
    angle = _atan_up_to_one(op("Min", abs(x), 1 / abs(x)))
    return _with_sign_of(x, where(abs(x) > 1, pi / 2 - angle, angle))


def atan2(y: Term, x: Term) -> Term:
    angle = atan(where(abs(y).equals(abs(x)), op("Sign", abs(y)), abs(y / x)))
    return _with_sign_of(y, where(_is_negative(x), pi - angle, angle))


def asin(x: Term) -> Term:
    return atan(x / ((1 - x) * (1 + x)).sqrt())


def erfc(x: Term) -> Term:
    """From 2 on, by Laplace's continued fraction."""
    fraction = x
    for depth in range(40, 0, -1):
        fraction = x + depth / 2 / fraction
    return where(x > 2, (-x * x).exp() / (ROOT_PI * fraction), 1 - x.erf())


def erfinv(y: Term, *, is_float64: bool) -> Term:
    """Winitzki's estimate, and then Halley's steps. Only float64 comes so near 1 that they need `erfc`."""
    size = abs(y)
    logarithm = ((1 - size) * (1 + size)).log()
    middle = 2 / (pi * 0.147) + logarithm / 2
    x = where(
        size < 0.01, size * (ROOT_PI / 2), ((middle * middle - logarithm / 0.147).sqrt() - middle).sqrt()
    )
    for _ in range(3 if is_float64 else 2):
        error = where(size > 0.99, 1 - size - erfc(x), x.erf() - size) if is_float64 else x.erf() - size
        step = error * (ROOT_PI / 2) * (x * x).exp()
        x -= step / (1 + x * step)
    return _with_sign_of(y, where(size.equals(1), inf, x))


def _series(z: Term, coefficients: list[float]) -> Term:
    """In powers of 1 / z**2, from the first."""
    square = 1 / (z * z)
    total: Term = square * coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = (total + coefficient) * square
    return total


def _shifted(x: Term) -> tuple[Term, Term, list[Term]]:
    """Reflects `x` to above 0, and raises a small one. Gives that, whether it was small, and the steps."""
    positive = where(x < 0, 1 - x, x)
    is_small = positive < _SHIFT
    return where(is_small, positive + _SHIFT, positive), is_small, [positive + at for at in range(_SHIFT)]


def _turn(x: Term) -> Term:
    """Pi times its distance from the nearest whole number."""
    angle: Term = pi * (x - op("Round", x))
    return angle


def lgamma(x: Term) -> Term:
    z, is_small, steps = _shifted(x)
    product = steps[0]
    for step in steps[1:]:
        product *= step
    tail = z * _series(z, [b / ((2 * k + 2) * (2 * k + 1)) for k, b in enumerate(_BERNOULLI)])
    own = (z - 0.5) * z.log() - z + 0.9189385332046728 + tail - where(is_small, product.log(), 0)
    result = where(x < 0, (pi / abs(_turn(x).sin())).log() - own, own)
    return where(x.is_inf(), inf, where(x.equals(1) | x.equals(2), 0, result))


def digamma(x: Term) -> Term:
    z, is_small, steps = _shifted(x)
    tail = _series(z, [b / (2 * k + 2) for k, b in enumerate(_BERNOULLI)])
    own = (
        z.log()
        - 0.5 / z
        - tail
        - where(is_small, sum((1 / step for step in steps[1:]), 1 / abs(steps[0])), 0)
    )
    turn = _turn(x)
    reflected = where(turn.equals(0), nan, own - pi * turn.cos() / turn.sin())
    return where(x.equals(0), -1 / x, where(x < 0, reflected, own))


def trigamma(x: Term) -> Term:
    z, is_small, steps = _shifted(x)
    near = sum((1 / (step * step) for step in steps[1:]), 1 / (steps[0] * steps[0]))
    own = (1 + 0.5 / z + _series(z, list(_BERNOULLI))) / z + where(is_small, near, 0)
    cosecant = pi / _turn(x).sin()
    return where(x < 0, cosecant * cosecant - own, own)


def logaddexp(a: Term, b: Term) -> Term:
    return where(a.is_inf() & a.equals(b), a, op("Max", a, b) + log1p((-abs(a - b)).exp()))
