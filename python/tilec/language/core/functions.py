"""Floating-point functions. They compute in float32 or float64, and give their argument's dtype."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tilec.frontend.expressions import arithmetic, bitcasts, checks, conversions, lifting, rounding
from tilec.frontend.expressions.values import FLOAT32, FLOAT64, Constant, Operation
from tilec.frontend.source import error
from tilec.frontend.tracing.emission import APPROXIMATE
from tilec.language.core.keywords import taking

__all__ = [
    "__cos", "__exp", "__exp10", "__log", "__log2", "__log10", "__sin", "__tan", "acos", "acosh", "asin",
    "asinh", "atan", "atan2", "atanh", "cbrt", "ceil", "clamp_symmetric", "copysign", "cos", "cosh", "erf",
    "erfc", "exp", "exp2", "exp10", "expm1", "fabs", "fast_rcp", "floor", "fma", "fma2", "fmod", "fmul",
    "hypot", "ieee_add", "ieee_fdiv", "ieee_fmaf", "ieee_frcp", "ieee_frsqrt", "ieee_fsqrt", "ieee_mul",
    "ieee_sub", "isfinite", "isinf", "isnan", "ldexp", "log", "log1p", "log2", "log10", "nearbyint",
    "nextafter", "pow", "power", "round", "rsqrt", "sigmoid", "sin", "sinh", "sqrt", "tan", "tanh", "trunc",
]  # fmt: skip


def _function(name: str, parameters: str = "x") -> Callable[..., Any]:
    def apply(*arguments: Any) -> Any:
        return (arithmetic.function if "." in name else arithmetic.library_function)(name, *arguments)

    apply.__name__ = apply.__qualname__ = name.removeprefix("math.").removesuffix(APPROXIMATE)
    return taking(parameters)(apply)


def _math(names: str, suffix: str = "") -> list[Callable[..., Any]]:
    return [_function(f"math.{name}{suffix}") for name in names.split()]


exp, exp2, expm1, log, log2, log10, log1p = _math("exp exp2 expm1 log log2 log10 log1p")
sin, cos, tan, asin, acos, atan = _math("sin cos tan asin acos atan")
sinh, cosh, tanh, asinh, acosh, atanh = _math("sinh cosh tanh asinh acosh atanh")
sqrt, rsqrt, cbrt, erf, erfc, fabs = _math("sqrt rsqrt cbrt erf erfc absf")
__exp, __log, __log2, __log10, __sin, __cos, __tan = _math("exp log log2 log10 sin cos tan", APPROXIMATE)
atan2, copysign = _function("math.atan2", "x1 x2"), _function("math.copysign", "x1 x2")
exp10, hypot = _function("exp10"), _function("hypot", "x1 x2")
fma = fma2 = _function("math.fma", "x y z")
pow = power = taking("x y")(arithmetic.power)


@taking("x y")
def fmod(x: Any, y: Any) -> Any:
    """The exact remainder, with the sign of `x`."""
    return arithmetic.function("truncmod", x, y)


def _rounding(name: str, in_python: Callable[[float], int] | None = None) -> Callable[[Any], Any]:
    @taking("x")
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


def round(x: Any, rounding_mode: str = "ties-to-even", span: Any = None) -> Any:
    modes = {"ties-to-even": nearbyint, "ties-away-from-zero": _round_away}
    if rounding_mode not in modes:
        raise error(f"the rounding modes are {' and '.join(modes)}, but got {rounding_mode!r}")
    return modes[rounding_mode](x)


def _rounded_once(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Evaluates a formula of several steps in at least float32."""

    @taking("x")
    @lifting.lanewise
    def apply(x: Any) -> Any:
        type = arithmetic.function("neg", x).dtype
        return conversions.cast(formula(conversions.cast(x, FLOAT64 if type == FLOAT64 else FLOAT32)), type)

    return apply


sigmoid = _rounded_once(lambda x: 1 / (1 + exp(-x)))
__exp10 = _rounded_once(lambda x: arithmetic.function(f"math.exp2{APPROXIMATE}", x * math.log2(10)))
fast_rcp = _rounded_once(lambda x: arithmetic.function(f"div{APPROXIMATE}", 1, x))


@taking("x limit")
@lifting.lanewise
def clamp_symmetric(x: Any, limit: Any) -> Any:
    """`x` within `-limit` and `limit`, or NaN if either is."""
    type = arithmetic.function("neg", x).dtype
    x, limit = conversions.cast(x, type), conversions.cast(limit, type)
    return copysign(Operation("arith.minimumf", type, abs(x), abs(limit)), x)


@taking("x1 x2")
@lifting.lanewise
def ldexp(x: Any, exponent: Any) -> Any:
    # The power is applied in halves, since it may be out of range when the product is not.
    wide, count = conversions.cast(x, FLOAT64), checks.integer(exponent, "an exponent")
    count = arithmetic.minimum(arithmetic.maximum(count, -2044), 2046)
    for part in (count // 2, count - count // 2):
        wide *= bitcasts.reinterpret(conversions.cast(part + 1023, "int64") << 52, FLOAT64)
    return conversions.cast(wide, arithmetic.function("neg", x).dtype)


@taking("x1 x2")
@lifting.lanewise
def nextafter(x: Any, y: Any) -> Any:
    type = arithmetic.function("add", x, y).dtype
    x, y, word = conversions.cast(x, type), conversions.cast(y, type), f"int{type.bits}"
    step = conversions.cast(arithmetic.select((x < y) == (x > 0), 1, -1), word)
    least = copysign(bitcasts.reinterpret(conversions.cast(1, word), type), y)
    moved = arithmetic.select(x == 0, least, bitcasts.reinterpret(bitcasts.reinterpret(x, word) + step, type))
    return arithmetic.select(isnan(x) | isnan(y), x + y, arithmetic.select(x == y, y, moved))


@taking("x")
def isnan(x: Any) -> Any:
    return arithmetic.binary("ne", x, x)


@taking("x")
def isinf(x: Any) -> Any:
    return arithmetic.binary("eq", abs(conversions.cast(x, _wide_type(x))), math.inf)


@taking("x")
def isfinite(x: Any) -> Any:
    return arithmetic.binary("lt", abs(conversions.cast(x, _wide_type(x))), math.inf)


def _wide_type(x: Any) -> Any:
    return FLOAT64 if getattr(x, "dtype", FLOAT32).element == FLOAT64 else FLOAT32


def _ieee_unary(function: str) -> Callable[..., Any]:
    def apply(x: Any, rounding_mode: str = "rn") -> Any:
        return rounding.compute(function, rounding.mode_of(rounding_mode), x)

    return apply


def _ieee_binary(function: str) -> Callable[..., Any]:
    def apply(x: Any, y: Any, rounding_mode: str = "rn") -> Any:
        return rounding.compute(function, rounding.mode_of(rounding_mode), x, y)

    return apply


def ieee_fmaf(x: Any, y: Any, z: Any, rounding_mode: str = "rn") -> Any:
    """`x * y + z`, rounded once. Like the other `ieee_` functions, it is never fused or approximated."""
    return rounding.compute("fma", rounding.mode_of(rounding_mode), x, y, z)


ieee_add, ieee_sub, ieee_mul, ieee_fdiv = map(_ieee_binary, ("add", "sub", "mul", "div"))
ieee_frcp, ieee_fsqrt = map(_ieee_unary, ("rcp", "sqrt"))
ieee_frsqrt = _rounded_once(lambda x: 1 / sqrt(conversions.cast(x, FLOAT64)))
fmul = taking("x y")(ieee_mul)
