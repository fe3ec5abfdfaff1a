"""Register pressure: how many registers a thread needs at once for its fragments and local arrays.

Liveness is found once, and does not depend on layouts. `Pressure.peak` then costs one small matrix product,
so a search can ask it of every assignment of layouts that it tries.

A parallel loop is unrolled, and its elements are done one by one, so what it writes can take the registers
of what it reads for the last time. The pressure is therefore measured between statements. Only a gemm holds
its operands and its result together.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator

import numpy as np

from tilec._mlir import ir
from tilec.analysis.accesses import accesses, own_accesses
from tilec.analysis.indices import Indices
from tilec.analysis.tensor_memory import starts_sum
from tilec.analysis.views import accessors, base_of, box_swept_by, overwrites, statements_using
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL, scope_of, shape_of
from tilec.ir.layouts import distributed_layout
from tilec.ir.walk import (
    LOOPS,
    are_disjoint,
    blocks,
    body,
    is_inside,
    statements,
    thread_count,
    threads_of,
    walk,
)

#: What a thread needs besides its buffers, for addresses and values on their way. With fewer than the first
#: figure ptxas nearly always spills, and with the second it seldom does.
FEWEST_OTHER_REGISTERS, OTHER_REGISTERS = 20, 40

_Buffers = frozenset[ir.Value]


def registers_of(buffer: ir.Value) -> int:
    """The 32-bit registers that a buffer takes in a thread. A fragment with no layout is spread evenly."""
    if scope_of(buffer) == LOCAL:
        elements = math.prod(shape_of(buffer))
    elif layout := distributed_layout(buffer.owner):
        elements = layout.register_count
    else:
        user = next(iter(accessors(buffer)), buffer.owner)
        elements = -(-math.prod(shape_of(buffer)) // thread_count(user))
    return -(-elements * int(buffer.type.element_type.width) // 32)


def fragments_only(buffer: ir.Value) -> int:
    """Like `registers_of`, but a local array counts for nothing, since a large one stays in memory."""
    return 0 if scope_of(buffer) == LOCAL else registers_of(buffer)


class Pressure:
    """The fragments and local arrays that are live together. Only layouts may change while it is in use."""

    def __init__(self, kernel: ir.OpView) -> None:
        allocated = (op.result for op in walk(kernel, "tile.alloc"))
        self.buffers = [each for each in allocated if scope_of(each) in (FRAGMENT, LOCAL) and accessors(each)]
        self._live = _Liveness(kernel, frozenset(self.buffers)).at_statements()
        self._tables: dict[ir.OpView | None, np.ndarray] = {}

    def peak(
        self,
        within: ir.OpView | None = None,
        registers: Callable[[ir.Value], int] = registers_of,
        held: Collection[ir.Value] = (),
    ) -> int:
        """The most registers that any thread gives to buffers at once, in the kernel or `within` an op.

        `registers` gives each buffer's size. The `held` buffers count as live throughout.
        """
        if within not in self._tables:
            ops = (op for op in self._live if within is None or op == within or is_inside(op, within))
            sets = {frozenset(), *(live for op in ops for live in self._live[op])}
            self._tables[within] = np.array([[each in live for each in self.buffers] for live in sets], bool)
        table = self._tables[within] | np.array([each in held for each in self.buffers], bool)
        return int((table @ np.array([*map(registers, self.buffers)], np.int64)).max())


class _Liveness:
    """A buffer is live where it may have been written, and may be read before it is overwritten."""

    def __init__(self, kernel: ir.OpView, buffers: _Buffers) -> None:
        self._kernel, self._buffers, self._indices = kernel, buffers, Indices(kernel)
        #: For each statement: what is read later, as seen before it and after it.
        self._needed: dict[ir.OpView, tuple[_Buffers, _Buffers]] = {}
        self._summaries: dict[ir.OpView, tuple[_Buffers, _Buffers]] = {}

    def at_statements(self) -> dict[ir.OpView, list[_Buffers]]:
        """The sets that are live at some moment of each statement, in the threads that run it."""
        self._mark(body(self._kernel), frozenset())
        owners = {each: {*map(threads_of, accessors(each))} for each in self._buffers}
        own: dict[range, _Buffers] = {}
        live = {}
        for op, earlier, so_far in self._with_writes(body(self._kernel), self._streamed()):
            if (threads := threads_of(op)) not in own:
                own[threads] = frozenset(
                    each for each in owners if not all(are_disjoint(threads, one) for one in owners[each])
                )
            before, after = self._needed[op]
            sets = [before & earlier & own[threads], after & so_far & own[threads]]
            live[op] = [sets[0] | sets[1]] if op.name == "tile.gemm" else sets
        return live

    def _mark(self, block: ir.Block, needed: _Buffers) -> None:
        for op in reversed(statements(block)):
            reads, kills = self._summary(op)
            if _is_compound(op):
                for inner in blocks(op):
                    self._mark(inner, needed | reads if op.name in LOOPS else needed)
            after, needed = needed, needed - kills | reads
            if reads or kills or op.regions:
                self._needed[op] = needed, after

    def _summary(self, op: ir.OpView) -> tuple[_Buffers, _Buffers]:
        """The buffers whose earlier contents `op` may read, and those that it is sure to overwrite."""
        if op not in self._summaries:
            self._summaries[op] = self._of_blocks(op) if _is_compound(op) else self._of_statement(op)
        return self._summaries[op]

    def _of_blocks(self, op: ir.OpView) -> tuple[_Buffers, _Buffers]:
        reads: set[ir.Value] = set()
        each_kills = []
        for block in blocks(op):
            kills: set[ir.Value] = set()
            for inner_reads, inner_kills in map(self._summary, statements(block)):
                reads |= inner_reads - kills
                kills |= inner_kills
            each_kills.append(frozenset(kills))
        # What one side of a branch writes, or a loop that may not run, is seldom read otherwise.
        return frozenset(reads), frozenset().union(*each_kills)

    def _of_statement(self, op: ir.OpView) -> tuple[_Buffers, _Buffers]:
        if op.name == "tile.alloc":
            return frozenset(), self._buffers & {op.result}
        found = [access for access in accesses(op) if access.base in self._buffers]
        kills = frozenset(base for base in {a.base for a in found if a.writes} if self._renews(op, base))
        private = {inner.result for inner in walk(op, "tile.alloc")}
        return frozenset(access.base for access in found if not access.writes) - kills - private, kills

    def _renews(self, op: ir.OpView, buffer: ir.Value) -> bool:
        if op.name == "tile.gemm":
            return starts_sum(op, buffer)
        if op.name == "tile.parallel":
            first = statements_using(body(op), buffer)[0]
            box = box_swept_by(op, first, self._indices) if first.name == "tile.store" else None
            return box is not None and box.is_whole
        if op.name == "tile.reduce":
            return "accumulate" not in op.attributes and op.target == buffer
        return (op.name == "tile.store" and math.prod(shape_of(buffer)) == 1) or overwrites(
            op, buffer, self._indices
        )

    def _streamed(self) -> _Buffers:
        """The fragments that one loop computes only for a reduction, which takes each element as it comes."""
        found = set()
        for reduction in walk(self._kernel, "tile.reduce"):
            others = [op for op in accessors(base_of(reduction.source)) if op != reduction]
            is_computed = len(others) == 1 and others[0].name == "tile.store"
            if is_computed and all(access.scope != GLOBAL for access in accesses(others[0].parent.opview)):
                found.add(base_of(reduction.source))
        return frozenset(found)

    def _with_writes(
        self, block: ir.Block, ignored: _Buffers, written: _Buffers = frozenset()
    ) -> Iterator[tuple[ir.OpView, _Buffers, _Buffers]]:
        """Each statement, with the buffers that may have been written before it and by its end."""
        for op in statements(block):
            found = accesses(op) if op.regions else own_accesses(op)
            earlier = written
            written |= {access.base for access in found if access.writes} - ignored
            if op in self._needed:
                yield op, earlier, written
            if _is_compound(op):
                for inner in blocks(op):
                    yield from self._with_writes(inner, ignored, written if op.name in LOOPS else earlier)


def _is_compound(op: ir.OpView) -> bool:
    return bool(op.regions) and op.name != "tile.parallel"
