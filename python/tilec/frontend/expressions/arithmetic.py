"""Arithmetic, comparisons and selection on expressions.

Each function takes expressions or Python numbers, promotes them to one dtype, and gives the folded result.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

from tilec.frontend.expressions import ranges
from tilec.frontend.expressions.conversions import (
    cast,
    convert,
    exact,
    is_narrow_integer,
    promote,
    truth,
    unwrapped,
    wrapped,
)
from tilec.frontend.expressions.folding import COMPARISONS, DIVISIONS, IN_PYTHON, folded, negated
from tilec.frontend.expressions.fusion import unfused
from tilec.frontend.expressions.lifting import is_number, lanewise, plain, scalar
from tilec.frontend.expressions.values import (
    BOOL,
    FLOAT32,
    HANDLE,
    INT32,
    INT64,
    Constant,
    Operation,
    Scalar,
    Value,
    fits,
    integer_range,
)
from tilec.frontend.source import error

_BITWISE = ("and", "or", "xor", "shl", "shr")
#: The operations whose result would show that an operand had wrapped.
_ORDERINGS = ("lt", "le", "gt", "ge", "min", "max")


def saturated(value: Scalar) -> Scalar:
    """The int32 that is nearest to the `exact` value."""
    value, (lowest, highest) = exact(value), integer_range(INT32)
    least, greatest = ranges.bounds(value)
    value = value if least >= lowest else binary("max", value, lowest)
    value = value if greatest <= highest else binary("min", value, highest)
    return convert(value, INT32)


def difference(stop: Any, start: Any) -> Any:
    """`stop - start`, as a Python integer if the run-time terms cancel."""
    constant = ranges.constant_difference(scalar(stop), scalar(start))
    return stop - start if constant is None else constant


def length(stop: Any, start: Any) -> Any:
    """The `difference` of a slice's ends. Where those saturate, the slice is outside any tensor anyway."""
    constant = ranges.constant_difference(_unsaturated(scalar(stop)), _unsaturated(scalar(start)))
    return difference(stop, start) if constant is None else constant


def _unsaturated(value: Scalar) -> Scalar:
    """What `value` is the nearest int32 to, if it came from `saturated`."""
    is_narrowed = isinstance(value, Operation) and value.name == "cast" and value.dtype == INT32
    wide = inner = value.operands[0] if isinstance(value, Operation) and is_narrowed else value
    for name, limit in zip(("min", "max"), integer_range(INT32)[::-1], strict=True):
        if isinstance(inner, Operation) and inner.name == name:
            bound = inner.operands[1]
            inner = inner.operands[0] if isinstance(bound, Constant) and bound.value == limit else inner
    return inner if is_narrowed and inner is not wide else value


def logical_not(value: Any) -> Any:
    condition = truth(value)
    return not condition if isinstance(condition, bool) else binary("xor", condition, True)


def has_float_dtype(value: Any) -> bool:
    return (value if isinstance(value, Value) else scalar(value)).dtype.is_float


def is_small_count(value: Any) -> bool:
    return isinstance(count := plain(value), int) and 0 <= count <= 64


@lanewise
def unary(name: str, operand: Any) -> Scalar:
    value = scalar(operand)
    if value.dtype.is_float:
        if name == "invert":
            raise error(f"`~` needs an integer, but got a {value.dtype}")
        if name == "neg":
            return negated(value)
        if isinstance(value, Constant):
            return Constant(abs(value.value), value.dtype)
        return Operation("math.absf", value.dtype, value)
    if is_narrow_integer(value.dtype):
        return wrapped(unary(name, cast(value, INT32)), value.dtype)
    if name == "invert":
        return binary("xor", value, Constant(-1, value.dtype))
    if name == "neg":
        return binary("sub", Constant(0, value.dtype), value)
    return binary("max", value, -value) if value.dtype.kind == "int" else value


@lanewise
def binary(name: str, left: Any, right: Any) -> Scalar:
    a, b = scalar(left), scalar(right)
    type = promote(a.dtype, b.dtype)
    if name in _BITWISE:
        if type.is_float:
            raise error(f"bitwise operators need integers, but got a {type}; T.reinterpret gives its bits")
        # A mask or a shift count does not widen what it is applied to.
        for literal, other in ((left, b), (right, a)):
            if is_number(literal) and isinstance(other, Value) and other.dtype != BOOL:
                type = (
                    other.dtype
                    if fits(literal, other.dtype) and is_number(left) != is_number(right)
                    else type
                )
    if type == BOOL and name not in ("and", "or", "xor", "min", "max", *COMPARISONS):
        type = INT32
    if type == HANDLE:
        type = INT64
    if is_narrow_integer(type):
        return wrapped(binary(name, cast(left, INT32), cast(right, INT32)), type)
    a, b = cast(left, type), cast(right, type)
    if type == INT32 and _needs_64_bits(name, a, b):
        wide = binary(name, *(cast(exact(each), INT64) for each in (a, b)))
        is_remainder = name in ("floormod", "truncmod")
        return wide if wide.dtype == BOOL else convert(wide, INT32) if is_remainder else saturated(wide)
    return folded(name, unfused(a) if name == "floormod" else a, b)


def _needs_64_bits(name: str, a: Scalar, b: Scalar) -> bool:
    """Whether a position that overflowed int32 would change the result."""
    if name not in (*_ORDERINGS, *DIVISIONS):
        return False
    divisor = b.value if name in DIVISIONS and isinstance(b, Constant) else 0
    if divisor == 1 or (name == "floormod" and divisor > 0 and divisor.bit_count() == 1):
        return False
    return any(each.is_position and ranges.may_overflow(each) for each in (a, b))


@lanewise
def power(base: Any, exponent: Any) -> Scalar:
    count = plain(exponent)
    if is_small_count(count) and (count <= 16 or not has_float_dtype(base)):
        return (
            functools.reduce(operator.mul, [scalar(base)] * count) if count else cast(1, scalar(base).dtype)
        )
    return function("math.powf", base, exponent)


@lanewise
def function(name: str, *arguments: Any) -> Scalar:
    """Applies a floating-point function. Integers become float32."""
    type = functools.reduce(promote, (scalar(argument).dtype for argument in arguments))
    type = type if type.is_float else FLOAT32
    return Operation(name, type, *(cast(argument, type) for argument in arguments))


@lanewise
def library_function(name: str, *arguments: Any) -> Scalar:
    """Likewise the `tile.libdevice` of that name."""
    type = function(name, *arguments).dtype
    wide = type if type.bits == 64 else FLOAT32
    return cast(libdevice(name, *(cast(each, wide) for each in arguments)), type)


def libdevice(name: str, *operands: Scalar) -> Scalar:
    """The op itself, whose result has the dtype of its last operand."""
    return Operation(f'tile.libdevice{{function = "{name}"}}', operands[-1].dtype, *operands)


@lanewise
def select(condition: Any, if_true: Any, if_false: Any, name: str = "select") -> Scalar:
    """With the name `choose`, only the side that is chosen is evaluated."""
    type = promote(scalar(if_true).dtype, scalar(if_false).dtype)
    is_promoted = is_narrow_integer(type) and any(
        unwrapped(scalar(side)).dtype != type for side in (if_true, if_false)
    )
    if is_promoted:
        return wrapped(select(condition, cast(if_true, INT32), cast(if_false, INT32), name), type)
    a, b, test = cast(if_true, type), cast(if_false, type), truth(condition)
    if isinstance(test, bool) or a is b:
        return b if test is False else a
    return Operation(name, type, test, a, b)


def minimum(a: Any, b: Any) -> Any:
    return _plain_if_plain("min", a, b)


def maximum(a: Any, b: Any) -> Any:
    return _plain_if_plain("max", a, b)


def _plain_if_plain(name: str, a: Any, b: Any) -> Any:
    return IN_PYTHON[name](a, b) if isinstance(a, int) and isinstance(b, int) else binary(name, a, b)


def ceildiv(a: Any, b: Any) -> Any:
    if any(isinstance(x, Value) and x.dtype.is_float for x in (a, b)):
        raise error("T.ceildiv is for integers; for floats use T.ceil(a / b)")
    if not any(isinstance(x, Value) for x in (a, b)):
        return (a + b - 1) // b
    return _divide_rounding_up(a, b)


@lanewise
def _divide_rounding_up(dividend: Any, divisor: Any) -> Scalar:
    a, b = scalar(dividend), scalar(divisor)
    if (total := a + (b - 1)).dtype.kind == "uint" and total.dtype.bits >= 32:
        return a // b + (a % b != 0)
    return saturated(exact(total) // exact(b)) if total.dtype == INT32 else total // b
