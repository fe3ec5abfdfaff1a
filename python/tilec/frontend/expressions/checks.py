"""Checks that an argument of a `T.` function is an integer or a flag. `what` names it in the error."""

from __future__ import annotations

import numbers
from typing import Any

from tilec.frontend.expressions.conversions import cast, truth
from tilec.frontend.expressions.lifting import is_number, plain, scalar
from tilec.frontend.expressions.messages import describe, remedy
from tilec.frontend.expressions.values import INT32, INT64, Scalar, Value
from tilec.frontend.source import error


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
