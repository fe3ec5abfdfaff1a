"""Lifts Python numbers to expressions, and functions of scalars to functions of vectors."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import Any

from tilec.frontend.expressions.messages import describe, remedy
from tilec.frontend.expressions.values import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    UINT64,
    Constant,
    Reference,
    Scalar,
    Vector,
    fits,
)
from tilec.frontend.source import error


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
            if fits(int(value), type):
                return Constant(int(value), type)
        raise error(f"{value} does not fit in 64 bits")
    if is_number(value):
        return Constant(value, FLOAT32)
    raise error(f"a scalar is needed here, but got {describe(value)}{remedy(value)}")


def lanes_of(value: Any) -> tuple[Scalar, ...]:
    """The lanes of a vector, or the one of a scalar."""
    value = value.load() if isinstance(value, Reference) else value
    return value.lanes if isinstance(value, Vector) else (scalar(value),)


def plain(value: Any) -> Any:
    """An integer or boolean constant as a Python one. Anything else is unchanged."""
    return value.value if isinstance(value, Constant) and not value.dtype.is_float else value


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
