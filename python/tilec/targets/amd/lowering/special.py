"""The functions of `tile.libdevice` in f64, built on the elementary ones. Bessel's are left out."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tilec.targets.amd.lowering.constants import ERFC_END, ERFC_START, log_gamma_coefficients
from tilec.targets.amd.lowering.elementary import F64, exp, logarithm, long_logarithm, scaled_erfc
from tilec.targets.amd.lowering.reals import (
    Pair,
    Real,
    clamp,
    copysign,
    fma,
    is_odd,
    nearest,
    polynomial,
    real,
    sqrt,
    where,
)

_erf, _erfc = F64["math.erf"], F64["math.erfc"]
_ROOT_OF_PI = math.sqrt(math.pi)
#: The root of a half, and what f64 drops of it.
_ROOT_OF_HALF = 0.7071067811865476, -4.833646656726457e-17
_LN_10 = 2.302585092994046, -2.1707562233822494e-16
#: Bernoulli's numbers over `2k (2k - 1)`.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)
#: From here on Stirling's series is exact to the last place.
_STIRLING_START = 10


def _pair(high: float | Real, low: float = 0.0) -> Pair:
    return Pair(high if isinstance(high, Real) else real(high), real(low))


def _small_sinpi(x: Real) -> Real:
    """For magnitudes up to a half."""
    series = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(12)]
    return where(abs(x).equals(0.5), x * 2, x * polynomial(x * x, series))


def _sinpi(x: Real) -> Real:
    whole = nearest(x)
    value = _small_sinpi(x - whole)
    return where(value.equals(0), copysign(0, x), where(is_odd(whole), -value, value))


def _cospi(x: Real) -> Real:
    whole = nearest(x)
    value = _small_sinpi(0.5 - abs(x - whole))
    return where(is_odd(whole), 0 - value, value)


def _exp10(x: Real) -> Real:
    product = _pair(clamp(x, -400, 400)) * _pair(*_LN_10)
    return exp(product.high, product.low)


def _norm(*sides: Real, is_reciprocal: bool = False) -> Real:
    """Scaling by a power of two keeps the squares in range."""
    largest = functools.reduce(lambda a, b: where(abs(b) > a, abs(b), a), sides, real(0))
    scale = where(largest > 2.0**500, 2.0**-600, where(largest < 2.0**-500, 2.0**600, 1))
    scaled = [side * scale for side in sides]
    length = sqrt(functools.reduce(lambda total, side: fma(side, side, total), scaled, real(0)))
    length = where(largest.equals(math.inf), math.inf, length)
    return scale / length if is_reciprocal else length / scale


def _erfcx(x: Real) -> Real:
    square = Pair.product(*[clamp(x, -ERFC_END, ERFC_END)] * 2)
    grown, inverse = exp(square.high, square.low), 1 / x
    terms = [(-0.5) ** k * math.prod(range(1, 2 * k, 2)) / _ROOT_OF_PI for k in range(8)]
    far = inverse * polynomial(inverse * inverse, terms)
    return where(x > ERFC_END, far, where(x > ERFC_START, scaled_erfc(x, 22), grown * _erfc(x)))


def _normcdf(x: Real) -> Real:
    """The tail magnifies the error of the argument, which the slope corrects."""
    at = _pair(-clamp(x, -40, 40)) * _pair(*_ROOT_OF_HALF)
    return 0.5 * _erfc(at.high) * where(at.high > 1, 1 - at.low * (2 * at.high + 1 / at.high), 1)


def _inverse(error: Real, complement: Real) -> Real:
    """The `x` that has that erf and that erfc, by Newton's method on whichever of them is the smaller."""
    near, target = error * (_ROOT_OF_PI / 2), -logarithm(complement)
    far = sqrt(target - 0.5 * logarithm(1 + math.pi * target))
    for _ in range(4):
        near -= (_erf(near) - error) * exp(near * near) * (_ROOT_OF_PI / 2)
        scaled = _erfcx(far)
        far += (logarithm(scaled) - fma(far, far, -target)) * scaled * (_ROOT_OF_PI / 2)
    return where(error < 0.5, near, where(complement.equals(0), math.inf, far))


def _erfinv(x: Real) -> Real:
    return copysign(_inverse(abs(x), 1 - abs(x)), x)


def _erfcinv(y: Real) -> Real:
    return copysign(_inverse(abs(1 - y), where(y > 1, 2 - y, y)), 1 - y)


def _log_gamma_above(x: Real) -> tuple[Pair, Real]:
    """For a positive `x`, the logarithm of `gamma(x) * divisor`, and that divisor."""
    is_small, divisor = x < _STIRLING_START, x
    for step in range(1, _STIRLING_START):
        divisor *= x + step
    y = Pair.sum(x, where(is_small, _STIRLING_START, 0))
    log, inverse = long_logarithm(y.high), 1 / y.high
    series = inverse * polynomial(inverse * inverse, _STIRLING) + y.low * (log.high - 0.5 * inverse)
    rest = Pair.sum(real(0.9189385332046728), series - 3.8782941580672414e-17)
    return Pair.sum(y.high, real(-0.5)) * log + _pair(-y.high) + rest, where(is_small, divisor, 1)


def _log_gamma(x: Real) -> Real:
    size = clamp(abs(x), 0, 2.0**1000)
    log, divisor = _log_gamma_above(size)
    positive = log.high - logarithm(divisor)
    # Around its zeros at 1 and 2, that difference would lose every digit.
    offset = size - where(size < 1.5, 1, 2)
    near_two = offset * polynomial(offset, log_gamma_coefficients())
    near_zeros = near_two - where(size < 1.5, F64["math.log1p"](offset), 0)
    positive = where(abs(size - 1.5) < 1, near_zeros + 0, positive)
    reflected = math.log(math.pi) - logarithm(abs(_sinpi(x))) - logarithm(size) - positive
    huge = where(x > 0, x * (logarithm(x) - 1), math.inf)
    return where(abs(x) > size, huge, where(x < 0, reflected, positive))


def _gamma(x: Real) -> Real:
    log, divisor = _log_gamma_above(clamp(abs(x), 0, 200))
    # The root stays finite where the reflection needs more than the largest float.
    root, sine = exp(log.high * 0.5, log.low * 0.5), _sinpi(x)
    reflected = where(sine.equals(0), math.nan, divisor / -x * math.pi / sine / root / root)
    return where(x < 0, reflected, copysign(root / divisor * root, x))


SPECIAL: dict[str, Callable[..., Real]] = {
    **dict.fromkeys(("hypot", "norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), functools.partial(_norm, is_reciprocal=True)),
    "sinpi": _sinpi,
    "cospi": _cospi,
    "exp10": _exp10,
    "rcbrt": lambda x: 1 / F64["math.cbrt"](x),
    "erfcx": _erfcx,
    "erfinv": _erfinv,
    "erfcinv": _erfcinv,
    "normcdf": _normcdf,
    "normcdfinv": lambda p: 0 - math.sqrt(2) * _erfcinv(2 * p),
    "lgamma": _log_gamma,
    "tgamma": _gamma,
}
