"""Converts a call's numbers to the types of their parameters."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable
from typing import Any

from tilec.dtypes import dtype
from tilec.ir.host.arithmetic import reinterpret, rounded, wrapper
from tilec.runtime.arguments.tape import Traced


def converter(element: dtype) -> Callable[[Any], Any]:
    """It raises `OverflowError` for an integer that does not fit."""
    return _float_converter(element) if element.is_float else _integer_converter(element)


def _integer_converter(element: dtype) -> Callable[[Any], int]:
    bits = 1 if element == "bool" else element.bits
    low = -(1 << (bits - 1)) if element.kind == "int" else 0
    high, wrap = low + (1 << bits), wrapper(bits)

    def convert(value: Any) -> int:
        number: Any = value
        if not isinstance(value, Traced):
            # NumPy's bool is no integer to `operator.index`.
            number = int(value) if type(value).__name__ == "bool" else operator.index(value)
        if not low <= number < high:
            raise OverflowError
        return wrap(number)

    return convert


def _float_converter(element: dtype) -> Callable[[Any], float]:
    if element == "float32":
        return lambda value: ctypes.c_float(value).value
    if element.bits > 8:
        return lambda value: rounded(ctypes.c_double(value).value, element)

    import ml_dtypes  # Slow to load, and few programs get here.

    largest = float(ml_dtypes.finfo(element.as_numpy()).max)

    def to_bits(value: Any) -> int:
        """Saturates, as a conversion in a kernel does."""
        return int(reinterpret(min(max(ctypes.c_double(value).value, -largest), largest), element, "int8"))

    return to_bits
