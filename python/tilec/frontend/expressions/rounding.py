"""Arithmetic and conversions with a stated rounding: `nearest`, toward `zero`, `up` or `down`.

Rounding twice in one direction equals rounding once, so a narrow type is reached through float32.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tilec.dtypes import dtype
from tilec.frontend.expressions import arithmetic
from tilec.frontend.expressions.bitcasts import reinterpret
from tilec.frontend.expressions.conversions import cast, explicit_cast, promote
from tilec.frontend.expressions.fusion import unfused
from tilec.frontend.expressions.lifting import lanes_of, lanewise, scalar
from tilec.frontend.expressions.values import FLOAT32, FLOAT64, INT32, UINT32, Operation, Scalar, Vector
from tilec.frontend.source import error

#: By their suffixes in CUDA and in PTX.
MODES = {"rn": "nearest", "rz": "zero", "ru": "up", "rd": "down", "rp": "up", "rm": "down"}
_TO_WHOLE = {"nearest": "math.roundeven", "zero": "math.trunc", "up": "math.ceil", "down": "math.floor"}


class Format(NamedTuple):
    mantissa_bits: int
    #: Of the smallest normal number.
    least_exponent: int
    largest: float


FORMATS = {
    "float64": Format(52, -1022, 1.7976931348623157e308),
    "float32": Format(23, -126, (2 - 2**-23) * 2.0**127),
    "tfloat32": Format(10, -126, (2 - 2**-10) * 2.0**127),
    "bfloat16": Format(7, -126, (2 - 2**-7) * 2.0**127),
    "float16": Format(10, -14, 65504.0),
    **dict.fromkeys(("float8_e4m3", "float8_e4m3fn"), Format(3, -6, 448.0)),
    "float8_e4m3fnuz": Format(3, -7, 240.0),
    "float8_e5m2": Format(2, -14, 57344.0),
    "float8_e5m2fnuz": Format(2, -15, 57344.0),
    "float8_e8m0fnu": Format(0, -126, 2.0**127),
    "float4_e2m1fn": Format(1, 0, 6.0),
}


def mode_of(suffix: Any) -> str:
    """The rounding that a suffix such as `rz` stands for."""
    if not isinstance(suffix, str) or suffix not in MODES:
        raise error(f"the rounding modes are {', '.join(MODES)}, but got {suffix!r}")
    return MODES[suffix]


@lanewise
def compute(function: str, mode: str, *arguments: Any) -> Scalar:
    """One of the functions of `tile.rounded`, or `sub`. It is never fused or approximated."""
    type = functools.reduce(promote, (scalar(each).dtype for each in arguments))
    type = type if type.is_float else FLOAT32
    operands = [unfused(cast(each, type)) for each in arguments]
    if function == "sub":
        function, operands = "add", [operands[0], -operands[1]]
    if mode == "nearest" and function in ("add", "mul", "fma"):
        return unfused(Operation("math.fma" if function == "fma" else function, type, *operands))
    wide = FLOAT64 if type == FLOAT64 else FLOAT32
    name = f'tile.rounded{{function = "{function}", rounding = "{mode}"}}'
    result = Operation(name, wide, *(cast(each, wide) for each in operands))
    return convert(result, type, mode) if type.bits < 32 else cast(result, type)


@lanewise
def convert(value: Any, type: dtype, mode: str, saturates: bool = True) -> Scalar:
    """`value` as the scalar `type`. Unless a float of 8 bits `saturates`, it overflows to infinity or NaN."""
    x = cast(value, FLOAT64) if isinstance(value, float) else scalar(value)
    if not type.is_float:
        return explicit_cast(Operation(_TO_WHOLE[mode], x.dtype, x) if x.dtype.is_float else x, type)
    if type.bits >= 16 and type != "tfloat32":
        if mode == "nearest" or (x.dtype.is_float and x.dtype.bits < type.bits) or x.dtype == type:
            return cast(x, type)
        if x.dtype.bits < 32 or x.dtype == "tfloat32":
            x = cast(x, FLOAT32 if x.dtype.is_float else INT32)
        sign = ", is_unsigned" * (x.dtype.kind == "uint")
        return x if x.dtype == type else Operation(f'tile.rounded_cast{{rounding = "{mode}"{sign}}}', type, x)
    if mode == "nearest" and saturates and type.bits <= 8:
        return cast(x, type)
    if type == "float8_e8m0fnu":
        return _to_scale(x, type, mode, saturates)
    if mode != "nearest" and not saturates and type.bits <= 8:
        raise error(f"a conversion to {type} that does not saturate rounds to nearest")
    near = _to_odd(x) if mode == "nearest" else convert(x, FLOAT32, mode)
    if type == "tfloat32":
        return _limited(_drop_bits(near, 13, _increment(near, 13, mode)), type, saturates)
    return _limited(
        _scaled(near, FORMATS[type], lambda x: Operation(_TO_WHOLE[mode], FLOAT32, x)), type, saturates
    )


def convert_stochastically(value: Any, type: dtype, random: Any, saturates: bool = True) -> Any:
    """Adds bits of `random` to those that are dropped. Even and odd lanes take its low and high halves."""
    if not type.is_float or type.bits >= 32 or type == "float8_e8m0fnu":
        raise error(f"stochastic rounding is to a float of 16 bits or fewer, but got {type}")
    format, lanes, words = FORMATS[type], lanes_of(cast(value, FLOAT32)), lanes_of(cast(random, UINT32))
    if len(words) not in (1, len(lanes)):
        raise error(f"`rbits` needs one word, or one for each of {len(lanes)} lanes, but has {len(words)}")
    width, results = min(23 - format.mantissa_bits, 16), []
    for number, x in enumerate(lanes):
        noise = (words[number] if words[1:] else words[0] >> number % 2 * 16) & (1 << width) - 1
        if type == "bfloat16":
            rounded = _drop_bits(x, width, noise)
        else:
            rounded = _scaled(x, format, functools.partial(_whole_by_chance, (1 << width) - noise, width))
        results.append(_limited(rounded, type, saturates))
    return Vector(results) if results[1:] else results[0]


def _whole_by_chance(threshold: Scalar, width: int, x: Scalar) -> Scalar:
    whole = Operation("math.trunc", FLOAT32, x)
    goes_out = abs(unfused(x) - whole) * float(1 << width) >= cast(threshold, FLOAT32)
    return arithmetic.select(goes_out, whole + arithmetic.function("math.copysign", 1.0, x), whole)


def _to_odd(x: Scalar) -> Scalar:
    """A float32 that rounds to a narrower float as `x` would."""
    if x.dtype.bits < 32 or x.dtype.mlir == "f32":
        return cast(x, FLOAT32)
    is_inexact = convert(x, FLOAT32, "down") < convert(x, FLOAT32, "up")
    return reinterpret(reinterpret(convert(x, FLOAT32, "zero"), UINT32) | cast(is_inexact, UINT32), FLOAT32)


def _increment(x: Scalar, count: int, mode: str) -> Any:
    """What to add to the bits of a float32, so that dropping `count` of them rounds it."""
    if mode == "nearest":
        return (reinterpret(x, UINT32) >> count & 1) + ((1 << count - 1) - 1)
    return 0 if mode == "zero" else arithmetic.select(x > 0 if mode == "up" else x < 0, (1 << count) - 1, 0)


def _drop_bits(x: Scalar, count: int, increment: Any) -> Scalar:
    """For the formats that have float32's exponent."""
    bits = (reinterpret(x, UINT32) + cast(increment, UINT32)) >> count << count
    return arithmetic.select(x != x, math.nan, reinterpret(bits, FLOAT32))


def _scaled(x: Scalar, format: Format, to_whole: Callable[[Scalar], Scalar]) -> Scalar:
    """Rounds a float32 as a count of the format's last place."""
    field = arithmetic.minimum(reinterpret(x, INT32) >> 23 & 0xFF, 253)
    place = arithmetic.maximum(field, format.least_exponent + 127) - format.mantissa_bits
    return to_whole(x * reinterpret(254 - place << 23, FLOAT32)) * reinterpret(place << 23, FLOAT32)


def _to_scale(x: Scalar, type: dtype, mode: str, saturates: bool) -> Scalar:
    """The conversion to `float8_e8m0fnu` ignores the sign, and rounds up unless it is told otherwise."""
    size = abs(convert(abs(x), FLOAT32, "up" if mode == "nearest" else mode))
    return _limited(_drop_bits(size, 23, 0) if mode in ("zero", "down") else size, type, saturates)


def _limited(x: Scalar, type: dtype, saturates: bool) -> Scalar:
    """Converts a float32 that `type` holds, unless it is too large."""
    largest = FORMATS[type].largest
    if type.bits > 8:
        bound = arithmetic.function("math.copysign", largest, x)
        return cast(arithmetic.select(abs(x) > largest, bound, x) if saturates else x, type)
    if saturates or type.bits < 8:
        return cast(x, type)
    if type != "float8_e5m2":
        return cast(arithmetic.select(abs(x) > largest, math.nan, x), type)
    # Infinity follows the largest number.
    return reinterpret(reinterpret(cast(x, type), "uint8") + cast(abs(x) > largest, "uint8"), type)
