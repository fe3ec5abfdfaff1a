"""Reads the bits of a scalar or a vector as another dtype of the same size, for `T.reinterpret`."""

from __future__ import annotations

import functools
import operator
from typing import Any

from tilec.frontend.expressions.conversions import cast
from tilec.frontend.expressions.lifting import lanes_of
from tilec.frontend.expressions.values import BOOL, Operation, Scalar, Vector, as_dtype
from tilec.frontend.source import error


def reinterpret(value: Any, target: Any) -> Any:
    type = as_dtype(target)
    lanes = lanes_of(value)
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
