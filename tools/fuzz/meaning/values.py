"""Scalars: their dtypes, conversions and arithmetic."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

Span = tuple[float, float]
ANY: Span = (-math.inf, math.inf)
NATURAL: Span = (0, math.inf)


@dataclass(frozen=True, eq=False)
class Value:
    """One number for each thread or iteration that is running, or one for them all.

    `data` has 64 bits. A sum or product of `int32` keeps its mathematical value there, as a position does,
    and wraps when it is converted. The generator converts any other that may have overflowed.
    """

    data: np.ndarray
    dtype: str
    #: What it could be, whatever the extents of the loops and the grid.
    span: Span = ANY


Scalar = Value | int | float


def value_of(x: Scalar) -> Value:
    if isinstance(x, Value):
        return x
    if isinstance(x, float):
        return Value(np.array(np.float32(x), np.float64), "float32")
    dtype = "bool" if isinstance(x, bool) else "int32" if -(2**31) <= x < 2**31 else "int64"
    return Value(np.array(x, np.int64), dtype, (x, x))


def is_float(dtype: str) -> bool:
    return "float" in dtype


@functools.cache
def storage(dtype: str) -> np.dtype:
    return np.dtype(getattr(ml_dtypes, dtype, dtype))


@functools.cache
def bits(dtype: str) -> int:
    return 1 if dtype == "bool" else (ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits


def wide(dtype: str) -> type[np.generic]:
    return np.float64 if is_float(dtype) else np.uint64 if dtype == "uint64" else np.int64


def loaded(elements: np.ndarray) -> Value:
    return Value(elements.astype(wide(elements.dtype.name)), elements.dtype.name)


def stored(x: Scalar, dtype: str) -> np.ndarray:
    return cast(x, dtype).data.astype(storage(dtype))


def truth(x: Scalar) -> np.ndarray:
    return np.asarray(cast(x, value_of(x).dtype).data != 0)


# Conversions


def cast(x: Scalar, dtype: str) -> Value:
    value = value_of(x)
    data = value.data if is_float(value.dtype) else _wrapped(value.data, value.dtype)
    if dtype == "bool":
        data = (data != 0).astype(np.int64)
    elif is_float(dtype):
        data = data if dtype == value.dtype else _rounded(data, dtype)
    else:
        data = _truncated(data, dtype) if is_float(value.dtype) else _wrapped(data, dtype)
    return Value(data, dtype, value.span if dtype in ("int32", "int64") else ANY)


def reinterpret(x: Scalar, dtype: str) -> Value:
    """Between integers, this keeps the low bits."""
    source = value_of(x).dtype
    if not is_float(source):
        source = f"uint{bits(dtype)}"
    return loaded(stored(x, source).view(storage(dtype)))


def _wrapped(data: np.ndarray, dtype: str) -> np.ndarray:
    if dtype == "bool":
        return data
    half = 0 if dtype.startswith("u") else 1 << (bits(dtype) - 1)
    data = data.astype(wide(dtype))
    return data if bits(dtype) == 64 else ((data + half) & ((1 << bits(dtype)) - 1)) - half


def _truncated(data: np.ndarray, dtype: str) -> np.ndarray:
    low, high, kind = int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max), wide(dtype)
    whole = np.where((data > low) & (data < high), data, 0).astype(kind)
    return np.where(data >= high, np.array(high, kind), np.where(data <= low, np.array(low, kind), whole))


def _rounded(data: np.ndarray, dtype: str) -> np.ndarray:
    if dtype in ("float32", "float64"):
        return data.astype(dtype).astype(np.float64)
    # A cast by NumPy may round twice. A long double holds every 64-bit integer.
    info, exact = ml_dtypes.finfo(dtype), data if data.dtype.kind == "f" else data.astype(np.longdouble)
    last_place = np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant
    nearest = np.ldexp(np.rint(np.ldexp(exact, -last_place)), last_place).astype(np.float64)
    beyond = float(info.max) if info.bits <= 8 else np.inf
    if info.bits == 4:  # It has no NaN.
        nearest = np.fmin(nearest, beyond)
    return np.where(abs(nearest) > float(info.max), np.copysign(beyond, nearest), nearest)


# Arithmetic


def _promoted(dtype: str) -> str:
    return "int32" if not is_float(dtype) and bits(dtype) < 32 else dtype


def unify(a: Scalar, b: Scalar) -> tuple[Value, Value]:
    x, y = value_of(a), value_of(b)
    dtype = max(
        _promoted(x.dtype),
        _promoted(y.dtype),
        key=lambda each: (is_float(each), bits(each), each == "float16" or each.startswith("u")),
    )
    return x if x.dtype == dtype else cast(x, dtype), y if y.dtype == dtype else cast(y, dtype)


def _result(data: Any, dtype: str) -> Value:
    return Value(_rounded(data, dtype) if is_float(dtype) else _wrapped(data, dtype), dtype)


def _mathematical(function: Callable[[Any, Any], Any]) -> Callable[[Scalar, Scalar], Value]:
    def apply(a: Scalar, b: Scalar) -> Value:
        x, y = unify(a, b)
        if x.dtype not in ("int32", "int64"):
            return _result(function(x.data, y.data), x.dtype)
        # Only 0 * inf, which is 0 here, and inf - inf, which lies between the other corners, are NaN.
        corners = [0 if math.isnan(end := function(p, q)) else end for p in x.span for q in y.span]
        return Value(function(x.data, y.data), x.dtype, (min(corners), max(corners)))

    return apply


def _binary(function: Callable[..., Any]) -> Callable[[Scalar, Scalar], Value]:
    def apply(a: Scalar, b: Scalar) -> Value:
        x, y = unify(a, b)
        return _result(function(x.data, y.data), x.dtype)

    return apply


def _comparison(function: Callable[[Any, Any], Any]) -> Callable[[Scalar, Scalar], Value]:
    return lambda a, b: Value(function(*(each.data for each in unify(a, b))).astype(np.int64), "bool")


def _unary(function: Callable[[np.ndarray], Any]) -> Callable[[Scalar], Value]:
    def apply(a: Scalar) -> Value:
        x = cast(a, _promoted(value_of(a).dtype))
        return _result(function(x.data), x.dtype)

    return apply


def _test(function: Callable[[np.ndarray], Any]) -> Callable[[Scalar], Value]:
    return lambda a: Value(function(value_of(a).data).astype(np.int64), "bool")


def _truncdiv(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - np.fmod(a, b)) // b


def _ceildiv(a: Scalar, b: Scalar) -> Value:
    x, y = unify(a, b)
    return Value(-(-x.data // y.data), x.dtype)


def _count_bits(count: Callable[[int, int], int]) -> Callable[[Scalar], Value]:
    def apply(a: Scalar) -> Value:
        width = bits(dtype := value_of(a).dtype)
        pattern = cast(a, f"uint{width}").data
        return _result(np.vectorize(lambda x: count(int(x), width), otypes=[np.int64])(pattern), dtype)

    return apply


def fma(a: np.ndarray, b: np.ndarray, c: np.ndarray, dtype: str) -> Value:
    """`a * b + c`, rounded once."""

    def one(a: float, b: float, c: float) -> float:
        rough = np.longdouble(a) * b + c
        if not np.isfinite(rough) or not (exact := Fraction(a) * Fraction(b) + Fraction(c)):
            return float(rough)
        info, size = ml_dtypes.finfo(dtype), abs(exact)
        exponent = size.numerator.bit_length() - size.denominator.bit_length()
        unit = Fraction(2) ** (max(exponent - (size < Fraction(2) ** exponent), info.minexp) - info.nmant)
        size = round(size / unit) * unit
        return (float(size) if size <= float(info.max) else math.inf) * (1 if exact > 0 else -1)

    # Small integers, which most programs keep to, need no fractions.
    if all(((abs(each) < 1 << 26) & (each == np.rint(each))).all() for each in (a, b, c)):
        return _result(a * b + c, dtype)
    return Value(np.vectorize(one, [np.float64])(a, b, c), dtype)


def select(condition: Scalar, a: Scalar, b: Scalar) -> Value:
    x, y = unify(a, b)
    return Value(np.where(truth(condition), x.data, y.data), x.dtype)


subtract = _mathematical(operator.sub)

#: NumPy agrees with the language on a division by zero, and on a shift by 64 bits or more.
OPERATORS: dict[Callable[..., Any], Callable[..., Value]] = {
    **{each: _mathematical(each) for each in (operator.add, operator.sub, operator.mul)},
    **{each: _binary(each) for each in (operator.truediv, operator.floordiv, operator.mod)},
    **{each: _binary(each) for each in (operator.and_, operator.or_, operator.xor)},
    **{each: _binary(each) for each in (operator.lshift, operator.rshift)},
    **{each: _comparison(each) for each in (operator.lt, operator.le, operator.gt, operator.ge)},
    **{each: _comparison(each) for each in (operator.eq, operator.ne)},
    operator.neg: lambda a: _unary(np.negative)(a) if is_float(a.dtype) else subtract(0, a),
    operator.invert: _unary(np.invert),
}

#: By their names in `T`.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "cast": cast,
    "reinterpret": reinterpret,
    "Select": select,
    "min": _binary(np.fmin),
    "max": _binary(np.fmax),
    "abs": _unary(np.abs),
    "ceildiv": _ceildiv,
    "truncdiv": _binary(_truncdiv),
    "truncmod": _binary(np.fmod),
    "fmod": _binary(np.fmod),
    "ieee_mul": _binary(np.multiply),
    "sqrt": _unary(np.sqrt),
    "floor": _unary(np.floor),
    "ceil": _unary(np.ceil),
    "round": _unary(np.rint),
    "trunc": _unary(np.trunc),
    "isnan": _test(np.isnan),
    "isinf": _test(np.isinf),
    "popcount": _count_bits(lambda x, width: x.bit_count()),
    "clz": _count_bits(lambda x, width: width - x.bit_length()),
}
