"""Floating-point functions. They compute in float32 or float64, and give their argument's dtype."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tilec.frontend.expressions import arithmetic, bitcasts, checks, conversions, lifting
from tilec.frontend.expressions.values import FLOAT32, FLOAT64, Constant
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing.emission import APPROXIMATE

__all__ = [
    "__cos", "__exp", "__exp10", "__log", "__log2", "__log10", "__sin", "__tan", "acos", "acosh", "asin",
    "asinh", "atan", "atan2", "atanh", "cbrt", "ceil", "copysign", "cos", "cosh", "erf", "erfc", "exp",
    "exp2", "exp10", "expm1", "fabs", "fast_rcp", "floor", "fma", "fma2", "fmod", "hypot", "ieee_add",
    "ieee_fdiv", "ieee_fmaf", "ieee_frcp", "ieee_frsqrt", "ieee_fsqrt", "ieee_mul", "ieee_sub", "isfinite",
    "isinf", "isnan", "ldexp", "log", "log1p", "log2", "log10", "nearbyint", "nextafter", "pow", "power",
    "round", "rsqrt", "sigmoid", "sin", "sinh", "sqrt", "tan", "tanh", "trunc",
]  # fmt: skip


def _function(name: str, count: int = 1) -> Callable[..., Any]:
    title = name.removeprefix("math.").removesuffix(APPROXIMATE)

    def apply(*arguments: Any, dtype: Any = None) -> Any:
        """Older programs state the result's `dtype`, which is the arguments' anyway."""
        if len(arguments) != count:
            raise error(f"{title} takes {count} argument{'s' * (count > 1)}, but got {len(arguments)}")
        return arithmetic.function(name, *arguments)

    apply.__name__ = apply.__qualname__ = title
    return apply


def _math(names: str, suffix: str = "") -> list[Callable[..., Any]]:
    return [_function(f"math.{name}{suffix}") for name in names.split()]


exp, exp2, expm1, log, log2, log10, log1p = _math("exp exp2 expm1 log log2 log10 log1p")
sin, cos, tan, asin, acos, atan = _math("sin cos tan asin acos atan")
sinh, cosh, tanh, asinh, acosh, atanh = _math("sinh cosh tanh asinh acosh atanh")
sqrt, rsqrt, cbrt, erf, erfc, fabs = _math("sqrt rsqrt cbrt erf erfc absf")
__exp, __log, __log2, __log10, __sin, __cos, __tan = _math("exp log log2 log10 sin cos tan", APPROXIMATE)
atan2, copysign, fmod = _function("math.atan2", 2), _function("math.copysign", 2), _function("truncmod", 2)
fma = fma2 = _function("math.fma", 3)
pow = power = arithmetic.power


def _rounding(name: str, in_python: Callable[[float], int] | None = None) -> Callable[[Any], Any]:
    @lifting.lanewise
    def apply(x: Any) -> Any:
        value = lifting.scalar(x)
        if not value.dtype.is_float:
            return x
        if (
            in_python
            and isinstance(value, Constant)
            and value.dtype.bits >= 32
            and math.isfinite(value.value)
        ):
            return Constant(math.copysign(in_python(value.value), value.value), value.dtype)
        return arithmetic.function(f"math.{name}", x)

    return apply


floor, ceil, trunc = (
    _rounding("floor", math.floor),
    _rounding("ceil", math.ceil),
    _rounding("trunc", math.trunc),
)
nearbyint, _round_away = _rounding("roundeven"), _rounding("round")


def round(x: Any, rounding_mode: str = "ties-to-even") -> Any:
    modes = {"ties-to-even": nearbyint, "ties-away-from-zero": _round_away}
    if rounding_mode not in modes:
        raise error(f"the rounding modes are {' and '.join(modes)}, but got {rounding_mode!r}")
    return modes[rounding_mode](x)


def _rounded_once(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Evaluates a formula of several steps in at least float32."""

    @lifting.lanewise
    def apply(first: Any, *others: Any) -> Any:
        type = arithmetic.function("add", first, *others).dtype
        wide = FLOAT64 if type == FLOAT64 else FLOAT32
        return conversions.cast(formula(*(conversions.cast(x, wide) for x in (first, *others))), type)

    return apply


sigmoid = _rounded_once(lambda x: 1 / (1 + exp(-x)))
exp10 = _rounded_once(lambda x: arithmetic.function("math.powf", 10, x))
__exp10 = _rounded_once(lambda x: arithmetic.function(f"math.exp2{APPROXIMATE}", x * math.log2(10)))
fast_rcp = _rounded_once(lambda x: arithmetic.function(f"div{APPROXIMATE}", 1, x))


@_rounded_once
def hypot(x: Any, y: Any) -> Any:
    # Scaling by the larger side keeps the squares from overflowing.
    large, small = arithmetic.maximum(abs(x), abs(y)), arithmetic.minimum(abs(x), abs(y))
    length = arithmetic.select(
        (large == 0) | isnan(x) | isnan(y), abs(x + y), large * sqrt(1 + (small / large) ** 2)
    )
    return arithmetic.select(isinf(large), large, length)


@lifting.lanewise
def ldexp(x: Any, exponent: Any) -> Any:
    # The power is applied in halves, since it may be out of range when the product is not.
    wide, count = conversions.cast(x, FLOAT64), checks.integer(exponent, "an exponent")
    count = arithmetic.minimum(arithmetic.maximum(count, -2044), 2046)
    for part in (count // 2, count - count // 2):
        wide *= bitcasts.reinterpret(conversions.cast(part + 1023, "int64") << 52, FLOAT64)
    return conversions.cast(wide, arithmetic.function("neg", x).dtype)


@lifting.lanewise
def nextafter(x: Any, y: Any) -> Any:
    type = arithmetic.function("add", x, y).dtype
    x, y, word = conversions.cast(x, type), conversions.cast(y, type), f"int{type.bits}"
    step = conversions.cast(arithmetic.select((x < y) == (x > 0), 1, -1), word)
    least = copysign(bitcasts.reinterpret(conversions.cast(1, word), type), y)
    moved = arithmetic.select(x == 0, least, bitcasts.reinterpret(bitcasts.reinterpret(x, word) + step, type))
    return arithmetic.select(isnan(x) | isnan(y), x + y, arithmetic.select(x == y, y, moved))


def isnan(x: Any) -> Any:
    return arithmetic.binary("ne", x, x)


def isinf(x: Any) -> Any:
    return arithmetic.binary("eq", abs(conversions.cast(x, _wide_type(x))), math.inf)


def isfinite(x: Any) -> Any:
    return arithmetic.binary("lt", abs(conversions.cast(x, _wide_type(x))), math.inf)


def _wide_type(x: Any) -> Any:
    return FLOAT64 if getattr(x, "dtype", FLOAT32).element == FLOAT64 else FLOAT32


def _ieee(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    def apply(*arguments: Any, rounding_mode: str = "rn") -> Any:
        mode = arguments[count] if len(arguments) > count else rounding_mode
        if mode != "rn":
            raise unsupported(
                f'the rounding mode {mode!r} is not supported; T.ieee_* round to nearest even ("rn")'
            )
        return function(*arguments[:count])

    return apply


# The compiler may fuse a plain product with a sum, and approximate a float32 quotient or root. It does
# neither to an fma or to float64, which has so many digits that rounding twice equals rounding once.
ieee_add = _ieee(_rounded_once(lambda x, y: fma(x, 1, y)), 2)
ieee_sub = _ieee(_rounded_once(lambda x, y: fma(y, -1, x)), 2)
ieee_mul = _ieee(_rounded_once(lambda x, y: fma(x, y, -0.0)), 2)
ieee_fmaf = _ieee(fma, 3)
ieee_fdiv = _ieee(_rounded_once(lambda x, y: conversions.cast(x, FLOAT64) / y), 2)
ieee_frcp = _ieee(_rounded_once(lambda x: 1 / conversions.cast(x, FLOAT64)), 1)
ieee_fsqrt = _ieee(_rounded_once(lambda x: sqrt(conversions.cast(x, FLOAT64))), 1)
ieee_frsqrt = _rounded_once(lambda x: 1 / sqrt(conversions.cast(x, FLOAT64)))
