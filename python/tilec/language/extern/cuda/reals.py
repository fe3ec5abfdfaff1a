"""The C math library, its approximations, and arithmetic with a stated rounding."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tilec.frontend.expressions import arithmetic, checks, rounding
from tilec.frontend.expressions.arithmetic import select
from tilec.frontend.expressions.values import INT32, INT64
from tilec.frontend.tracing.buffers import Region
from tilec.frontend.tracing.emission import APPROXIMATE
from tilec.language.core import functions, scalars
from tilec.language.core.scalars import cast, reinterpret
from tilec.language.extern.cuda.conversions import convert
from tilec.language.extern.cuda.families import (
    ANY,
    POINTER,
    ROUNDINGS,
    Function,
    define,
    family,
    one_of,
    store,
)

_round_away = functools.partial(functions.round, rounding_mode="ties-away-from-zero")


def _split(x: Any) -> tuple[Any, Any]:
    """`(m, n)` such that `x` is `m * 2**n`, with `m` from a half to 1. Zero, infinity and NaN give 0."""
    format, word = rounding.FORMATS[x.dtype], f"int{x.dtype.bits}"
    is_subnormal = abs(x) < cast(2.0**format.least_exponent, x.dtype)
    bits = reinterpret(select(is_subnormal, x * 2.0**64, x), word)
    excess = (bits >> format.mantissa_bits & 3 - 2 * format.least_exponent) + format.least_exponent
    fraction = reinterpret(bits - excess * (1 << format.mantissa_bits), x.dtype)
    is_ordinary = functions.isfinite(x) & (x != 0)
    return select(is_ordinary, fraction, x), select(is_ordinary, cast(excess, INT32) - 64 * is_subnormal, 0)


def _frexp(x: Any, exponent: Region) -> Any:
    fraction, count = _split(x)
    store(exponent, count)
    return fraction


def _logb(x: Any) -> Any:
    return select(x == 0, -math.inf, select(functions.isfinite(x), cast(_split(x)[1] - 1, x.dtype), abs(x)))


def _modf(x: Any, whole: Region) -> Any:
    store(whole, functions.trunc(x))
    return functions.copysign(select(functions.isinf(x), 0.0, x - functions.trunc(x)), x)


def _nearest_multiple(x: Any, y: Any) -> tuple[Any, Any]:
    """IEEE's remainder, and the last three bits of its quotient. Every subtraction here is exact."""
    unit = abs(y)
    rest, count = functions.fmod(abs(x), unit * 8), 0
    for times in (4, 2):
        fits = rest >= unit * times
        rest, count = select(fits, rest - unit * times, rest), count + times * fits
    is_past_half = rest + rest > unit
    rest = select(is_past_half, rest - unit, rest)
    is_past_three_halves = is_past_half & (rest + rest >= unit)
    rest = select(is_past_three_halves, rest - unit, rest)
    count = count + is_past_half + is_past_three_halves & 7
    return select(_signbit(x), -rest, rest), select(_signbit(x) != _signbit(y), -count, count)


def _remquo(x: Any, y: Any, quotient: Region) -> Any:
    rest, count = _nearest_multiple(x, y)
    store(quotient, count)
    return rest


def _signbit(x: Any) -> Any:
    return functions.copysign(1.0, x) < 0


def _both(sine: Callable[[Any], Any], cosine: Callable[[Any], Any]) -> Callable[..., None]:
    def apply(x: Any, first: Region, second: Region) -> None:
        store(first, sine(x))
        store(second, cosine(x))

    return apply


def _library(name: str) -> Callable[..., Any]:
    return functools.partial(arithmetic.libdevice, name)


_IN_LANGUAGE = {
    "x": "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 fabs floor log "
    "log10 log1p log2 nearbyint rsqrt sin sinh sqrt tan tanh trunc",
    "x x": "atan2 copysign fmod hypot nextafter pow",
    "x x x": "fma",
    "x int32": "ldexp",
}
_IN_LIBDEVICE = {
    "x": "cospi cyl_bessel_i0 cyl_bessel_i1 erfcinv erfcx erfinv j0 j1 lgamma normcdf normcdfinv rcbrt sinpi "
    "tgamma y0 y1",
    "x x": "rhypot",
    "x x x": "norm3d rnorm3d",
    "x x x x": "norm4d rnorm4d",
    "int32 x": "jn yn",
}
#: The parameters of each function, where `x` is the float type, and its meaning.
_LIBRARY: dict[str, tuple[str, Callable[..., Any]]] = {
    **{
        name: (form, getattr(functions, name))
        for form, names in _IN_LANGUAGE.items()
        for name in names.split()
    },
    **{name: (form, _library(name)) for form, names in _IN_LIBDEVICE.items() for name in names.split()},
    "fmax": ("x x", scalars.max),
    "fmin": ("x x", scalars.min),
    "fdim": ("x x", lambda x, y: select(x <= y, 0.0, x - y)),
    "fdivide": ("x x", lambda x, y: x / y),
    "rint": ("x", functions.nearbyint),
    "round": ("x", _round_away),
    **dict.fromkeys(("lrint", "llrint"), ("x", functools.partial(convert, INT64, "nearest"))),
    **dict.fromkeys(("lround", "llround"), ("x", lambda x: convert(INT64, "zero", _round_away(x)))),
    "scalbn": ("x int32", functions.ldexp),
    "scalbln": ("x int64", functions.ldexp),
    "powi": ("x int32", functions.pow),
    "frexp": ("x pointer", _frexp),
    "logb": ("x", _logb),
    "ilogb": ("x", lambda x: select(functions.isnan(x), -(2**31), cast(_logb(x), INT32))),
    "modf": ("x pointer", _modf),
    "remainder": ("x x", lambda x, y: _nearest_multiple(x, y)[0]),
    "remquo": ("x x pointer", _remquo),
    "sincos": ("x pointer pointer", _both(functions.sin, functions.cos)),
    "sincospi": ("x pointer pointer", _both(_library("sinpi"), _library("cospi"))),
}


@family(one_of(_LIBRARY) + "{,f}")
def _c_function(name: str, suffix: str) -> Function:
    form, meaning = _LIBRARY[name]
    type = "float32" if suffix else "float64"
    return Function([type if each == "x" else each for each in form.split()], meaning)


@family("{,r}norm{,f}")
def _norm(reciprocal: str, suffix: str) -> Function:
    def apply(count: Any, first: Region) -> Any:
        lanes = range(checks.static_integer(count, "the length of a norm"))
        sides = (cast(first.buffer.read(first.place([-1], [lane])), "float64") for lane in lanes)
        length = functools.reduce(functions.hypot, sides, cast(0, "float64"))
        return cast(1 / length if reciprocal else length, "float32" if suffix else "float64")

    return Function([ANY, POINTER], apply)


_TESTS = {
    "isnan": functions.isnan,
    "isinf": functions.isinf,
    **dict.fromkeys(("isfinite", "finite"), functions.isfinite),
    "signbit": _signbit,
}


@family("{,__}" + one_of(_TESTS) + "{,f,d}")
def _test(prefix: str, name: str, suffix: str) -> Function:
    return Function([{"f": "float32", "d": "float64"}.get(suffix, ANY)], _TESTS[name])


@family("__{cos,exp,exp10,log,log10,log2,sin,tan}f")
def _approximation(name: str) -> Function:
    return Function(["float32"], getattr(functions, f"__{name}"))


def _approximate_power(x: Any, y: Any) -> Any:
    return arithmetic.function(f"math.exp2{APPROXIMATE}", y * functions.__log2(x))


define("__sincosf", ["float32", POINTER, POINTER], _both(functions.__sin, functions.__cos))
define("__tanhf", ["float32"], lambda x: arithmetic.function(f"math.tanh{APPROXIMATE}", x))
define("__fdividef", ["float32"] * 2, lambda x, y: arithmetic.function(f"div{APPROXIMATE}", x, y))
define("__powf", ["float32"] * 2, _approximate_power)
define("__saturatef", ["float32"], lambda x: scalars.clamp(x, 0.0, 1.0))
define("__frsqrt_rn", ["float32"], functions.ieee_frsqrt)


@family("__{f,d}{add,sub,mul,div,rcp,sqrt}_" + ROUNDINGS)
def _rounded(letter: str, name: str, mode: str) -> Function:
    count = {"rcp": 1, "sqrt": 1, "fma": 3}.get(name, 2)
    meaning = functools.partial(rounding.compute, name, rounding.MODES[mode])
    return Function(["float32" if letter == "f" else "float64"] * count, meaning)


@family("__fma{,f,f_ieee}_" + ROUNDINGS)
def _rounded_fma(suffix: str, mode: str) -> Function | None:
    return _rounded("f" if suffix else "d", "fma", mode)
