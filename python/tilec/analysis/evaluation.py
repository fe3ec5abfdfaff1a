"""Evaluates indices at many points at once, also through the ops that an `Index` holds only as unknowns."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.analysis.indices import Indices
from tilec.ir.walk import producer
from tilec.layout.index import Index, Variable, variables_of


def _quotient(a: Any, b: Any) -> Any:
    return np.where(b == 0, 0, a // np.where(b == 0, 1, b))


def _truncated_quotient(a: Any, b: Any) -> Any:
    return _quotient(abs(a), abs(b)) * np.sign(a) * np.sign(b)


_ON_SIGNED: dict[str, Callable[..., Any]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": operator.lshift,
    "shrsi": operator.rshift,
    "minsi": np.minimum,
    "maxsi": np.maximum,
    "floordivsi": _quotient,
    "divsi": _truncated_quotient,
    "remsi": lambda a, b: a - _truncated_quotient(a, b) * b,
    "select": np.where,
    "extsi": np.asarray,
    "trunci": np.asarray,
}
#: Each with the op that does the same to numbers that are not negative.
_ON_UNSIGNED = {
    "shrui": "shrsi",
    "minui": "minsi",
    "maxui": "maxsi",
    "divui": "divsi",
    "remui": "remsi",
    "extui": "extsi",
}


def _rule(variable: Variable) -> tuple[Callable[..., Any], bool] | None:
    """What computes `variable` from the operands of its op, and whether it takes them as unsigned."""
    op = producer(variable.source) if isinstance(variable.source, ir.Value) else None
    if op is None or not all(isinstance(each.type, ir.IntegerType) for each in op.operands):
        return None
    name = op.name.removeprefix("arith.")
    if name == "cmpi":
        predicate = arith.CmpIPredicate(op.predicate.value).name
        function, is_unsigned = getattr(operator, predicate[-2:]), predicate.startswith("u")
    else:
        function, is_unsigned = _ON_SIGNED.get(_ON_UNSIGNED.get(name, name)), name in _ON_UNSIGNED
    is_too_wide = is_unsigned and op.operands[0].type.width == 64
    return None if function is None or is_too_wide else (function, is_unsigned)


def leaves_of(expressions: Iterable[Index], indices: Indices) -> list[Variable]:
    """The variables that `evaluate` needs values for."""
    found = list(variables_of(expressions))
    for variable in found:
        if _rule(variable):
            operands = map(indices.of, variable.source.owner.operands)
            found += (each for each in variables_of(operands) if each not in found)
    return [variable for variable in found if not _rule(variable)]


def evaluate(expressions: Iterable[Index], leaves: Mapping[Variable, Any], indices: Indices) -> list[Any]:
    values = dict(leaves)

    def value_of(variable: Variable) -> Any:
        if variable not in values and (rule := _rule(variable)):
            (function, is_unsigned), op = rule, variable.source.owner
            operands = (
                _wrap(indices.of(x).evaluate(value_of), x.type.width, is_unsigned) for x in op.operands
            )
            width = op.result.type.width
            values[variable] = _wrap(function(*operands), width, is_unsigned=width == 1)
        return values[variable]

    with np.errstate(over="ignore"):
        return [each.evaluate(value_of) for each in expressions]


def _wrap(value: Any, bits: int, is_unsigned: bool) -> Any:
    value = np.asarray(value, np.int64)
    return value & (1 << bits) - 1 if is_unsigned else value << 64 - bits >> 64 - bits
