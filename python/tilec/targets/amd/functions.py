"""The math functions that LLVM cannot make for AMD GPUs, without ROCm's device libraries.

All are computed in f64, which CDNA does at about the rate of f32. That leaves an f32 result within one unit
in the last place, and an f64 result within a few. Those that would be worse in f64 are refused there.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.errors import UnsupportedError
from tilec.ir import build
from tilec.ir.context import source_line
from tilec.ir.scalars import convert
from tilec.ir.walk import enclosing, walk
from tilec.passes.settings import Settings
from tilec.targets.amd.reals import (
    Real,
    clamp,
    copysign,
    exponent,
    fma,
    nearest,
    polynomial,
    power_of_two,
    sqrt,
    where,
)

_LN_2 = math.log(2)
#: What f64 drops of the logarithm of 2.
_LN_2_REST = 2.3190468138462996e-17
#: The first 224 bits of 2 / pi, 28 at a time, so that an f32 times a piece is exact in f64.
_TWO_OVER_PI = (0xA2F9836, 0xE4E4415, 0x29FC275, 0x7D1F534, 0xDDC0DB6, 0x295993C, 0x439041F, 0xE5163AB)
#: Above this, 1 is lost beside a square.
_LARGE = 2.0**28
#: Above this, erfc is 0 in f32.
_ERFC_END = 11.0


def _small_expm1(x: Real) -> Real:
    """For magnitudes up to half the logarithm of 2."""
    return x * polynomial(x, [1 / math.factorial(n) for n in range(1, 14)])


def _scaled_exp(x: Real, n: Real) -> Real:
    """`exp(x) * 2**n`. Two factors reach the subnormal numbers and infinity."""
    half = nearest(n * 0.5)
    return (1 + _small_expm1(x)) * power_of_two(half) * power_of_two(n - half)


def _exp(x: Real) -> Real:
    x = clamp(x, -750, 750)
    n = nearest(x * (1 / _LN_2))
    return _scaled_exp(fma(n, -_LN_2_REST, fma(n, -_LN_2, x)), n)


def _exp2(x: Real) -> Real:
    x = clamp(x, -1100, 1100)
    n = nearest(x)
    return _scaled_exp((x - n) * _LN_2, n)


def _expm1(x: Real) -> Real:
    return where(abs(x) < _LN_2 / 2, _small_expm1(x), _exp(x) - 1)


def _logarithm(x: Real, of_two: float = _LN_2, of_e: float = 1.0) -> Real:
    """In the base in which 2 and e have those logarithms."""
    is_tiny = x < 1
    normal = x * where(is_tiny, 2.0**64, 2.0**-64)
    n = exponent(normal * math.sqrt(2))
    mantissa = normal * power_of_two(-n)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * polynomial(ratio * ratio, [2 * of_e / (2 * k + 1) for k in range(11)])
    result = fma(n + where(is_tiny, -64, 64), of_two, series)
    return where(x > 0, where(x < math.inf, result, x), where(x.equals(0), -math.inf, math.nan))


def _log2(x: Real) -> Real:
    return _logarithm(x, 1.0, 1 / _LN_2)


def _log1p(x: Real) -> Real:
    """The quotient corrects for what the sum has rounded away."""
    total = 1 + x
    is_itself = arith.ori(total.equals(1), x.equals(math.inf))
    return where(is_itself, x, _logarithm(total) * (x / (total - 1)))


def _is_odd(n: Real) -> ir.Value:
    return abs(n - 2 * nearest(n * 0.5)).equals(1)


def _pow(x: Real, y: Real) -> Real:
    magnitude = where(abs(x).equals(1), where(y.equals(y), 1, y), _exp2(y * _log2(abs(x))))
    result = where(_is_odd(y), copysign(magnitude, x), magnitude)
    is_complex = arith.andi(arith.andi(x < 0, x > -math.inf), abs(y - nearest(y)) > 0)
    return where(arith.ori(y.equals(0), x.equals(1)), 1, where(is_complex, math.nan, result))


def _cbrt(x: Real) -> Real:
    guess = copysign(_exp2(_log2(abs(x)) * (1 / 3)), x)
    is_ordinary = arith.andi(abs(x) > 0, abs(x) < math.inf)
    return where(is_ordinary, guess + (x / (guess * guess) - guess) * (1 / 3), x)


def _sine(x: Real, quarter_turns: int = 0) -> Real:
    """Of an f32 of any size, plus that many right angles. Whole turns leave each exact product at once."""
    fraction = x * 0
    quadrant = fraction + quarter_turns
    for number, piece in enumerate(_TWO_OVER_PI, 1):
        product = x * math.ldexp(piece, -28 * number)
        fraction += fma(nearest(product * 0.25), -4, product)
        whole = nearest(fraction)
        fraction, quadrant = fraction - whole, quadrant + whole
    angle = where(x.equals(0), x, fraction * (math.pi / 2))
    sine, cosine = (
        polynomial(angle * angle, [(-1) ** k / math.factorial(2 * k + first) for k in range(7)])
        for first in (1, 0)
    )
    is_odd = _is_odd(quadrant)
    result = where(is_odd, cosine, angle * sine)
    return where(_is_odd((quadrant - where(is_odd, 1, 0)) * 0.5), -result, result)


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
    root = _exp(x * 0.5)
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
    return copysign(where(abs(x) > _LARGE, _logarithm(abs(x)) + _LN_2, near), x)


def _acosh(x: Real) -> Real:
    near = _log1p(x - 1 + sqrt((x - 1) * (x + 1)))
    return where(x < 1, math.nan, where(x > _LARGE, _logarithm(x) + _LN_2, near))


@functools.cache
def _erfc_coefficients() -> list[float]:
    """`erfc(x) * exp(x * x)` as a polynomial in `2 / (2 + x)`, in which it is smooth."""
    scaled = np.vectorize(lambda t: math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2))
    fit = np.polynomial.Chebyshev.interpolate(scaled, 14, domain=[2 / (2 + _ERFC_END), 1])
    return [*map(float, fit.convert(kind=np.polynomial.Polynomial).coef)]


def _erfc(x: Real) -> Real:
    size = clamp(abs(x), 0, _ERFC_END)
    tail = _exp(-size * size) * polynomial(2 / (2 + size), _erfc_coefficients())
    return where(x < 0, 2 - tail, tail)


def _erf(x: Real) -> Real:
    terms = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(8)]
    return where(abs(x) < 0.5, x * polynomial(x * x, terms), copysign(1 - _erfc(abs(x)), x))


#: LLVM makes these itself for f32.
_ONLY_F64: dict[str, Callable[..., Real]] = {
    "math.exp": _exp,
    "math.exp2": _exp2,
    "math.log": _logarithm,
    "math.log2": _log2,
    "math.log10": lambda x: _logarithm(x, math.log10(2), math.log10(math.e)),
}
_ONLY_F32: dict[str, Callable[..., Real]] = {
    "math.sin": _sine,
    "math.cos": lambda x: _sine(x, 1),
    "math.tan": lambda x: _sine(x) / _sine(x, 1),
    "math.erf": _erf,
    "math.erfc": _erfc,
    "math.powf": _pow,
    "math.fpowi": _pow,
}
_FUNCTIONS: dict[str, Callable[..., Real]] = {
    **_ONLY_F64,
    **_ONLY_F32,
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


def expand_math(module: ir.OpView, settings: Settings) -> None:
    """Uses only `arith` and the simplest `math` ops, so the simulator can run the result too."""
    f64 = ir.F64Type.get()
    for op in walk(module, *_FUNCTIONS):
        type = op.result.type
        if enclosing(op, "llvm.func") is None or (type != f64 and op.name in _ONLY_F64):
            continue
        if type == f64 and op.name in _ONLY_F32:
            raise UnsupportedError(
                f"AMD targets have {op.name.removeprefix('math.')} only up to float32; cast its argument",
                source_line(op.location),
            )
        with build.before(op):
            result = _FUNCTIONS[op.name](*(Real(convert(each, each.type, f64)) for each in op.operands))
            op.result.replace_all_uses_with(convert(result.value, f64, type))
        op.erase()
