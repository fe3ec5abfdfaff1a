"""Checks, compares and formats shapes and strides, whose extents may be run-time expressions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tilec.dtypes import dtype
from tilec.frontend.expressions import checks, conversions, lifting
from tilec.frontend.expressions.values import INT64
from tilec.frontend.source import error

#: A Python integer, or an integer expression.
Extent = Any


def as_shape(shape: Any) -> tuple[Extent, ...]:
    extents = []
    for size in shape if isinstance(shape, (tuple, list)) else [shape]:
        extent = lifting.plain(checks.integer(size, "a size"))
        if isinstance(extent, int) and extent < 0:
            raise error(
                f"a size cannot be negative, but is {extent}; "
                "write it out, or use T.dynamic for one that varies"
            )
        extents.append(extent)
    return tuple(extents)


def same_shape(a: Sequence[Extent], b: Sequence[Extent]) -> bool:
    return len(a) == len(b) and all(conversions.truth(x == y) is True for x, y in zip(a, b, strict=True))


def format_shape(shape: Sequence[Extent]) -> str:
    return f"({', '.join(map(str, shape))})"


def in_lanes(shape: Sequence[Extent], type: dtype) -> tuple[Extent, ...]:
    if type.lanes == 1:
        return tuple(shape)
    return (*shape[:-1], shape[-1] * type.lanes) if shape else (type.lanes,)


def product(extents: Sequence[Extent]) -> Extent:
    """A product that involves run-time sizes is taken in 64 bits."""
    factors = [extent for extent in extents if not (isinstance(extent, int) and extent == 1)]
    if len(factors) > 1 and not all(isinstance(factor, int) for factor in factors):
        factors.sort(key=lambda factor: not isinstance(factor, int))
        factors = [
            factor if isinstance(factor, int) else conversions.cast(factor, INT64) for factor in factors
        ]
    return math.prod(factors)


def row_major_strides(shape: Sequence[Extent]) -> tuple[Extent, ...]:
    return tuple(product(shape[dim + 1 :]) for dim in range(len(shape)))
