"""The operators that reductions and atomics combine values with, such as `add`, and their identities."""

from __future__ import annotations

import math
from typing import Any

from tilec.dtypes import dtype
from tilec.frontend.expressions import arithmetic
from tilec.frontend.expressions.fusion import unfused
from tilec.frontend.expressions.values import BOOL, Constant, Scalar, integer_range
from tilec.frontend.source import error

#: The combiner for each name in the language.
NAMES = {"sum": "add", "max": "max", "min": "min", "bitand": "and", "bitor": "or", "bitxor": "xor"}


def check(combiner: str, type: dtype, name: str) -> None:
    if combiner in ("and", "or", "xor") and type.is_float:
        raise error(f"a bitwise {combiner} needs integers, but `{name}` is {type}")


def identity(combiner: str, type: dtype) -> Scalar:
    least, greatest = (-math.inf, math.inf) if type.is_float else integer_range(type)
    return Constant({"max": least, "min": greatest, "and": -1}.get(combiner.removesuffix("_nan"), 0), type)


def before_first(combiner: str, type: dtype) -> Scalar:
    """What a reduction starts from. It is NaN for a float maximum or minimum, so that only NaNs give NaN."""
    return (
        Constant(math.nan, type) if type.is_float and combiner in ("max", "min") else identity(combiner, type)
    )


def combine(combiner: str, a: Any, b: Any) -> Any:
    if combiner.endswith("_nan"):
        return arithmetic.select((a != a) | (b != b), a + b, combine(combiner.removesuffix("_nan"), a, b))
    a, b = unfused(a), unfused(b)
    return arithmetic.binary("or" if combiner == "add" and a.dtype == BOOL else combiner, a, b)
