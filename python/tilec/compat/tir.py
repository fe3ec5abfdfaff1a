"""The constants and scalar operators of `tvm.tirx`, formerly `tvm.tir`, that `T` does not have."""

from __future__ import annotations

import operator
from typing import Any

import tilec.language as T

__all__ = ["Add", "FloorDiv", "FloorMod", "Max", "Min", "Mul", "Sub", "const"]

Add, Sub, Mul = operator.add, operator.sub, operator.mul
FloorDiv, FloorMod, Max, Min = T.floordiv, T.floormod, T.max, T.min


def const(value: float, dtype: Any = None) -> Any:
    """Without a dtype, a number has the type that it has as a literal in a kernel."""
    return value if dtype is None else T.cast(value, dtype)
