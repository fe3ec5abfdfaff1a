"""Conversions between CUDA's scalar types, to and from pairs of them, and to the small floats."""

from __future__ import annotations

import functools
import operator
from typing import Any

from tilec.dtypes import dtype
from tilec.frontend.expressions import arithmetic, checks, lifting, rounding
from tilec.frontend.expressions.values import as_dtype
from tilec.frontend.source import error
from tilec.language.core.scalars import cast, reinterpret
from tilec.language.extern.cuda.families import ANY, Function, define, family, one_of

_FLOATS = {"half": "float16", "bfloat16": "bfloat16", "float": "float32", "double": "float64"}
_INTEGERS = {
    **{"char": "int8", "short": "int16", "int": "int32", "ll": "int64", "longlong": "int64"},
    **{"uchar": "uint8", "ushort": "uint16", "uint": "uint32", "ull": "uint64"},
}
_TYPES = {name: as_dtype(type) for name, type in (_FLOATS | _INTEGERS).items()}
_SCALAR, _HALF = one_of(_TYPES), "{half,bfloat16}"


def convert(target: dtype, mode: str, x: Any) -> Any:
    """As `cvt`. With 64 bits on either side, the integer that it makes of NaN has the top bit alone."""
    result = rounding.convert(x, target, mode)
    if target.is_float or 64 not in (x.dtype.bits, target.bits):
        return result
    return arithmetic.select(x != x, cast(1 << target.bits - 1, target), result)


@family(f"__{_SCALAR}2{_SCALAR}" + "{,_rn,_rz,_ru,_rd}")
def _convert(old: str, new: str, suffix: str) -> Function | None:
    source, target = _TYPES[old], _TYPES[new]
    if old == new or "longlong" in (old, new) or not (target.is_float or (source.is_float and suffix)):
        return None
    return Function([source], functools.partial(convert, target, rounding.MODES[suffix[1:] or "rn"]))


@family(f"__{_SCALAR}_as_{_SCALAR}")
def _same_bits(old: str, new: str) -> Function | None:
    source, target = _TYPES[old], _TYPES[new]
    if source.bits != target.bits or {old, new} <= _INTEGERS.keys() or {old, new} <= _FLOATS.keys():
        return None
    return Function([source], lambda x: reinterpret(x, target))


define("__double2loint", ["float64"], lambda x: reinterpret(x, "int32x2")[0])
define("__double2hiint", ["float64"], lambda x: reinterpret(x, "int32x2")[1])
define(
    "__hiloint2double",
    ["int32"] * 2,
    lambda high, low: reinterpret(as_dtype("int32x2")(low, high), "float64"),
)


# Pairs


def _pair(name: str) -> Any:
    return _TYPES[name].with_lanes(2)


@family(f"__floats2{_HALF}2_rn", f"__halves2{_HALF}2", f"make_{_HALF}2")
def _of_lanes(name: str) -> Function:
    return Function([_TYPES[name]] * 2, _pair(name))


@family(f"__float22{_HALF}2_rn", f"__float2{_HALF}2_rn")
def _to_pair(name: str) -> Function:
    return Function([_pair(name)], lambda pair: pair)


@family(f"__{_HALF}2{_HALF}2")
def _twice(old: str, new: str) -> Function | None:
    return _to_pair(new) if old == new else None


@family(f"__{_HALF}22float2")
def _to_floats(name: str) -> Function:
    return Function([_pair(name)], lambda pair: cast(pair, "float32"))


@family("__{low,high}2{half,bfloat16,float}")
def _lane(side: str, name: str) -> Function:
    return Function([_pair(name)], operator.itemgetter(side == "high"))


@family("__{low,high}{,s}2" + _HALF + "2")
def _same_lanes(side: str, plural: str, name: str) -> Function:
    """That lane of one pair twice, or of each of two pairs."""
    lane = side == "high"
    return Function(
        [_pair(name)] * (1 + len(plural)), lambda *pairs: _pair(name)(pairs[0][lane], pairs[-1][lane])
    )


define("__lowhigh2highlow", [ANY], lambda pair: pair.dtype(*lifting.lanes_of(pair)[::-1]))


@family("make_{char,uchar,short,ushort,int,uint,longlong,float,double}{2,4}")
def _make_vector(name: str, lanes: str) -> Function:
    return Function([_TYPES[name]] * int(lanes), _TYPES[name].with_lanes(int(lanes)))


# The floats of 8 bits or fewer, which CUDA holds as integers

#: The enumerators of each parameter, in the order of their values.
_SATURATIONS = {"__NV_NOSAT": False, "__NV_SATFINITE": True}
_FORMATS = {
    "fp8": {"__NV_E4M3": "float8_e4m3fn", "__NV_E5M2": "float8_e5m2"},
    "fp4": {"__NV_E2M1": "float4_e2m1fn"},
}
_MODES = {
    **{"cudaRoundNearest": "nearest", "cudaRoundZero": "zero"},
    **{"cudaRoundPosInf": "up", "cudaRoundMinInf": "down"},
}
_RAW = {"halfraw": "float16", "bfloat16raw": "bfloat16", "float": "float32", "double": "float64"}


def _case(given: Any, cases: dict[str, Any]) -> Any:
    """What an enumerator stands for, given its name or its value."""
    numbered = cases | dict(enumerate(cases.values()))
    key = given if isinstance(given, str) else checks.static_integer(given, "an enumerator")
    if key not in numbered:
        raise error(f"this takes {' or '.join(cases)}, or its number, but got {key!r}")
    return numbered[key]


def _narrow(small: str, x: Any, first: Any, second: Any) -> Any:
    if small == "fp8":
        type, mode, saturates = _case(second, _FORMATS[small]), "nearest", _case(first, _SATURATIONS)
    elif small == "fp4":
        type, mode, saturates = _case(first, _FORMATS[small]), _case(second, _MODES), True
    else:
        type, mode, saturates = "float8_e8m0fnu", _case(second, _MODES), _case(first, _SATURATIONS)
    result = rounding.convert(x, as_dtype(type), mode, saturates)
    return reinterpret(result, f"uint{result.dtype.bits * result.dtype.lanes}")


@family("__nv_cvt_" + one_of(_RAW) + "{,2}_to_{fp8,fp4,e8m0}{,x2}")
def _to_small(name: str, source_lanes: str, small: str, target_lanes: str) -> Function | None:
    if source_lanes != target_lanes[1:]:
        return None
    return Function([_RAW[name] + target_lanes, ANY, ANY], functools.partial(_narrow, small))


@family("__nv_cvt_bfloat162raw_to_e8m0x2")
def _pair_to_scales() -> Function | None:
    return _to_small("bfloat16raw", "2", "e8m0", "x2")


@family("__nv_cvt_{fp8,fp4}{,x2}_to_halfraw{,2}")
def _from_small(small: str, source_lanes: str, target_lanes: str) -> Function | None:
    if target_lanes != source_lanes[1:]:
        return None
    bits = int(small[2:]) * int(target_lanes or 1)
    return Function(
        [f"uint{bits}", ANY],
        lambda x, format: cast(reinterpret(x, _case(format, _FORMATS[small]) + source_lanes), "float16"),
    )


define("__nv_cvt_e8m0_to_bf16raw", ["uint8"], lambda x: cast(reinterpret(x, "float8_e8m0fnu"), "bfloat16"))
define(
    "__nv_cvt_e8m0x2_to_bf162raw", ["uint16"], lambda x: cast(reinterpret(x, "float8_e8m0fnux2"), "bfloat16")
)
