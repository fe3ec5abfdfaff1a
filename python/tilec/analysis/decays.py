"""Proves that a factor is never infinite, as the decay of an online softmax is not.

    largest = max(previous, ...)
    decay = exp2(previous * scale - largest * scale)

The fma there keeps the first product's rounding error, which could overflow `exp2` only from 2³¹ on. The
terms of the sum have the same error, and are then lost in any order.

Such values pass through fragments, so the proof follows each load back to the store that it sees.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.analysis.accesses import accesses
from tilec.analysis.views import is_whole_fragment, whole
from tilec.ir.buffers import FRAGMENT, enum_case, scope_of, shape_of
from tilec.ir.scalars import constant_value
from tilec.ir.walk import body, bottom_up, is_produced_by, sides


class _Term(NamedTuple):
    """A scalar, or what a fragment holds after the iteration's access of that number."""

    value: ir.Value
    access: int = -1


class Decays:
    """For the values of one iteration of `loop`. A NaN passes every test, since it stays NaN in any order."""

    def __init__(self, loop: ir.OpView) -> None:
        self._loop, self._accesses = loop, accesses(loop)

    def is_finite(self, factor: ir.Value) -> bool:
        value = self._term(factor).value
        if is_produced_by(value, "arith.select"):
            return all(map(self.is_finite, sides(value.owner)))
        if is_produced_by(value, "math.exp", "math.exp2"):
            return self._is_never_positive(value.owner.operands[0])
        is_count = is_produced_by(value, "arith.sitofp", "arith.uitofp") and value.type.width >= 32
        return is_count or math.isfinite(_number(value))

    def _is_never_positive(self, value: ir.Value) -> bool:
        difference = self._unscaled(value)[0].value
        if is_produced_by(difference, "arith.subf"):
            (small, a), (large, b) = map(self._unscaled, difference.owner.operands)
        elif is_produced_by(difference, "math.fma") and is_produced_by(difference.owner.c, "arith.negf"):
            if (product := self._unscaled_product(difference.owner.a, difference.owner.b)) is None:
                return False
            (small, a), (large, b) = product, self._unscaled(difference.owner.c.owner.operand)
        else:
            return False
        return a == b and small in bottom_up(large, self._floors)

    def _unscaled(self, value: ir.Value) -> tuple[_Term, tuple[float, ...]]:
        """`value` as a term, and the positive constants that multiply it."""
        term = self._term(value)
        is_product = is_produced_by(term.value, "arith.mulf")
        return (is_product and self._unscaled_product(*term.value.owner.operands)) or (term, ())

    def _unscaled_product(self, a: ir.Value, b: ir.Value) -> tuple[_Term, tuple[float, ...]] | None:
        for value, factor in ((a, _number(b)), (b, _number(a))):
            if 0 < factor < math.inf:
                inner, factors = self._unscaled(value)
                return inner, (*factors, factor)
        return None

    def _floors(self, term: _Term) -> list[_Term]:
        """Terms that `term` is never less than."""
        if term.access >= 0:
            op = self._accesses[term.access].op
            is_whole = op.name == "tile.reduce" and op.parent == self._loop and op.target == term.value
            is_running_max = is_whole and op.accumulate and enum_case(op.combiner).startswith("max")
            return [self._before(op, term.value)] if is_running_max else []
        if is_produced_by(term.value, "arith.maxnumf", "arith.maximumf"):
            return [*map(self._term, term.value.owner.operands)]
        if is_produced_by(term.value, "arith.select") and self._replaces_minus_infinity(term.value.owner):
            return [self._term(term.value.owner.false_value)]
        return []

    def _replaces_minus_infinity(self, select: ir.OpView) -> bool:
        """Whether it is `other if x == -inf else x`."""
        if not is_produced_by(select.condition, "arith.cmpf"):
            return False
        test = select.condition.owner
        is_equality = test.predicate.value == arith.CmpFPredicate.OEQ and _number(test.rhs) == -math.inf
        return is_equality and self._term(test.lhs) == self._term(select.false_value)

    def _term(self, value: ir.Value) -> _Term:
        is_element = is_produced_by(value, "tile.load") and self._is_elementwise(value.owner)
        return self._before(value.owner, whole(value.owner.buffer)) if is_element else _Term(value)

    def _before(self, op: ir.OpView, fragment: ir.Value) -> _Term:
        earlier = self._accesses[: [access.op for access in self._accesses].index(op)]
        last = max((n for n, each in enumerate(earlier) if each.writes and each.base == fragment), default=-1)
        if last >= 0 and (writer := earlier[last].op).name == "tile.store" and self._is_elementwise(writer):
            return self._term(writer.value)
        return _Term(fragment, last)

    def _is_elementwise(self, op: ir.OpView) -> bool:
        """Whether a load or store covers a whole fragment, element `i` in iteration `i`, in every step."""
        parallel, buffer = op.parent, whole(op.buffer)
        if is_whole_fragment(buffer) and math.prod(shape_of(buffer)) == 1:
            is_parallel = parallel.name == "tile.parallel" and {*map(constant_value, parallel.operands)} == {
                1
            }
            return bool((parallel.parent if is_parallel else parallel) == self._loop)
        return bool(
            parallel.name == "tile.parallel"
            and parallel.parent == self._loop
            and scope_of(op.buffer) == FRAGMENT
            and is_produced_by(op.buffer, "tile.alloc")
            and [*op.indices] == [*body(parallel).arguments]
            and (*map(constant_value, parallel.operands),) == shape_of(op.buffer)
        )


def _number(value: ir.Value) -> float:
    """NaN unless it is a constant."""
    return math.nan if (number := constant_value(value)) is None else number
