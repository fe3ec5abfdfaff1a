"""Converts expressions between dtypes, and picks the dtype that two operands are promoted to.

Two rules go beyond a plain cast. Arithmetic on integers of fewer than 32 bits is done in int32, as in C
(`wrapped` and `unwrapped`). And an int32 position that may overflow is computed again in 64 bits (`exact`):

    int64(row * stride)  ->  int64(row) * int64(stride)
"""

from __future__ import annotations

import math
from typing import Any

from tilec.dtypes import dtype
from tilec.frontend.expressions import ranges
from tilec.frontend.expressions.folding import folded
from tilec.frontend.expressions.lifting import plain, scalar
from tilec.frontend.expressions.values import (
    BOOL,
    INT32,
    INT64,
    Constant,
    Operation,
    Reference,
    Scalar,
    Value,
    Vector,
    as_dtype,
    fits,
    nodes_of,
)
from tilec.frontend.source import error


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
    return convert(source, type)


def explicit_cast(value: Any, target: Any) -> Any:
    """A cast that the author wrote. To int32, it makes even a position wrap."""
    result = cast(value, target)
    may_overflow = isinstance(result, Scalar) and ranges.may_overflow(result)
    return Operation("cast", INT32, result) if may_overflow else result


def truth(value: Any) -> Any:
    """A Python bool if `value` is known while tracing, and otherwise a boolean expression."""
    return plain(cast(scalar(value), BOOL)) if isinstance(value, Value) else bool(value)


def convert(source: Scalar, type: dtype) -> Scalar:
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


def is_narrow_integer(type: dtype) -> bool:
    return type.is_integer and type.bits < 32


def unwrapped(value: Scalar) -> Scalar:
    """The int32 that arithmetic on narrow integers gave. Any other value is unchanged."""
    return value.operands[0] if isinstance(value, Operation) and value.name == "wrap" else value


def wrapped(value: Any, type: dtype) -> Scalar:
    """The inverse of `unwrapped`, for a value that had that dtype."""
    result = scalar(value)
    if result.dtype in (type, BOOL):
        return result
    is_unchanged = isinstance(result, Constant) and fits(result.value, type)
    return convert(result, type) if is_unchanged else Operation("wrap", type, result)


def exact(value: Scalar) -> Scalar:
    """`value`, with its sums and products in 64 bits if they may overflow int32."""
    if not ranges.may_overflow(value):
        return value
    wide: dict[Scalar, Scalar] = {}
    for node in nodes_of(value, ranges.may_overflow):
        if isinstance(node, Operation) and ranges.may_overflow(node):
            wide[node] = folded(node.name, *(wide[operand] for operand in node.operands))
        else:
            wide[node] = convert(node, INT64)
    return wide[value]
