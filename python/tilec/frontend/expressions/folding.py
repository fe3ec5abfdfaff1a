"""Builds a binary operation on two scalars of one dtype, or a simpler expression that equals it.

For instance `3 + 4` becomes `7`, `x * 1` becomes `x`, and an integer's `x - x` becomes `0`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from tilec.dtypes import dtype
from tilec.frontend.expressions.values import BOOL, Constant, Operation, Scalar
from tilec.frontend.source import error

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
DIVISIONS = ("div", "floordiv", "floormod", "truncmod")


def _truncating_quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


IN_PYTHON: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "xor", *COMPARISONS)},
    "div": _truncating_quotient,
    "floormod": operator.mod,
    "truncmod": lambda a, b: a - _truncating_quotient(a, b) * b,
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "min": min,
    "max": max,
}


def folded(name: str, a: Scalar, b: Scalar) -> Scalar:
    type = BOOL if name in COMPARISONS else a.dtype
    simpler = (_fold_floats if a.dtype.is_float else _fold_integers)(name, a, b, type)
    return Operation(name, type, a, b) if simpler is None else simpler


def negated(x: Scalar) -> Scalar:
    """`-x`, for a float."""
    return Constant(-x.value, x.dtype) if isinstance(x, Constant) else Operation("neg", x.dtype, x)


def _fold_floats(name: str, a: Scalar, b: Scalar, type: dtype) -> Scalar | None:
    if not (isinstance(a, Constant) and isinstance(b, Constant)) or a.dtype.bits < 32:
        return None
    if name == "div" and b.value:
        return Constant(a.value / b.value, type)
    is_foldable = name not in DIVISIONS and not math.isnan(a.value + b.value)
    return Constant(IN_PYTHON[name](a.value, b.value), type) if is_foldable else None


def _fold_integers(name: str, a: Scalar, b: Scalar, type: dtype) -> Scalar | None:
    x, y = (v.value if isinstance(v, Constant) else None for v in (a, b))
    if name in DIVISIONS and y == 0:
        raise error("division by zero")
    if name in ("shl", "shr") and y is not None and not 0 <= y < type.bits:
        if y < 0:
            raise error(f"a shift count cannot be negative, but is {y}")
        keeps_sign = name == "shr" and type.kind == "int"
        return folded("shr", a, Constant(type.bits - 1, type)) if keeps_sign else Constant(0, type)
    if x is not None and y is not None:
        return Constant(IN_PYTHON[name](x, y), type)
    if a is b and name in ("sub", *COMPARISONS):
        return Constant(IN_PYTHON[name](0, 0), type)
    for known, other, commutes in ((y, a, False), (x, b, True)):
        if known == 0 and name in ("mul", "and"):
            return Constant(0, type)
        if (known == 0 and name in ("add", "or", "xor")) or (known == 1 and name == "mul"):
            return other
        if known is True and name in ("and", "or"):
            return other if name == "and" else Constant(True, type)
        if not commutes and (known, name) in (
            (0, "sub"),
            (0, "shl"),
            (0, "shr"),
            (1, "div"),
            (1, "floordiv"),
        ):
            return other
    # `x % 1` stays, since `x % 1 - 1` must not become the index -1.
    return None
