"""Lets a pipeline's loads read their indices from the tensor that a table was copied from.

    copy(Pages[b], table)
    for k:  copy(K[table[k]], s)          ->          for k:  copy(K[Pages[b, k]], s)

A table in shared memory or a fragment ties a load to the threads and the step that fill it. Without one, the
load can run in a producer or an earlier iteration, and `prefetch_indices.py` hides the longer latency.
"""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.analysis.accesses import accesses, own_accesses
from tilec.analysis.addresses import takes_address
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.loads import reads_tensor
from tilec.analysis.lookahead import Scope
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import accessors
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, GLOBAL, SHARED, scope_of, shape_of
from tilec.ir.scalars import constant, convert, i32
from tilec.ir.walk import (
    LOOPS,
    enclosing,
    integer_attribute,
    is_defined_in,
    is_inside,
    is_produced_by,
    may_precede,
    parents,
    preceding,
    walk,
)
from tilec.passes.schedule.simplify_tables import as_stored, may_wrap, simplify_table
from tilec.passes.schedule.stored_elements import StoredElements
from tilec.passes.settings import Settings


def forward_tables(kernel: ir.OpView, settings: Settings) -> None:
    """Removes a table's stores if nothing reads it any more. A clean-up has to follow."""
    if walk(kernel, "tile.partition") or not (reads := _table_reads(kernel)):
        return
    for table in dict.fromkeys(read.buffer for read in reads):
        simplify_table(table, kernel)
    planner = _Planner(kernel)
    for read in _table_reads(kernel):
        with contextlib.suppress(Declined):
            planner.plan(read)
    tables = dict.fromkeys(source.read.buffer for source in planner.sources.values())
    for source in [*planner.sources.values()]:
        _forward(source)
    for table in tables:
        if all(op.name in ("tile.store", "tile.copy") and _only_writes(op, table) for op in accessors(table)):
            for op in accessors(table):
                op.erase()


def _table_reads(kernel: ir.OpView) -> list[ir.OpView]:
    """The reads of shared buffers and fragments that decide where pipelined loads read, or whether."""
    loops = (loop for loop in walk(kernel, "tile.pipeline") if integer_attribute(loop, "stages"))
    values: list[ir.Value] = []
    for unit in (op for loop in loops for op in walk(loop, "tile.copy", "tile.parallel")):
        own = accesses(unit)
        if reads_tensor(unit) and all(access.scope == SHARED for access in own if access.writes):
            for op in (access.op for access in own if access.scope == GLOBAL):
                values += (value for each in (op, *parents(op, kernel)) for value in each.operands)
            values += (op.condition for op in walk(unit, "arith.select"))
    inputs = inputs_of(values, kernel)
    return [op for op in walk(kernel, "tile.load") if _reads_table(op) and op.result in inputs]


def _reads_table(op: ir.OpView) -> bool:
    is_integer = isinstance(op.result.type, ir.IntegerType)
    is_whole = is_produced_by(op.buffer, "tile.alloc") and not op.buffer.owner.sizes
    return (
        is_integer and is_whole and scope_of(op.buffer) in (SHARED, FRAGMENT) and "order" not in op.attributes
    )


def _only_writes(op: ir.OpView, table: ir.Value) -> bool:
    return "order" not in op.attributes and all(a.writes for a in own_accesses(op) if a.base == table)


@dataclass(frozen=True)
class _Source:
    read: ir.OpView
    stored: StoredElements
    #: Whether storing the value may have cut it to its type, as using it in an index would not.
    wraps: bool


def _forward(source: _Source) -> None:
    read, stored = source.read, source.stored
    with build.before(read):
        place = [
            arith.subi(convert(index, index.type, i32(0).type), i32(start))
            for index, start in zip(read.indices, stored.origin, strict=True)
        ]
        value = stored.at(place, lambda: constant(0, read.result.type))
        value = as_stored(value) if source.wraps else value
    read.result.replace_all_uses_with(value)
    read.erase()


class _Planner:
    """Finds where reads get their values. It changes nothing."""

    def __init__(self, kernel: ir.OpView) -> None:
        self._kernel, self._scope, self._uniformity = kernel, Scope(kernel), Uniformity(kernel)
        self._indices = Indices(kernel)
        #: Each comes after those of the reads that its own table is computed from.
        self.sources: dict[ir.Value, _Source] = {}

    def plan(self, read: ir.OpView) -> None:
        table = read.buffer
        if read.result in self.sources:
            return
        if (
            not _reads_table(read)
            or self._uniformity.is_private(table)
            or any(map(takes_address, accessors(table)))
        ):
            raise Declined("it is no table")
        writer = self._last_writer(read)
        stored = StoredElements(writer, table, self._indices, self._uniformity)
        if (stored.shape != shape_of(table) or not stored.is_total) and not self._writes_once(writer, table):
            raise Declined("it may hold older values")
        if any(may_precede(writer, op, self._kernel) for op in self._scope.fences + self._scope.acquires):
            raise Declined("its tensor may have changed since")
        reads = [access for access in accesses(writer) if not access.writes]
        inner = [access.op for access in reads if access.scope != GLOBAL]
        if any(self._scope.changes(access.base) for access in reads if access.scope == GLOBAL):
            raise Declined("its tensor may have changed since")
        for op in inner:
            if op.name != "tile.load":
                raise Declined("it is a copy of another buffer")
            self.plan(op)
        wraps = any(op.name == "tile.store" and may_wrap(op.value, self._indices) for op in stored.writers)
        self.sources[read.result] = _Source(read, stored, wraps)

    def _last_writer(self, read: ir.OpView) -> ir.OpView:
        """The statement that is the last to write the table, on every path to `read`."""
        writes = functools.partial(self._writes, table=read.buffer)
        for holder in (read, *(op.opview for op in parents(read, self._kernel))):
            if (holder.name in LOOPS or "in_order" in holder.attributes) and writes(holder):
                break
            if (writer := next(filter(writes, preceding(holder)), None)) is not None:
                if enclosing(writer, "tile.parallel") or writer.name not in (
                    "tile.parallel",
                    "tile.copy",
                    "scf.for",
                ):
                    break
                return writer
        raise Declined("it is not written in one place")

    def _writes(self, op: ir.OpView, table: ir.Value) -> bool:
        return any(each.op == op or is_inside(each.op, op) for each in self._scope.writes.get(table, ()))

    def _writes_once(self, writer: ir.OpView, table: ir.Value) -> bool:
        """Whether the elements that it leaves out hold nothing."""
        is_alone = all(each.op == writer or is_inside(each.op, writer) for each in self._scope.writes[table])
        loop = enclosing(writer, *LOOPS)
        return is_alone and (loop is None or is_defined_in(table, loop))
