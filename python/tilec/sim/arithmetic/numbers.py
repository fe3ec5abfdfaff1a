"""Conversions and combinations of numbers, rounded as the hardware rounds them."""

from __future__ import annotations

from collections.abc import Callable

import ml_dtypes
import numpy as np

from tilec.sim.arithmetic import exact
from tilec.sim.arithmetic.values import BFLOAT16, Type, Value

E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
E2M1 = np.dtype(ml_dtypes.float4_e2m1fn)

#: No time is modelled. The clock only moves on by this much whenever it is read.
CYCLES_PER_READING = 1000

_Binary = Callable[[Value, Value], Value]


def convert(value: Value, source: Type, target: Type) -> Value:
    """A cast, with one rounding. Each type's `is_unsigned` says how its bits are read."""
    if source.dtype == target.dtype and source.bits == target.bits:
        return value
    if source.is_float:
        value = value.astype(np.float32) if source.bits < 32 else value
    elif source.is_unsigned:
        value = source.unsigned(value)
    if target.is_float:
        return round_to(value, target.dtype)
    if target.bits == 1:
        return value != 0
    return to_integer(value, target) if source.is_float else target.from_bits(value)


def round_to(value: Value, dtype: np.dtype) -> Value:
    """Rounds a float or an integer to nearest even."""
    if dtype.itemsize == 1:
        return narrow(_to_f32_sticky(value), dtype)
    # ml_dtypes converts through f32, which alone would round twice.
    return (_to_f32_sticky(value) if dtype == BFLOAT16 else value).astype(dtype)


def _to_f32_sticky(value: Value) -> Value:
    """Of the two f32 around an inexact value, the odd one, which no narrower format takes for a tie."""
    nearest = value.astype(np.float32)
    if value.dtype.itemsize <= 2 or value.dtype == np.float32:
        return nearest
    return _make_odd(nearest, value.astype(np.longdouble) - nearest)


def _make_odd(nearest: Value, error: Value) -> Value:
    is_even = nearest.view(f"u{nearest.dtype.itemsize}") & 1 == 0
    other = np.nextafter(nearest, np.where(error > 0, np.inf, -np.inf).astype(nearest.dtype))
    return np.where(is_even & (abs(error) > 0), other, nearest)[()]


def narrow(value: Value, dtype: np.dtype) -> Value:
    """Rounds an f32 to a float of 8 bits or fewer, saturating."""
    largest = np.float32(ml_dtypes.finfo(dtype).max)
    if dtype == E8M0:
        magnitude = np.minimum(abs(value), largest).view(np.uint32)
        exponent = np.where(magnitude <= 1 << 22, 0, (magnitude + 0x7FFFFF) >> 23)
        return np.where(np.isnan(value), 0xFF, exponent).astype(np.uint8).view(dtype)[()]
    nan = largest if dtype == E2M1 else np.float32(np.nan)
    rounded = np.where(np.isnan(value), nan, np.clip(value, -largest, largest)).astype(dtype)
    if dtype == ml_dtypes.float8_e5m2:
        rounded.view(np.uint8)[np.isnan(value)] = 0x7F
    return rounded[()]


def to_integer(value: Value, target: Type) -> Value:
    """Rounds a float toward zero, saturating. NaN becomes zero."""
    lowest = 0 if target.is_unsigned else -(1 << (target.bits - 1))
    highest = lowest + (1 << target.bits) - 1
    wide = np.uint64 if target.is_unsigned else np.int64
    exact = np.maximum(np.nan_to_num(value.astype(np.float64)), lowest)
    return target.from_bits(np.where(exact >= float(highest), wide(highest), exact.astype(wide))[()])


def _halves(x: Value) -> tuple[Value, Value]:
    """The upper and the lower bits of an f64, as `long double`s, in which their products are exact."""
    high = (x.view(np.int64) & -(1 << 27)).view(np.float64).astype(np.longdouble)
    return high, x - high


def fused_multiply_add(a: Value, b: Value, c: Value) -> Value:
    """`a * b + c`, rounded once."""
    if a.dtype == np.float64:
        return _fused_in_f64(a, b, c)
    product, addend = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    total = product + addend
    rounded = round_to(total, a.dtype)
    # A second rounding matters only from a tie, which has zeros for its last 28 bits.
    if not ((total.view(np.int64) & (1 << 28) - 1 == 0) & (rounded != total)).any():
        return rounded
    part = total - product
    error = (product - (total - part)) + (addend - part)
    return round_to(_make_odd(total, error), a.dtype)


def _fused_in_f64(a: Value, b: Value, c: Value) -> Value:
    """In `long double`, and again with fractions where that is too close to a tie."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a.astype(np.longdouble) * b
    lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    close = np.where(abs(lost) > 0, product + c + lost, product + c)
    result, slack = np.array(close, np.float64), close * 2.0**-61
    is_doubtful = np.isfinite(close) & (
        (close - slack).astype(np.float64) != (close + slack).astype(np.float64)
    )
    if is_doubtful.any():
        operands = (np.broadcast_to(each, result.shape)[is_doubtful] for each in (a, b, c))
        result[is_doubtful] = exact.compute("fma", "nearest", *operands)
    return result[()]


def maximum(a: Value, b: Value) -> Value:
    """Prefers NaN, and +0 to -0."""
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))[()]


def minimum(a: Value, b: Value) -> Value:
    """Prefers NaN, and -0 to +0."""
    return np.where(a == b, np.where(np.signbit(a), a, b), np.minimum(a, b))[()]


def _preferring_numbers(quick: _Binary, careful: _Binary) -> _Binary:
    """NumPy's `quick` may choose either zero, and a signalling NaN over a number."""

    def choose(a: Value, b: Value) -> Value:
        result = quick(a, b)
        if (abs(result) > 0).all():
            return result
        return np.where(np.isnan(a), b, np.where(np.isnan(b), a, careful(a, b)))[()]

    return choose


maximum_number, minimum_number = _preferring_numbers(np.fmax, maximum), _preferring_numbers(np.fmin, minimum)

_COMBINERS: dict[str, _Binary] = {
    "add": np.add,
    "sub": np.subtract,
    "max": np.maximum,
    "min": np.minimum,
    "max_nan": maximum,
    "min_nan": minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "exchange": lambda old, new: new,
    "increment": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "decrement": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}
_FLOAT_COMBINERS = _COMBINERS | {"max": maximum_number, "min": minimum_number}


def combiner(name: str, type: Type) -> _Binary:
    """The function that an atomic or a reduction applies to two values of `type`."""
    function = (_FLOAT_COMBINERS if type.is_float else _COMBINERS)[name]
    if type.is_float and type.bits <= 8 and name != "exchange":
        return lambda a, b: narrow(function(a.astype(np.float32), b.astype(np.float32)), type.dtype)
    if type.is_float:
        return function
    if type.is_unsigned:
        return lambda a, b: type.from_bits(function(type.unsigned(a), type.unsigned(b)))
    return lambda a, b: type.from_bits(function(a, b))


def swap(old: Value, new: Value, expected: Value) -> Value:
    """What a compare-and-swap leaves."""
    return np.where(old == expected, new, old)


def turns(keys: np.ndarray) -> list[np.ndarray]:
    """Splits positions into turns in which no key is repeated. Equal keys keep their order."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    rank = np.arange(len(keys)) - np.searchsorted(ordered, ordered)
    return np.split(order[np.argsort(rank, kind="stable")], np.cumsum(np.bincount(rank))[:-1])
