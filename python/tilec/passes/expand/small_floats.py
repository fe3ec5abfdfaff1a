"""Converts between f32 and floats of 8 bits or fewer with integer arithmetic, for any hardware."""

from __future__ import annotations

import math
from typing import NamedTuple

from tilec._mlir import ir
from tilec.passes.expand.builder import Builder, integer_type

_F32_MANTISSA_BITS = 23
_F32_BIAS = 127
_F32_SIGN = 0x80000000
_F32_INFINITY = 0x7F800000
_F32_NAN = 0x7FC00000
#: The bits of 2**-127, the one value of `f8E8M0FNU` that is subnormal in f32.
_SMALLEST_SCALE = 0x00400000


class _Format(NamedTuple):
    mantissa_bits: int
    bias: int
    largest: float
    #: What NaN becomes. Where that is the code of -0, the format has no -0.
    nan: int
    #: The lowest magnitude that is not a finite number.
    special: int | None = None
    has_infinity: bool = False


_FORMATS = {
    "f8E4M3FN": _Format(3, 7, 448.0, 0x7F, special=0x7F),
    "f8E5M2": _Format(2, 15, 57344.0, 0x7F, special=0x7C, has_infinity=True),
    "f8E4M3FNUZ": _Format(3, 8, 240.0, 0x80),
    "f8E5M2FNUZ": _Format(2, 16, 57344.0, 0x80),
    "f4E2M1FN": _Format(1, 1, 6.0, 0x7),
}


def largest(type: ir.Type) -> float:
    return _FORMATS[str(type)].largest


def _bits_of(power_of_two: int) -> int:
    return power_of_two + _F32_BIAS << _F32_MANTISSA_BITS


def narrow(builder: Builder, value: ir.Value, type: ir.Type) -> ir.Value:
    do, compare, select = builder.arithmetic, builder.compare, builder.select
    i32, f32 = integer_type(32), value.type
    bits = builder.bitcast(value, i32)
    magnitude = do("andi", bits, 0x7FFFFFFF)
    is_number = compare("ule", magnitude, _F32_INFINITY)
    if str(type) == "f8E8M0FNU":
        code = do("shrui", do("addi", magnitude, (1 << _F32_MANTISSA_BITS) - 1), _F32_MANTISSA_BITS)
        code = select(compare("ugt", magnitude, _SMALLEST_SCALE), do("minui", code, 254), 0)
        return builder.resize(select(is_number, code, 255), type.width)

    format, sign_bit = _FORMATS[str(type)], 1 << type.width - 1
    dropped = _F32_MANTISSA_BITS - format.mantissa_bits
    magnitude = do("minui", magnitude, builder.bitcast(builder.constant(format.largest, f32), i32))
    # Adding just under a half, and the last bit that is kept, rounds to nearest even.
    rounding = do("addi", do("andi", do("shrui", magnitude, dropped), 1), (1 << dropped - 1) - 1)
    normal = do("shrui", do("addi", magnitude, rounding), dropped)
    normal = do("subi", normal, _F32_BIAS - format.bias << format.mantissa_bits)
    # In a sum with this number the last place is worth the smallest subnormal, so the adder rounds.
    exponent = 1 - format.bias + dropped
    subnormal = builder.bitcast(do("addf", builder.bitcast(magnitude, f32), math.ldexp(1, exponent)), i32)
    subnormal = do("subi", subnormal, _bits_of(exponent))
    code = select(compare("ult", magnitude, _bits_of(1 - format.bias)), subnormal, normal)

    signed = do("ori", code, do("andi", do("shrui", bits, 32 - type.width), sign_bit))
    if format.nan == sign_bit:
        signed = select(compare("ne", code, 0), signed, 0)
    return builder.resize(select(is_number, signed, format.nan), type.width)


def widen(builder: Builder, value: ir.Value, type: ir.Type) -> ir.Value:
    do, compare, select = builder.arithmetic, builder.compare, builder.select
    i32, f32 = integer_type(32), ir.F32Type.get()
    code = builder.resize(value, 32)
    if str(type) == "f8E8M0FNU":
        bits = select(compare("ne", code, 0), do("shli", code, _F32_MANTISSA_BITS), _SMALLEST_SCALE)
        return builder.bitcast(select(compare("ne", code, 255), bits, _F32_NAN), f32)

    format, sign_bit = _FORMATS[str(type)], 1 << type.width - 1
    # With the fields in f32's places, only the bias is wrong; multiplying corrects it, for subnormals too.
    shift = _F32_MANTISSA_BITS - format.mantissa_bits
    shifted = do("shli", builder.resize(value, 32, is_signed=True), shift)
    fields = builder.bitcast(do("andi", shifted, _F32_SIGN | sign_bit - 1 << shift), f32)
    bits = builder.bitcast(do("mulf", fields, math.ldexp(1, _F32_BIAS - format.bias)), i32)
    if format.special is not None:
        magnitude = do("andi", code, sign_bit - 1)
        special = builder.constant(_F32_NAN, i32)
        if format.has_infinity:
            special = select(compare("ne", magnitude, format.special), special, _F32_INFINITY)
        special = do("ori", special, do("andi", shifted, _F32_SIGN))
        bits = select(compare("ult", magnitude, format.special), bits, special)
    if format.nan == sign_bit:
        bits = select(compare("ne", code, sign_bit), bits, _F32_NAN)
    return builder.bitcast(bits, f32)
