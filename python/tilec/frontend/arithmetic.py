"""Builds expressions: type promotion, conversions and constant folding."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any

from tilec.dtypes import dtype
from tilec.frontend import ranges
from tilec.frontend.source import error
from tilec.frontend.values import (
    BOOL,
    FLOAT32,
    HANDLE,
    INT32,
    INT64,
    UINT64,
    Constant,
    Operation,
    Reference,
    Scalar,
    Value,
    Vector,
    as_dtype,
    integer_range,
    nodes_of,
)

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_BITWISE = ("and", "or", "xor", "shl", "shr")
_DIVISIONS = ("div", "floordiv", "floormod", "truncmod")
#: The operations whose result would show that an operand had wrapped.
_ORDERINGS = ("lt", "le", "gt", "ge", "min", "max")


def _truncating_quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_IN_PYTHON: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "xor", *COMPARISONS)},
    "div": _truncating_quotient,
    "floormod": operator.mod,
    "truncmod": lambda a, b: a - _truncating_quotient(a, b) * b,
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "min": min,
    "max": max,
}


def is_number(value: Any) -> bool:
    """Whether `value` is a Python or NumPy number."""
    return isinstance(value, (int, float, numbers.Real))


def scalar(value: Any) -> Scalar:
    """A Python number is a bool, an int32 or a float32, unless it needs 64 bits."""
    if isinstance(value, Scalar):
        return value
    if isinstance(value, Reference):
        return scalar(value.load())
    if isinstance(value, bool):
        return Constant(value, BOOL)
    if isinstance(value, (int, numbers.Integral)):
        for type in (INT32, INT64, UINT64):
            if _fits(int(value), type):
                return Constant(int(value), type)
        raise error(f"{value} does not fit in 64 bits")
    if is_number(value):
        return Constant(value, FLOAT32)
    raise error(f"a scalar is needed here, but got {describe(value)}{remedy(value)}")


def integer(value: Any, what: str) -> Scalar:
    """`value` as an int32 or an int64, for use as `what`."""
    if not (isinstance(value, Value) or is_number(value)) or (result := scalar(value)).dtype.is_float:
        raise error(f"{what} must be an integer, but is {describe(value)}{_remedy_for_integer(value)}")
    return cast(result, INT64 if result.dtype.bits == 64 else INT32)


def static_integer(value: Any, what: str) -> int:
    value = plain(value)
    if not isinstance(value, (int, numbers.Integral)):
        raise error(f"{what} must be an integer that is known while tracing, but is {describe(value)}")
    return int(value)


def static_flag(value: Any, what: str) -> bool:
    if isinstance(value, str) or not isinstance(known := truth(value), bool):
        raise error(f"{what} must be True or False, and known while tracing, but is {describe(value)}")
    return known


def plain(value: Any) -> Any:
    """An integer or boolean constant as a Python one. Anything else is unchanged."""
    return value.value if isinstance(value, Constant) and not value.dtype.is_float else value


def describe(value: Any) -> str:
    if isinstance(value, Value) and not isinstance(value, Constant):
        return f"the run-time {value.dtype} `{value}`"
    return f"a {type(value).__name__} of the host's" if _is_host_array(value) else repr(value)


def _is_host_array(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__")


def remedy(value: Any) -> str:
    """The end of a message about a `value` that a kernel cannot use, if its type suggests one."""
    if _is_host_array(value):
        return "; pass it when the kernel is called, as a parameter with a T.Tensor annotation"
    if value is None:
        return "; tile operations return nothing, so use the buffer that they wrote"
    if isinstance(value, str):
        return "; check the order of the arguments"
    return "; index it in a T.Parallel loop" if hasattr(value, "shape") else ""


def _remedy_for_integer(value: Any) -> str:
    if isinstance(value, Value):
        return '; convert it with T.cast(x, "int32")'
    if is_number(value):
        return "; divide with `//` or T.ceildiv, since `/` gives a float"
    if isinstance(value, (tuple, list)):
        return "; give each dimension an argument and a name of its own, as in `for i, j in T.Parallel(m, n)`"
    if value is None or isinstance(value, str):
        return '; for a size that each call gives, use T.dynamic("m")'
    return remedy(value)


def lanewise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a function of scalars take vectors, and scalars beside them."""

    @functools.wraps(function)
    def apply(*arguments: Any) -> Any:
        loaded = [a.load() if isinstance(a, Reference) else a for a in arguments]
        counts = {len(a.lanes) for a in loaded if isinstance(a, Vector)}
        if not counts:
            return function(*loaded)
        if len(counts) > 1:
            raise error(f"vectors of {' and '.join(map(str, sorted(counts)))} lanes cannot be combined")
        lanes = ([a[lane] if isinstance(a, Vector) else a for a in loaded] for lane in range(counts.pop()))
        return Vector([scalar(function(*lane)) for lane in lanes])

    return apply


def promote(a: dtype, b: dtype) -> dtype:
    def rank(type: dtype) -> tuple[int, int, bool]:
        if type.is_float:
            return 2, type.bits, type != "bfloat16"
        return int(type != BOOL), type.bits, type.kind == "uint"

    return max(a, b, key=rank)


def cast(value: Any, target: Any) -> Any:
    type = as_dtype(target)
    value = value.load() if isinstance(value, Reference) else value
    if isinstance(value, Vector):
        if type.lanes not in (1, len(value.lanes)):
            raise error(f"a {value.dtype} cannot be converted to {type}")
        return Vector([cast(lane, type.element) for lane in value.lanes])
    if type.lanes > 1:
        return Vector([cast(value, type.element)] * type.lanes)
    if isinstance(value, float) and not type.is_float and not math.isfinite(value):
        raise error(f"{value} cannot be converted to {type}")
    if isinstance(value, float):
        return Constant(value, type)
    source = unwrapped(scalar(value))
    if source.dtype == type:
        return source
    if type == INT64 and source.is_position:
        source = exact(source)
    return _convert(source, type)


def explicit_cast(value: Any, target: Any) -> Any:
    """A cast that the author wrote. To int32, it makes even a position wrap."""
    result = cast(value, target)
    may_overflow = isinstance(result, Scalar) and ranges.may_overflow(result)
    return Operation("cast", INT32, result) if may_overflow else result


def _convert(source: Scalar, type: dtype) -> Scalar:
    if source.dtype == type:
        return source
    if isinstance(source, Constant) and _converts_exactly(source, type):
        return Constant(source.value, type)
    return Operation("cast", type, source)


def _converts_exactly(constant: Constant, target: dtype) -> bool:
    """Whether the constant's Python number can stand for it, with no rounding skipped or doubled."""
    value = constant.value
    if not constant.dtype.is_float:
        return not target.is_float or abs(value) <= 2**53
    is_in_every_format = (value.is_integer() and abs(value) <= 256) or math.isinf(value)
    is_exact = constant.dtype.bits >= 32 or (constant.dtype.bits == 16 and is_in_every_format)
    return is_exact and (target.is_float or math.isfinite(value))


def _is_narrow_integer(type: dtype) -> bool:
    return type.is_integer and type.bits < 32


def unwrapped(value: Scalar) -> Scalar:
    """The int32 that arithmetic on narrow integers gave. Any other value is unchanged."""
    return value.operands[0] if isinstance(value, Operation) and value.name == "wrap" else value


def wrapped(value: Any, type: dtype) -> Scalar:
    """The inverse of `unwrapped`, for a value that had that dtype."""
    result = scalar(value)
    if result.dtype in (type, BOOL):
        return result
    is_unchanged = isinstance(result, Constant) and _fits(result.value, type)
    return _convert(result, type) if is_unchanged else Operation("wrap", type, result)


def exact(value: Scalar) -> Scalar:
    """`value`, with its sums and products in 64 bits if they may overflow int32."""
    if not ranges.may_overflow(value):
        return value
    wide: dict[Scalar, Scalar] = {}
    for node in nodes_of(value, ranges.may_overflow):
        if isinstance(node, Operation) and ranges.may_overflow(node):
            wide[node] = binary(node.name, *(wide[operand] for operand in node.operands))
        else:
            wide[node] = _convert(node, INT64)
    return wide[value]


def saturated(value: Scalar) -> Scalar:
    """The int32 that is nearest to the `exact` value."""
    value, (lowest, highest) = exact(value), integer_range(INT32)
    least, greatest = ranges.bounds(value)
    value = value if least >= lowest else binary("max", value, lowest)
    value = value if greatest <= highest else binary("min", value, highest)
    return _convert(value, INT32)


def difference(stop: Any, start: Any) -> Any:
    """`stop - start`, as a Python integer if the run-time terms cancel."""
    constant = ranges.constant_difference(scalar(stop), scalar(start))
    return stop - start if constant is None else constant


def reinterpret(value: Any, target: Any) -> Any:
    type = as_dtype(target)
    value = value.load() if isinstance(value, Reference) else value
    lanes = value.lanes if isinstance(value, Vector) else (scalar(value),)
    source = lanes[0].dtype
    lanes = tuple(cast(lane, source) for lane in lanes)
    if source.bits * len(lanes) != type.bits * type.lanes:
        # A 4-bit scalar has a byte to itself.
        if {source.bits, type.bits} == {4, 8} and len(lanes) == type.lanes == 1:
            return reinterpret(cast(_bits_of(lanes[0]), f"uint{type.bits}"), type)
        raise error(f"T.reinterpret needs equal sizes, but got {source.with_lanes(len(lanes))} and {type}")
    if len(lanes) == type.lanes == 1:
        if BOOL in (source, type):
            return (
                cast(lanes[0], type)
                if source == BOOL and not type.is_float
                else cast(_bits_of(lanes[0]), type)
            )
        if source.is_float or type.is_float:
            return lanes[0] if source == type else Operation("bitcast", type, lanes[0])
        return cast(lanes[0], type)
    width = min(source.bits, type.bits)
    pieces = [
        cast(_bits_of(lane) >> shift, f"uint{width}")
        for lane in lanes
        for shift in range(0, source.bits, width)
    ]
    count = type.bits // width
    words = [
        functools.reduce(
            operator.or_, (cast(pieces[first + n], f"uint{type.bits}") << n * width for n in range(count))
        )
        for first in range(0, len(pieces), count)
    ]
    result = [reinterpret(word, type.element) for word in words]
    return Vector(result) if type.lanes > 1 else result[0]


def _bits_of(value: Scalar) -> Any:
    return reinterpret(value, f"uint{value.dtype.bits}")


def truth(value: Any) -> Any:
    """A Python bool if `value` is known while tracing, and otherwise a boolean expression."""
    return plain(cast(scalar(value), BOOL)) if isinstance(value, Value) else bool(value)


def logical_not(value: Any) -> Any:
    condition = truth(value)
    return not condition if isinstance(condition, bool) else binary("xor", condition, True)


def operate(name: str, *operands: Any) -> Any:
    """Applies the Python operator of that name."""
    if name == "cast":
        return explicit_cast(*operands)
    if len(operands) == 1:
        return unary(name, *operands)
    if name in ("eq", "ne") and not all(isinstance(x, Value) or is_number(x) for x in operands):
        return NotImplemented
    if name == "div" and all(_is_signed(x) for x in operands):
        raise error("`/` between integers is ambiguous; use `//`, T.truncdiv, or cast one side to a float")
    if name == "pow" and not _is_small_count(operands[1]) and not any(map(_is_float, operands)):
        raise error(
            "`**` between integers needs a constant exponent from 0 to 64; use `<<`, or T.pow for a float"
        )
    return power(*operands) if name == "pow" else binary(name, *operands)


def _is_float(value: Any) -> bool:
    return (value if isinstance(value, Value) else scalar(value)).dtype.is_float


def _is_small_count(value: Any) -> bool:
    return isinstance(count := plain(value), int) and 0 <= count <= 64


def _is_signed(value: Any) -> bool:
    return value.dtype.kind == "int" if isinstance(value, Value) else isinstance(value, numbers.Integral)


@lanewise
def unary(name: str, operand: Any) -> Scalar:
    value = scalar(operand)
    if value.dtype.is_float:
        if name == "invert":
            raise error(f"`~` needs an integer, but got a {value.dtype}")
        if isinstance(value, Constant):
            return Constant(-value.value if name == "neg" else abs(value.value), value.dtype)
        return Operation("neg" if name == "neg" else "math.absf", value.dtype, value)
    if _is_narrow_integer(value.dtype):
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
                    if _fits(literal, other.dtype) and is_number(left) != is_number(right)
                    else type
                )
    if type == BOOL and name not in ("and", "or", "xor", "min", "max", *COMPARISONS):
        type = INT32
    if type == HANDLE:
        type = INT64
    if _is_narrow_integer(type):
        return wrapped(binary(name, cast(left, INT32), cast(right, INT32)), type)
    a, b = cast(left, type), cast(right, type)
    if type == INT32 and _needs_64_bits(name, a, b):
        wide = binary(name, *(cast(exact(each), INT64) for each in (a, b)))
        is_remainder = name in ("floormod", "truncmod")
        return wide if wide.dtype == BOOL else _convert(wide, INT32) if is_remainder else saturated(wide)
    result = BOOL if name in COMPARISONS else type
    folded = (_fold_floats if type.is_float else _fold)(name, a, b, result)
    return Operation(name, result, a, b) if folded is None else folded


def _needs_64_bits(name: str, a: Scalar, b: Scalar) -> bool:
    """Whether a position that overflowed int32 would change the result."""
    if name not in (*_ORDERINGS, *_DIVISIONS):
        return False
    divisor = b.value if name in _DIVISIONS and isinstance(b, Constant) else 0
    if divisor == 1 or (name == "floormod" and divisor > 0 and divisor.bit_count() == 1):
        return False
    return any(each.is_position and ranges.may_overflow(each) for each in (a, b))


def _fold_floats(name: str, a: Scalar, b: Scalar, type: dtype) -> Scalar | None:
    if not (isinstance(a, Constant) and isinstance(b, Constant)) or a.dtype.bits < 32:
        return None
    if name == "div" and b.value:
        return Constant(a.value / b.value, type)
    is_foldable = name not in _DIVISIONS and not math.isnan(a.value + b.value)
    return Constant(_IN_PYTHON[name](a.value, b.value), type) if is_foldable else None


def _fold(name: str, a: Scalar, b: Scalar, type: dtype) -> Scalar | None:
    x, y = (v.value if isinstance(v, Constant) else None for v in (a, b))
    if name in _DIVISIONS and y == 0:
        raise error("division by zero")
    if name in ("shl", "shr") and y is not None and not 0 <= y < type.bits:
        if y < 0:
            raise error(f"a shift count cannot be negative, but is {y}")
        return binary("shr", a, type.bits - 1) if name == "shr" and type.kind == "int" else Constant(0, type)
    if x is not None and y is not None:
        return Constant(_IN_PYTHON[name](x, y), type)
    if a is b and name in ("sub", *COMPARISONS):
        return Constant(_IN_PYTHON[name](0, 0), type)
    for known, other, commutes in ((y, a, False), (x, b, True)):
        if known == 0 and name in ("mul", "and"):
            return Constant(0, type)
        if (known == 0 and name in ("add", "or", "xor")) or (known == 1 and name == "mul"):
            return other
        if known is True and name in ("and", "or"):
            return other if name == "and" else Constant(True, type)
        if not commutes and (known, name) in (
            (0, "sub"),
            (0, "shl"),
            (0, "shr"),
            (1, "div"),
            (1, "floordiv"),
        ):
            return other
    # `x % 1` stays, since `x % 1 - 1` must not become the index -1.
    return None


def _fits(value: int, type: dtype) -> bool:
    lowest, highest = integer_range(type)
    return lowest <= value <= highest


@lanewise
def power(base: Any, exponent: Any) -> Scalar:
    count = plain(exponent)
    if _is_small_count(count) and (count <= 16 or not _is_float(base)):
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
def select(condition: Any, if_true: Any, if_false: Any, name: str = "select") -> Scalar:
    """With the name `choose`, only the side that is chosen is evaluated."""
    type = promote(scalar(if_true).dtype, scalar(if_false).dtype)
    is_promoted = _is_narrow_integer(type) and any(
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
    return _IN_PYTHON[name](a, b) if isinstance(a, int) and isinstance(b, int) else binary(name, a, b)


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
