"""IEEE 754's operations in any rounding mode. Each result is computed as a fraction, and then rounded."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

from tilec.sim.arithmetic.values import Value

_TO_INTEGER: dict[str, Callable[[Fraction], int]] = {
    "nearest": round,
    "zero": math.trunc,
    "up": math.ceil,
    "down": math.floor,
}


def _round(number: Fraction, format: np.finfo, rounding: str) -> float:
    """For a number that is not zero."""
    size, sign = abs(number), -1 if number < 0 else 1
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, format.minexp) - format.nmant)
    size, largest = abs(_TO_INTEGER[rounding](number / unit)) * unit, float(format.max)
    may_grow = rounding in ("nearest", "up" if sign > 0 else "down")
    return sign * (float(size) if size <= largest else math.inf if may_grow else largest)


def _root(square: Fraction) -> Fraction:
    """The root, or a number so near it that no float and no tie lies between them."""
    scale = 1 << 640
    whole = math.isqrt(int(square * scale**2))
    return Fraction(2 * whole + (whole**2 != square * scale**2), 2 * scale)


#: Each takes fractions, or NumPy's floats. As floats they give the infinities, NaNs and zeros.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": lambda x: 1 / x,
    "sqrt": lambda x: _root(x) if isinstance(x, Fraction) else np.sqrt(x),
    "fma": lambda a, b, c: a * b + c,
}


def compute(function: str, rounding: str, *operands: Value) -> Value:
    """The result of a `tile.rounded`."""
    formula, dtype = _FORMULAS[function], operands[0].dtype

    def one(*numbers: float) -> float:
        # A long double holds any product of two floats without overflow.
        rough = formula(*map(np.longdouble, numbers))
        if not all(map(np.isfinite, (rough, *numbers))):
            return float(rough)
        if result := formula(*map(Fraction, numbers)):
            return _round(result, ml_dtypes.finfo(dtype), rounding)
        if function in ("add", "fma") and rounding == "down":
            # Terms that cancel give -0 in this mode alone, so it mirrors rounding up.
            *factors, addend = map(np.longdouble, numbers)
            return -float(-math.prod(factors) - addend)
        return float(rough)

    return np.vectorize(one, [np.float64])(*(each.astype(np.float64) for each in operands)).astype(dtype)[()]


def convert(value: Value, dtype: np.dtype, rounding: str) -> Value:
    """The result of a `tile.rounded_cast`."""

    def one(number: float) -> float:
        is_special = number == 0 or not math.isfinite(number)
        return number if is_special else _round(Fraction(number), ml_dtypes.finfo(dtype), rounding)

    return np.vectorize(one, [np.float64])(np.asarray(value).astype(object)).astype(dtype)[()]
