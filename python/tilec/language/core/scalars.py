"""Conversions, integer arithmetic, selection and constants."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

from tilec.dtypes import dtype
from tilec.frontend.expressions import arithmetic, bitcasts, conversions, lifting
from tilec.frontend.expressions.arithmetic import ceildiv
from tilec.frontend.expressions.values import UINT32, Operation, Value, Vector, as_dtype, integer_range
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import Region, as_region

__all__ = [
    "And", "Broadcast", "Cast", "FloatImm", "IntImm", "Not", "Or", "Select", "abs", "abs2", "add2",
    "align_up", "all", "any", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "cast", "cdiv",
    "ceildiv", "clamp", "clz", "dp4a", "floordiv", "floormod", "if_then_else", "infinity", "likely", "max",
    "max2", "max_value", "min", "min2", "min_value", "mul2", "popcount", "reinterpret", "shift_left",
    "shift_right", "sub2", "truncdiv", "truncmod",
]  # fmt: skip

_LARGEST = {
    "float64": 1.7976931348623157e308,
    "float32": (2 - 2**-23) * 2.0**127,
    "tfloat32": (2 - 2**-10) * 2.0**127,
    "bfloat16": (2 - 2**-7) * 2.0**127,
    "float16": 65504.0,
    "float8_e4m3": 448.0,
    "float8_e4m3fn": 448.0,
    "float8_e4m3fnuz": 240.0,
    "float8_e5m2": 57344.0,
    "float8_e5m2fnuz": 57344.0,
    "float8_e8m0fnu": 2.0**127,
    "float4_e2m1fn": 6.0,
}


def _construct(type: dtype, *values: Any) -> Any:
    """What calling a dtype does: it converts one value, and joins several into a vector.

    With no value it is the dtype, as in the annotation `T.int32()`.
    """
    if len(values) == 1 and isinstance(values[0], (list, tuple)):
        values = tuple(values[0])
    if len(values) <= 1:
        return cast(values[0], type) if values and values[0] is not None else type
    lanes = [lane for value in values for lane in lifting.lanes_of(cast(value, type.element))]
    if len(lanes) != type.lanes:
        raise error(f"a {type} has {type.lanes} lane{'s' * (type.lanes > 1)}, but got {len(lanes)}")
    return Vector(lanes)


dtype.define_call(_construct)


def cast(value: Any, dtype: Any, round: str = "", sat: bool = True) -> Any:
    type = as_dtype(dtype)
    if round not in ("", "rn", None):
        raise unsupported(f"T.cast rounds to nearest even; the rounding mode {round!r} is not supported")
    if not sat and type.is_float and type.bits <= 8:
        raise unsupported(f"a conversion to {type} always saturates; `sat=False` is not supported")
    return conversions.explicit_cast(value.vector() if isinstance(value, Region) else value, type)


def Cast(dtype: Any, value: Any) -> Any:
    return cast(value, dtype)


IntImm = FloatImm = Cast


def Broadcast(value: Any, lanes: int) -> Any:
    return cast(value, lifting.scalar(value).dtype.with_lanes(lanes))


def reinterpret(value: Any, dtype: Any) -> Any:
    """The same bits as another dtype. The arguments may come in either order."""
    if isinstance(value, str):
        value, dtype = dtype, value
    return bitcasts.reinterpret(value.vector() if isinstance(value, Region) else value, dtype)


def _binary(name: str) -> Callable[[Any, Any], Any]:
    def apply(a: Any, b: Any) -> Any:
        result = arithmetic.binary(name, a, b)
        return lifting.plain(result) if isinstance(a, int) and isinstance(b, int) else result

    return apply


floordiv, floormod, truncmod = _binary("floordiv"), _binary("floormod"), _binary("truncmod")
shift_left, shift_right = _binary("shl"), _binary("shr")
bitwise_and, bitwise_or, bitwise_xor = _binary("and"), _binary("or"), _binary("xor")
add2, sub2, mul2, max2, min2 = map(_binary, ("add", "sub", "mul", "max", "min"))
truncdiv = _binary("div")
cdiv = ceildiv


def align_up(value: Any, multiple: Any) -> Any:
    return ceildiv(value, multiple) * multiple


def bitwise_not(x: Any) -> Any:
    return ~x


def abs(x: Any) -> Any:
    return builtins.abs(x) if isinstance(x, int) else arithmetic.unary("abs", x)


abs2 = abs


def max(a: Any, b: Any, *others: Any) -> Any:
    """A NaN loses to a number."""
    return functools.reduce(arithmetic.maximum, (a, b, *others))


def min(a: Any, b: Any, *others: Any) -> Any:
    """A NaN loses to a number."""
    return functools.reduce(arithmetic.minimum, (a, b, *others))


def clamp(dst: Any, min_val: Any, max_val: Any) -> Any:
    return min(max(dst, min_val), max_val)


def _count_bits(name: str, value: Any) -> Any:
    x = lifting.scalar(value)
    if not x.dtype.is_integer:
        raise error(f"bits are counted in an integer, but got a {x.dtype}")
    wide = x if x.dtype.bits >= 32 else cast(cast(x, f"uint{x.dtype.bits}"), UINT32)
    count = Operation(name, wide.dtype, wide)
    return cast(count - (wide.dtype.bits - x.dtype.bits) if name == "math.ctlz" else count, x.dtype)


@lifting.lanewise
def popcount(x: Any) -> Any:
    return _count_bits("math.ctpop", x)


@lifting.lanewise
def clz(x: Any) -> Any:
    """The number of zeros above the highest set bit."""
    return cast(_count_bits("math.ctlz", x), "int32")


def dp4a(A: Any, B: Any, C: Any) -> None:
    """Adds the dot product of the four bytes that start at `A` and at `B` to the element `C`."""
    a, b, c = (as_region(operand, "an operand of T.dp4a") for operand in (A, B, C))
    if not a.origin or not b.origin or {a.dtype.element, b.dtype.element} - {"int8", "uint8"}:
        raise error(
            "T.dp4a multiplies runs of 8-bit integers, "
            f"but `{a.name}` is {a.dtype} and `{b.name}` is {b.dtype}"
        )
    total = c.buffer.read(c.origin)
    for lane in range(4):
        x, y = (cast(side.buffer.read(side.place([-1], [lane])), "int32") for side in (a, b))
        total += x * y
    c.buffer.write(c.origin, total)


def if_then_else(cond: Any, t: Any, f: Any) -> Any:
    """Evaluates only the side that is chosen."""
    result = control.choose(cond, t, f)
    return lifting.plain(result) if isinstance(t, int) and isinstance(f, int) else result


def Select(condition: Any, true_value: Any, false_value: Any) -> Any:
    """Evaluates both sides."""
    return arithmetic.select(condition, true_value, false_value)


def all(*conditions: Any) -> Any:
    return functools.reduce(lambda a, b: if_then_else(a, conversions.truth(b), False), conditions, True)


def any(*conditions: Any) -> Any:
    return functools.reduce(lambda a, b: if_then_else(a, True, conversions.truth(b)), conditions, False)


And, Or, Not = all, any, arithmetic.logical_not


def likely(condition: Any) -> Any:
    return condition


def infinity(dtype: Any) -> Value:
    type = as_dtype(dtype)
    if not type.is_float:
        raise error(f"{type} has no infinity; use T.max_value or T.min_value")
    return cast(math.inf, type)


def max_value(dtype: Any) -> Value:
    """The greatest finite value."""
    type = as_dtype(dtype)
    return cast(_LARGEST[type.element] if type.is_float else integer_range(type.element)[1], type)


def min_value(dtype: Any) -> Value:
    """The least finite value."""
    type = as_dtype(dtype)
    if type.element == "float8_e8m0fnu":
        return cast(2.0**-127, type)
    return cast(-_LARGEST[type.element] if type.is_float else integer_range(type.element)[0], type)
