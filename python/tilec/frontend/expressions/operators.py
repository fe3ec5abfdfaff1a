"""Gives Python's operators their meaning on run-time values: `a + b` becomes `binary("add", a, b)`."""

from __future__ import annotations

import numbers
from typing import Any

from tilec.frontend.expressions.arithmetic import binary, has_float_dtype, is_small_count, power, unary
from tilec.frontend.expressions.conversions import explicit_cast
from tilec.frontend.expressions.lifting import is_number
from tilec.frontend.expressions.values import Value
from tilec.frontend.source import error


def operate(name: str, *operands: Any) -> Any:
    """Applies the Python operator of that name."""
    if name == "cast":
        return explicit_cast(*operands)
    if len(operands) == 1:
        return unary(name, *operands)
    if name in ("eq", "ne") and not all(isinstance(x, Value) or is_number(x) for x in operands):
        return NotImplemented
    if name == "div" and all(_is_signed(x) for x in operands):
        raise error("`/` between integers is ambiguous; use `//`, T.truncdiv, or cast one side to a float")
    if name == "pow" and not is_small_count(operands[1]) and not any(map(has_float_dtype, operands)):
        raise error(
            "`**` between integers needs a constant exponent from 0 to 64; use `<<`, or T.pow for a float"
        )
    return power(*operands) if name == "pow" else binary(name, *operands)


def _is_signed(value: Any) -> bool:
    return value.dtype.kind == "int" if isinstance(value, Value) else isinstance(value, numbers.Integral)


Value.define_operators(operate)
