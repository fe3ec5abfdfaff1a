"""Gives the value of an element that a pipeline's last steps skip, without the buffer's old contents.

    if k * 64 + i < n:  s[i] = G[k * 64 + i]

Such an element keeps what an earlier step loaded, but a stage of a ring would hold something else. Once this
condition fails it stays false, so the last step that loaded the element follows from it. Loading that again
gives the same value, from the cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.analysis.accesses import own_accesses
from tilec.analysis.dataflow import branches_around, inputs_of
from tilec.analysis.declined import Declined
from tilec.analysis.facts import conjuncts
from tilec.analysis.indices import Indices
from tilec.analysis.loads import check_steps
from tilec.analysis.lookahead import Scope, prerequisites
from tilec.analysis.views import accessors, statements_using
from tilec.ir import build
from tilec.ir.buffers import GLOBAL
from tilec.ir.scalars import constant, convert
from tilec.ir.walk import (
    LOOPS,
    body,
    enclosing,
    is_defined_in,
    is_inside,
    is_produced_by,
    operands_from,
    preceding,
    statements,
)
from tilec.passes.schedule.stored_elements import StoredElements, fill_value

_KEPT = "some of its elements may keep their old values"


class _Limit(NamedTuple):
    """The condition that `lesser + gap <= greater`, which each step brings `step` nearer to failing."""

    lesser: ir.Value
    greater: ir.Value
    gap: int
    step: int


class LastLoads:
    """For `parts` that together cover a buffer, and are all that a pipeline does to write it.

    Raises:
        Declined: if an element's last load is not known, or if the buffer has other uses for old values.
    """

    def __init__(self, parts: Sequence[StoredElements], buffer: ir.Value, indices: Indices) -> None:
        self._loop, self._indices, self._buffer = (
            parts[0].statement.parent.opview,
            indices,
            buffer,
        )
        if (
            self._loop.name != "tile.pipeline"
            or statements_using(body(self._loop), buffer)[0] != parts[0].statement
        ):
            raise Declined(_KEPT)
        self._counter = body(self._loop).arguments[0]
        #: What sets the whole buffer before the loop. It is not needed once the loop sets every element.
        self.fill = next(
            (op for op in preceding(self._loop) if fill_value(op, buffer, indices) is not None), None
        )
        outer, scope = enclosing(self._loop, *LOOPS), Scope(self._loop)
        is_fresh = self.fill is not None or outer is None or is_defined_in(buffer, outer)
        outside = [op for op in accessors(buffer) if not is_inside(op, self._loop)]
        are_alone = len(scope.writes[buffer]) == sum(len(each.writers) for each in parts)
        if not (is_fresh and are_alone) or len(outside) > (self.fill is not None):
            raise Declined(_KEPT)
        for part in parts:
            check_steps(part.statement, self._loop, indices)
        self._plans = {id(part): self._plan(part, buffer, scope) for part in parts if not part.is_total}

    def _plan(
        self, part: StoredElements, buffer: ir.Value, scope: Scope
    ) -> tuple[list[_Limit], list[ir.Value]]:
        """The conditions that may end its loads, and the values of the loop's body that it needs."""
        writer, *others = part.writers
        needed = prerequisites(writer, buffer, scope)
        if others or any(
            each.scope != GLOBAL for op in needed for each in own_accesses(op) if not each.writes
        ):
            raise Declined(_KEPT)
        limits = (
            limit
            for condition, outcome in branches_around(writer, self._loop)
            for each in (conjuncts(condition) if outcome else [condition])
            if self._counter in inputs_of([each], self._loop)
            for limit in self._limits(each, outcome)
        )
        makers = (op for op in statements(body(self._loop)) if op in needed)
        return [each for each in limits if each.step], [value for op in makers for value in op.results]

    def _limits(self, condition: ir.Value, outcome: bool) -> list[_Limit]:
        op = condition.owner
        if not outcome or op.name != "arith.cmpi" or op.lhs.type.width < 32:
            raise Declined(_KEPT)
        if (order := arith.CmpIPredicate(op.predicate.value).name) not in ("slt", "sle", "sgt", "sge"):
            raise Declined(_KEPT)
        lesser, greater = (op.rhs, op.lhs) if order in ("sgt", "sge") else (op.lhs, op.rhs)
        ends = operands_from(greater, "arith.minsi") or [greater]
        return [self._limit(lesser, each, int(order in ("slt", "sgt"))) for each in ends]

    def _limit(self, lesser: ir.Value, greater: ir.Value, gap: int) -> _Limit:
        room, counter = (
            self._indices.exact(greater) - self._indices.exact(lesser),
            self._indices.variable(self._counter),
        )
        step, others = (
            room.coefficient(counter),
            [each.source for each in room.variables if each is not counter],
        )
        inputs = [each for each in inputs_of(others, self._loop) if is_defined_in(each, self._loop)]
        # It is evaluated outside the branches around it.
        is_guarded = any(
            is_produced_by(each, "tile.load") and branches_around(each.owner, self._loop) for each in inputs
        )
        if step is None or step > 0 or self._counter in inputs or is_guarded:
            raise Declined(_KEPT)
        return _Limit(lesser, greater, gap, -step)

    def at(self, part: StoredElements, coordinates: Sequence[ir.Value]) -> ir.Value:
        """Builds the value of that element of the part's box, once the part has run."""
        loop, i64 = self._loop, ir.IntegerType.get_signless(64)
        if part.is_total:
            return part.at(coordinates, self._initial)
        limits, inputs = self._plans[id(part)]
        first = {self._counter: loop.start, **part.counters_at(coordinates)}

        def at_first(value: ir.Value) -> ir.Value:
            return convert(build.recompute(value, loop, first), value.type, i64)

        start, last = at_first(self._counter), arith.extsi(i64, self._counter)
        for lesser, greater, gap, step in limits:
            room = arith.subi(arith.subi(at_first(greater), at_first(lesser)), constant(gap, i64))
            last = arith.minsi(last, arith.addi(start, arith.floordivsi(room, constant(step, i64))))
        then = {self._counter: arith.trunci(self._counter.type, arith.maxsi(last, start))}
        for value in inputs:
            build.recompute(value, loop, then)
        return part.at(coordinates, self._initial, then)

    def _initial(self) -> ir.Value:
        return (
            constant(0, self._buffer.type.element_type)
            if self.fill is None
            else fill_value(self.fill, self._buffer, self._indices)
        )
