"""What a condition that is known to hold says about the integers in it.

It understands `x % c == 0`, comparisons of `x` with a constant, and `x < y`, joined by `and`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.ir.scalars import constant_value
from tilec.ir.walk import bottom_up, is_produced_by, operands_from

#: For each order: whether its lesser side is on the right, and by how much that side is less at least.
_ORDERS = {"slt": (False, 1), "sle": (False, 0), "sgt": (True, 1), "sge": (True, 0)}


@dataclass
class Facts:
    """Of one integer."""

    multiple: int = 1
    low: float = -math.inf
    high: float = math.inf
    #: A run-time value that it is less than.
    limit: ir.Value | None = None


def facts_of(conditions: Iterable[ir.Value]) -> dict[ir.Value, Facts]:
    """What follows if all of them are true."""
    found: dict[ir.Value, Facts] = defaultdict(Facts)
    for op in (
        part.owner for each in conditions for part in conjuncts(each) if is_produced_by(part, "arith.cmpi")
    ):
        if op.lhs.type.width < 32:
            continue
        predicate = arith.CmpIPredicate(op.predicate.value).name
        if predicate == "eq" and constant_value(op.rhs) == 0 and (division := _as_remainder(op.lhs)):
            facts = found[_unwidened(division[0])]
            facts.multiple = math.lcm(facts.multiple, division[1])
        elif predicate in _ORDERS:
            is_swapped, gap = _ORDERS[predicate]
            lesser, greater = map(_unwidened, (op.rhs, op.lhs) if is_swapped else (op.lhs, op.rhs))
            if (bound := constant_value(greater)) is not None:
                found[lesser].high = min(found[lesser].high, bound - gap)
            elif (bound := constant_value(lesser)) is not None:
                found[greater].low = max(found[greater].low, bound + gap)
            elif gap:
                found[lesser].limit = greater
    return dict(found)


def _unwidened(value: ir.Value) -> ir.Value:
    is_widened = is_produced_by(value, "arith.extsi") and value.owner.operands[0].type.width >= 32
    return value.owner.operands[0] if is_widened else value


def _as_remainder(value: ir.Value) -> tuple[ir.Value, int] | None:
    """`x` and `c`, if `value` is zero only for an `x` that is a multiple of the constant `c`."""
    if not is_produced_by(value, "arith.subi", "arith.remsi", "arith.andi"):
        return None
    op = value.owner
    divisor = divisor_of_remainder(op) if op.name == "arith.subi" else op.rhs
    if divisor is None or (number := int(constant_value(divisor) or 0)) <= 0:
        return None
    # Of a mask, the ones at its low end count.
    return op.lhs, (number + 1) & ~number if op.name == "arith.andi" else number


def conjuncts(condition: ir.Value) -> list[ir.Value]:
    """The distinct conditions that `condition` joins with `and`."""
    values = bottom_up(condition, lambda value: operands_from(value, "arith.andi"))
    return [value for value in values if not is_produced_by(value, "arith.andi")]


def divisor_of_remainder(subtraction: ir.OpView) -> ir.Value | None:
    """`b`, if the op computes `a - a // b * b`."""
    if is_produced_by(subtraction.rhs, "arith.muli"):
        quotient, divisor = subtraction.rhs.owner.operands
        if is_produced_by(quotient, "arith.floordivsi") and [*quotient.owner.operands] == [
            subtraction.lhs,
            divisor,
        ]:
            return divisor
    return None
