"""Expands a scan: within a thread, between lanes by shuffles, and between warps through shared memory.

A line is cut into spans, which start as single elements and are joined level by level. On the way up, each
span learns the total of those before it in the larger span. On the way down, it adds what is before that.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tilec._mlir import ir
from tilec.ir.buffers import enum_case, shape_of
from tilec.ir.scalars import combine, identity
from tilec.ir.walk import integer_attribute
from tilec.layout.index import Index, flatten, guard, within
from tilec.layout.scan import Level, Scan
from tilec.passes.expand.exchange import Scratch, is_set, layout_of, move_packed, read_fragment
from tilec.passes.expand.kernel import Frame, Kernel, group_by, rule
from tilec.passes.expand.registers import to_storage, write_all

#: The total of what comes before a span. None stands for nothing, in every thread.
_Prefix: TypeAlias = ir.Value | None


@rule("tile.scan")
def _scan(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    (frame,) = frames
    values = _Scanner(frame, op).run()
    write_all(kernel.builder, frame.value(op.target), [to_storage(kernel.builder, each) for each in values])


class _Scanner:
    def __init__(self, frame: Frame, op: ir.OpView) -> None:
        self._frame, self._kernel, self._builder, self._op = frame, frame.kernel, frame.kernel.builder, op
        self._layout, self._dim = layout_of(op.target), integer_attribute(op, "dim")
        self._plan = Scan.plan(self._layout, self._dim, frame.kernel.settings.target.warp_size)
        combiner, element = enum_case(op.combiner), op.target.type.element_type
        self._combine: Callable[..., ir.Value] = functools.partial(combine, combiner, type=element)
        self._identity = identity(combiner, element)
        self._direction = -1 if op.reverse else 1

    def run(self) -> list[ir.Value]:
        """The result for each register."""
        values, extent = read_fragment(self._frame, self._op.source), shape_of(self._op.source)[self._dim]
        for register, value in enumerate(values):
            if is_inside := within([self._position(register)], [extent]):
                values[register] = self._builder.select(self._builder.test(is_inside), value, self._identity)
        points = [self._layout.coordinates(0, register) for register in range(len(values))]
        lines = group_by(point[: self._dim] + point[self._dim + 1 :] for point in points).values()
        order = [each for line in lines for each in sorted(line, key=lambda each: points[each][self._dim])]
        order = order[:: self._direction]

        prefixes = self._prefixes(self._plan.levels, order, [values[each] for each in order])
        for register, prefix in zip(order, prefixes, strict=True):
            values[register] = self._join(prefix, values[register])
        return values

    def _prefixes(
        self, levels: Sequence[Level], registers: Sequence[int], totals: Sequence[ir.Value]
    ) -> list[_Prefix]:
        """For the spans that have those totals, and an element in those registers. They are in order."""
        if not levels:
            return self._between_warps(registers, totals) if self._plan.groups > 1 else [None] * len(totals)
        (radix, bit), *rest = levels
        if not bit:
            runs = [totals[first : first + radix] for first in range(0, len(totals), radix)]
            wholes = [functools.reduce(self._combine, run) for run in runs]
            starts = self._prefixes(rest, registers[::radix], wholes)
            return [
                prefix
                for start, run in zip(starts, runs, strict=True)
                for prefix in (start, *self._running(start, run[:-1]))
            ]
        others = move_packed(self._builder, totals, lambda x: self._kernel.instructions.shuffle_xor(x, bit))
        starts = self._prefixes(rest, registers, [*map(self._combine, totals, others)])
        pairs = (
            (self._join(start, other), self._identity if start is None else start)[:: self._direction]
            for start, other in zip(starts, others, strict=True)
        )
        return [self._builder.select(is_set(self._kernel, bit), *pair) for pair in pairs]

    def _between_warps(self, registers: Sequence[int], totals: Sequence[ir.Value]) -> list[_Prefix]:
        kernel, builder, layout, plan = self._kernel, self._builder, self._layout, self._plan
        scratch, thread = Scratch(self._frame, self._op.scratch), kernel.thread
        lines, spans = (
            [*map(self._line, registers)],
            [self._position(each) // plan.span for each in registers],
        )
        lanes = sum((thread // bit % 2 for _, bit in plan.levels if bit), Index())
        places = [line * plan.groups + span for line, span in zip(lines, spans, strict=True)]
        scratch.store(places, totals, guard([-lanes - layout.copy_number(thread)]))
        kernel.instructions.barrier()

        prefixes: list[_Prefix] = []
        groups = range(plan.groups)[:: self._direction]
        for line, members in group_by(lines).items():
            earlier = scratch.load([line * plan.groups + each for each in groups])[:-1]
            before = dict(zip(groups, [self._identity, *self._running(None, earlier)], strict=True))
            for member in members:
                everywhere = layout.coordinates(np.arange(kernel.threads), registers[member])[self._dim]
                first, *others = np.unique(everywhere // plan.span).tolist()
                prefix, span = before[first], spans[member]
                for other in others:
                    is_own = builder.compare("eq", builder.i32(span.varying), other - span.constant)
                    prefix = builder.select(is_own, before[other], prefix)
                prefixes.append(prefix)
        return prefixes

    def _position(self, register: int) -> Index:
        return Index.of(self._layout.coordinates(self._kernel.thread, Index(register))[self._dim])

    def _line(self, register: int) -> Index:
        point, shape = (
            [*self._layout.coordinates(self._kernel.thread, Index(register))],
            [*self._layout.padded],
        )
        del point[self._dim], shape[self._dim]
        return Index.of(flatten(point, shape))

    def _running(self, start: _Prefix, values: Sequence[ir.Value]) -> list[ir.Value]:
        """Each of `values` combined with `start` and those before it."""
        starts = [] if start is None else [start]
        return [*itertools.accumulate([*starts, *values], self._combine)][len(starts) :]

    def _join(self, prefix: _Prefix, value: ir.Value) -> ir.Value:
        return value if prefix is None else self._combine(prefix, value)
