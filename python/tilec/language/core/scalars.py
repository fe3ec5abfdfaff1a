"""Conversions, integer arithmetic, selection and constants."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

from tilec.dtypes import dtype
from tilec.frontend.expressions import arithmetic, bitcasts, checks, conversions, lifting, rounding
from tilec.frontend.expressions.values import UINT32, Operation, Value, Vector, as_dtype, integer_range
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import Region
from tilec.language.core.keywords import taking

__all__ = [
    "EQ", "GE", "GT", "LE", "LT", "NE", "Add", "And", "Cast", "Div", "FloatImm", "FloorDiv", "FloorMod",
    "IntImm", "Max", "Min", "Mod", "Mul", "Not", "Or", "Select", "Sub", "abs", "abs2", "add2", "align_up",
    "all", "any", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "cast", "cdiv", "ceildiv",
    "clamp", "clz", "floordiv", "floormod", "if_then_else", "infinity", "likely", "max", "max2", "max_value",
    "min", "min2", "min_value", "mul2", "popcount", "q_multiply_shift", "q_multiply_shift_per_axis",
    "reinterpret", "shift_left", "shift_right", "sub2", "truncdiv", "truncmod", "undef",
]  # fmt: skip


def _construct(type: dtype, *values: Any) -> Any:
    """What calling a dtype does: it converts one value, and joins several into a vector.

    With no value it is the dtype, as in the annotation `T.int32()`.
    """
    if type.kind == "handle" and values and isinstance(values[0], str):
        return type  # What it points to, and where, adds nothing.
    if len(values) == 1 and isinstance(values[0], (list, tuple)):
        values = tuple(values[0])
    if len(values) <= 1:
        return cast(values[0], type) if values and values[0] is not None else type
    lanes = [lane for value in values for lane in lifting.lanes_of(cast(value, type.element))]
    if len(lanes) != type.lanes:
        raise error(f"a {type} has {type.lanes} lane{'s' * (type.lanes > 1)}, but got {len(lanes)}")
    return Vector(lanes)


dtype.define_call(_construct)


def cast(
    value: Any, dtype: Any, round: str = "", sat: bool = True, rbits: Any = None, span: Any = None
) -> Any:
    """Converts, with a rounding mode such as `rz` if there is one. The mode `rs` is by the random `rbits`.

    `sat` makes the floats of 8 bits saturate, and also a stated rounding to `tfloat32` or by `rbits`.
    """
    type, value = as_dtype(dtype), value.vector() if isinstance(value, Region) else value
    saturates = checks.static_flag(sat, "`sat`")
    if (round == "rs") != (rbits is not None):
        raise error('`round="rs"` and `rbits` go together')
    if rbits is not None:
        value = rounding.convert_stochastically(value, type.element, rbits, saturates)
    elif round or (not saturates and type.is_float):
        value = rounding.convert(value, type.element, rounding.mode_of(round or "rn"), saturates)
    return conversions.explicit_cast(value, type)


def Cast(dtype: Any, value: Any, annotations: Any = None, span: Any = None) -> Any:
    """`annotations` may hold the keywords of `cast`."""
    return cast(value, dtype, **(annotations or {}))


def IntImm(dtype: Any, value: Any, span: Any = None) -> Any:
    return cast(value, dtype)


FloatImm = IntImm


def undef() -> int:
    """A value that the program does not depend on."""
    return 0


def reinterpret(value: Any, dtype: Any, span: Any = None) -> Any:
    """The same bits as another dtype. The arguments may come in either order."""
    if isinstance(value, str):
        value, dtype = dtype, value
    return bitcasts.reinterpret(value.vector() if isinstance(value, Region) else value, dtype)


def _operator(name: str) -> Callable[[Any, Any], Any]:
    def apply(a: Any, b: Any) -> Any:
        result = arithmetic.binary(name, a, b)
        return lifting.plain(result) if isinstance(a, int) and isinstance(b, int) else result

    apply.__name__ = apply.__qualname__ = name
    return apply


def _binary(names: str, parameters: str) -> list[Callable[..., Any]]:
    return [taking(parameters)(_operator(name)) for name in names.split()]


floordiv, floormod, truncdiv, truncmod = _binary("floordiv floormod div truncmod", "a b")
FloorDiv, FloorMod, Div, Mod = floordiv, floormod, truncdiv, truncmod
Add, Sub, Mul, Max, Min = _binary("add sub mul max min", "a b")
EQ, NE, LT, LE, GT, GE = _binary("eq ne lt le gt ge", "a b")
shift_left, shift_right, bitwise_and, bitwise_or, bitwise_xor = _binary("shl shr and or xor", "x y")
add2, sub2, mul2, max2, min2 = _binary("add sub mul max min", "x y")
ceildiv = cdiv = taking("lhs rhs")(arithmetic.ceildiv)


def align_up(x: Any, y: Any) -> Any:
    """The least multiple of `y` that is at least `x`."""
    return ceildiv(x, y) * y


def q_multiply_shift(x: Any, y: Any, q: Any, s: Any) -> Any:
    """`x * y * 2**s` for a `y` with `q` bits of fraction. A tie rounds up."""
    return q_multiply_shift_per_axis(x, y, max(s, 0), max(-s, 0), q, True, True)


def q_multiply_shift_per_axis(
    x: Any, y: Any, ls: Any, rs: Any, q: Any, is_lshift_required: Any, is_rshift_required: Any
) -> Any:
    """Likewise `x * y * 2**(ls - rs)`. As in TVM, `rs` always counts."""
    left, right = cast(Select(is_lshift_required, ls, 0), "int64"), cast(rs + q, "int64")
    product = (cast(x, "int64") << left) * cast(y, "int64")
    return cast(product + (cast(1, "int64") << right >> 1) >> right, "int32")


@taking("x")
def bitwise_not(x: Any) -> Any:
    return ~x


@taking("x")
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


@taking("x")
@lifting.lanewise
def popcount(x: Any) -> Any:
    return _count_bits("math.ctpop", x)


@taking("x")
@lifting.lanewise
def clz(x: Any) -> Any:
    """The number of zeros above the highest set bit."""
    return cast(_count_bits("math.ctlz", x), "int32")


def if_then_else(cond: Any, t: Any, f: Any, span: Any = None) -> Any:
    """Evaluates only the side that is chosen."""
    result = control.choose(cond, t, f)
    return lifting.plain(result) if isinstance(t, int) and isinstance(f, int) else result


def Select(condition: Any, true_value: Any, false_value: Any, span: Any = None) -> Any:
    """Evaluates both sides."""
    return arithmetic.select(condition, true_value, false_value)


def all(*conditions: Any, span: Any = None) -> Any:
    return functools.reduce(lambda a, b: if_then_else(a, conversions.truth(b), False), conditions, True)


def any(*conditions: Any, span: Any = None) -> Any:
    return functools.reduce(lambda a, b: if_then_else(a, True, conversions.truth(b)), conditions, False)


And, Or, Not = all, any, taking("a")(arithmetic.logical_not)


def likely(cond: Any, span: Any = None) -> Any:
    return cond


def infinity(dtype: Any, span: Any = None) -> Value:
    type = as_dtype(dtype)
    if not type.is_float:
        raise error(f"{type} has no infinity; use T.max_value or T.min_value")
    return cast(math.inf, type)


def max_value(dtype: Any, span: Any = None) -> Value:
    """The greatest finite value."""
    type = as_dtype(dtype)
    return cast(
        rounding.FORMATS[type.element].largest if type.is_float else integer_range(type.element)[1], type
    )


def min_value(dtype: Any, span: Any = None) -> Value:
    """The least finite value."""
    type = as_dtype(dtype)
    if type.element == "float8_e8m0fnu":
        return cast(2.0**-127, type)
    return cast(
        -rounding.FORMATS[type.element].largest if type.is_float else integer_range(type.element)[0], type
    )
