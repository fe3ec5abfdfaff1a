"""The `math` ops that LLVM cannot make for AMD GPUs.

All are computed in f64, which CDNA does at about the rate of f32. That leaves an f32 result within one unit
in the last place, and an f64 result within a few.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tilec._mlir.dialects import arith
from tilec.targets.amd.lowering.angles import Angle, reduce_f32, reduce_f64
from tilec.targets.amd.lowering.constants import ERFC_CENTRE, ERFC_END, ERFC_START, erfc_coefficients
from tilec.targets.amd.lowering.reals import (
    Pair,
    Real,
    clamp,
    copysign,
    exponent,
    fma,
    is_odd,
    nearest,
    polynomial,
    power_of_two,
    real,
    sqrt,
    where,
)

_LN_2 = math.log(2)
#: What f64 drops of the logarithm of 2.
_LN_2_REST = 2.3190468138462996e-17
#: Above this, 1 is lost beside a square.
_LARGE = 2.0**28


def _small_expm1(x: Real) -> Real:
    """For magnitudes up to half the logarithm of 2."""
    return x * polynomial(x, [1 / math.factorial(n) for n in range(1, 14)])


def _scaled_exp(x: Real, n: Real) -> Real:
    """`exp(x) * 2**n`. Two factors reach the subnormal numbers and infinity."""
    half = nearest(n * 0.5)
    return (1 + _small_expm1(x)) * power_of_two(half) * power_of_two(n - half)


def exp(x: Real, rest: Real | None = None) -> Real:
    """Of `x + rest`, where `rest` is what rounding took from `x`."""
    bounded = clamp(x, -750, 750)
    n = nearest(bounded * (1 / _LN_2))
    small = fma(n, -_LN_2_REST, fma(n, -_LN_2, bounded))
    return _scaled_exp(small if rest is None else small + where(bounded.equals(x), rest, 0), n)


def _exp2(x: Real) -> Real:
    x = clamp(x, -1100, 1100)
    n = nearest(x)
    return _scaled_exp((x - n) * _LN_2, n)


def _expm1(x: Real) -> Real:
    return where(abs(x) < _LN_2 / 2, _small_expm1(x), exp(x) - 1)


def _split(x: Real) -> tuple[Real, Real]:
    """`(m, n)` such that a positive `x` is `m * 2**n`, with `m` within a factor of the root of 2 from 1."""
    is_tiny = x < 1
    normal = x * where(is_tiny, 2.0**64, 2.0**-64)
    n = exponent(normal * math.sqrt(2))
    return normal * power_of_two(-n), n + where(is_tiny, -64, 64)


def _with_edges_of_logarithm(x: Real, result: Real) -> Real:
    return where(x > 0, where(x < math.inf, result, x), where(x.equals(0), -math.inf, math.nan))


def logarithm(x: Real, of_two: float = _LN_2, of_e: float = 1.0) -> Real:
    """In the base in which 2 and e have those logarithms."""
    mantissa, n = _split(x)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * polynomial(ratio * ratio, [2 * of_e / (2 * k + 1) for k in range(11)])
    return _with_edges_of_logarithm(x, fma(n, of_two, series))


def long_logarithm(x: Real) -> Pair:
    """The same series, with its first two terms in twice the precision."""
    mantissa, n = _split(x)
    above, below = mantissa - 1, Pair.sum(mantissa, real(1))
    quotient = above / below.high
    ratio = Pair(quotient, fma(-quotient, below.low, fma(-quotient, below.high, above)) / below.high)
    square = ratio * ratio
    tail = square.high * polynomial(square.high, [2 / (2 * k + 1) for k in range(2, 13)])
    two_thirds = Pair.sum(real(2 / 3), tail + 2.0**-53 / 3)
    series = ratio * (Pair(real(2), real(0)) + square * two_thirds)
    total = Pair(n, real(0)) * Pair(real(_LN_2), real(_LN_2_REST)) + series
    return Pair(_with_edges_of_logarithm(x, total.high), total.low)


def _log2(x: Real) -> Real:
    return logarithm(x, 1.0, 1 / _LN_2)


def _log1p(x: Real) -> Real:
    """The quotient corrects for what the sum has rounded away."""
    total = 1 + x
    is_itself = arith.ori(total.equals(1), x.equals(math.inf))
    return where(is_itself, x, logarithm(total) * (x / (total - 1)))


def _power_f32(x: Real, y: Real) -> Real:
    return _exp2(y * _log2(x))


def _power_f64(x: Real, y: Real) -> Real:
    """An exponent near 700 magnifies its own relative error by as much, so it is kept in two parts."""
    product = long_logarithm(x) * Pair(y, real(0))
    return exp(product.high, product.low)


def _pow(x: Real, y: Real, power: Callable[[Real, Real], Real]) -> Real:
    """Gives C's signs and special cases to a `power` of magnitudes."""
    magnitude = where(abs(x).equals(1), where(y.equals(y), 1, y), power(abs(x), y))
    result = where(is_odd(y), copysign(magnitude, x), magnitude)
    is_complex = arith.andi(arith.andi(x < 0, x > -math.inf), abs(y - nearest(y)) > 0)
    return where(arith.ori(y.equals(0), x.equals(1)), 1, where(is_complex, math.nan, result))


def _cbrt(x: Real) -> Real:
    guess = copysign(_exp2(_log2(abs(x)) * (1 / 3)), x)
    is_ordinary = arith.andi(abs(x) > 0, abs(x) < math.inf)
    return where(is_ordinary, guess + (x / (guess * guess) - guess) * (1 / 3), x)


def _atan(x: Real) -> Real:
    is_steep = abs(x) > 1
    slope = where(is_steep, 1 / abs(x), abs(x))
    quarter = slope
    for _ in range(2):
        quarter /= 1 + sqrt(fma(quarter, quarter, 1))
    angle = quarter * polynomial(quarter * quarter, [4 * (-1) ** k / (2 * k + 1) for k in range(12)])
    angle = where(slope < 1 / _LARGE, slope, angle)
    return copysign(where(is_steep, math.pi / 2 - angle, angle), x)


def _atan2(y: Real, x: Real) -> Real:
    angle = _atan(where(abs(x).equals(abs(y)), where(y.equals(0), 0, 1), abs(y / x)))
    return copysign(where(copysign(1, x) < 0, math.pi - angle, angle), y)


def _half_exp(x: Real) -> Real:
    """It is finite for a little longer than `exp`."""
    root = exp(x * 0.5)
    return root * 0.5 * root


def _sinh(x: Real) -> Real:
    grown = _expm1(abs(x))
    return copysign(where(abs(x) > 700, _half_exp(abs(x)), (grown + grown / (grown + 1)) * 0.5), x)


def _cosh(x: Real) -> Real:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def _tanh(x: Real) -> Real:
    grown = _expm1(2 * clamp(abs(x), 0, 20))
    return copysign(grown / (grown + 2), x)


def _asinh(x: Real) -> Real:
    near = _log1p(abs(x) + x * x / (1 + sqrt(fma(x, x, 1))))
    return copysign(where(abs(x) > _LARGE, logarithm(abs(x)) + _LN_2, near), x)


def _acosh(x: Real) -> Real:
    near = _log1p(x - 1 + sqrt((x - 1) * (x + 1)))
    return where(x < 1, math.nan, where(x > _LARGE, logarithm(x) + _LN_2, near))


def scaled_erfc(x: Real, terms: int) -> Real:
    """`erfc(x) * exp(x * x)`, from `ERFC_START` to `ERFC_END`."""
    return polynomial((x - ERFC_CENTRE) / (x + ERFC_CENTRE), erfc_coefficients(terms)) / fma(x, 2, 1)


def _erfc_tail(x: Real, terms: int) -> Real:
    """erfc of the magnitude, if that is at least `ERFC_START`."""
    size = clamp(abs(x), ERFC_START, ERFC_END)
    square = Pair.product(-size, size)
    return exp(square.high, square.low) * scaled_erfc(size, terms)


def _small_erf(x: Real, terms: int) -> Real:
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(terms)]
    return x * polynomial(x * x, series)


def _erfc(x: Real, terms: int) -> Real:
    tail = _erfc_tail(x, terms)
    return where(abs(x) < ERFC_START, 1 - _small_erf(x, terms // 2 + 1), where(x < 0, 2 - tail, tail))


def _erf(x: Real, terms: int) -> Real:
    return where(abs(x) < ERFC_START, _small_erf(x, terms // 2 + 1), copysign(1 - _erfc_tail(x, terms), x))


def _at_precision(
    reduce: Callable[[Real], Angle], power: Callable[[Real, Real], Real], erf_terms: int
) -> dict[str, Callable[..., Real]]:
    """The functions that take much less work if only an f32 is wanted."""
    return {
        "math.sin": lambda x: reduce(x).sine(),
        "math.cos": lambda x: reduce(x).cosine(),
        "math.tan": lambda x: reduce(x).tangent(),
        "math.erf": functools.partial(_erf, terms=erf_terms),
        "math.erfc": functools.partial(_erfc, terms=erf_terms),
        "math.powf": functools.partial(_pow, power=power),
        "math.fpowi": functools.partial(_pow, power=power),
    }


_COMMON: dict[str, Callable[..., Real]] = {
    "math.expm1": _expm1,
    "math.log1p": _log1p,
    "math.cbrt": _cbrt,
    "math.atan": _atan,
    "math.atan2": _atan2,
    "math.asin": lambda x: _atan(x / sqrt((1 - x) * (1 + x))),
    "math.acos": lambda x: 2 * _atan(sqrt((1 - x) / (1 + x))),
    "math.sinh": _sinh,
    "math.cosh": _cosh,
    "math.tanh": _tanh,
    "math.asinh": _asinh,
    "math.acosh": _acosh,
    "math.atanh": lambda x: copysign(0.5 * _log1p(2 * abs(x) / (1 - abs(x))), x),
}
UP_TO_F32 = _COMMON | _at_precision(reduce_f32, _power_f32, erf_terms=13)
F64: dict[str, Callable[..., Real]] = {
    **_COMMON,
    **_at_precision(reduce_f64, _power_f64, erf_terms=22),
    # LLVM makes these itself for f32.
    "math.exp": exp,
    "math.exp2": _exp2,
    "math.log": logarithm,
    "math.log2": _log2,
    "math.log10": lambda x: logarithm(x, math.log10(2), math.log10(math.e)),
}
