"""Turns a thread's moves to shared memory into `cp.async`, where the author asked for that and awaits them.

A store with `tile.async` is only a permission. It stays a store, which is complete at once, unless the next
thing that could tell the difference is the author's commit or arrival for asynchronous copies.

TileLang completes such moves at once, so its kernels may count on the arrival to precede the role's later
stores. A role that makes others to shared memory therefore waits for its copies before it arrives.
"""

from __future__ import annotations

from tilec._mlir import ir, native
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import accesses, holds_ordered
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.moves import ASYNC, Move, thread_move_into
from tilec.analysis.views import base_of, label_of
from tilec.ir import build
from tilec.ir.buffers import SHARED, enum_case, storage_bits
from tilec.ir.scalars import constant, constant_value
from tilec.ir.walk import LOOPS, blocks, enclosing, following, parents, statements, threads_of, walk
from tilec.layout.shared import CHUNK_BYTES
from tilec.passes.settings import Settings

_LEAST_BITS = 32


def select_async_copies(kernel: ir.OpView, settings: Settings) -> None:
    stores = [store for store in walk(kernel, "tile.store") if ASYNC in store.attributes]
    if not stores:
        return
    indices, chosen, ends = Indices(kernel), [], []
    for store in stores:
        # The compiler itself overlaps the moves of a parallel loop.
        if enclosing(store, "tile.parallel") is None and (move := thread_move_into(store)):
            try:
                _check_move(move)
                end = _find_end(store, move, kernel)
                chosen.append((store, move, _run_length(store, move, indices)))
                ends.append(end)
            except Declined as reason:
                name = label_of(store.buffer)
                build.remark(store, f"this store to `{name}` is not asynchronous, because {reason}")
    for store in stores:
        del store.attributes[ASYNC]
    for store, move, length in chosen:
        _replace(store, move, length)
    writers = [
        a.op for a in accesses(kernel) if a.writes and a.scope == SHARED and a.op.name != "tile.async_copy"
    ]
    for end in dict.fromkeys(ends):
        if end.name != "tile.commit" and any(threads_of(op) == threads_of(end) for op in writers):
            with build.before(end):
                tile.CommitOp()
                build.wait_for("load", 0)


def _check_move(move: Move) -> None:
    inside = [op for block in blocks(move.choice) for op in statements(block)] if move.choice else []
    if not all(op == move.load or native.is_pure(op) for op in inside):
        raise Declined("its index is loaded under its condition")
    if not move.load.indices:
        raise Declined("its source has no dimensions")


def _find_end(store: ir.OpView, move: Move, kernel: ir.OpView) -> ir.OpView:
    """The store's commit or arrival. It goes through what may run after the store, from the inside out."""
    buffer, source = base_of(store.buffer), base_of(move.load.buffer)
    has_waits = any(enum_case(wait.queue) == "load" for wait in walk(kernel, "tile.await"))

    def check_unaffected(op: ir.OpView) -> None:
        others = (access for access in accesses(op) if ASYNC not in access.op.attributes)
        if holds_ordered(op) or any(a.base == buffer or (a.writes and a.may_alias(source)) for a in others):
            raise Declined("no commit or arrival for it comes before its next use or the next barrier")

    for holder in (store, *(parent.opview for parent in parents(store, kernel))):
        if holder.name in LOOPS:
            check_unaffected(holder)
        for op in following(holder):
            if op.name == "tile.arrive_after_loads" or (op.name == "tile.commit" and has_waits):
                return op
            check_unaffected(op)
    raise Declined("nothing waits for it")


def _run_length(store: ir.OpView, move: Move, indices: Indices) -> int:
    """How many iterations of the loop around the store one copy can do the work of."""
    bits, loop = storage_bits(store.buffer.type.element_type), store.parent.opview
    length = 1
    if loop.name == "scf.for" and _sweeps_rows(loop, store, move, indices):
        trips = trip_count(loop) or 1
        length = min(trips & -trips, 8 * CHUNK_BYTES // bits)
    if length * bits < _LEAST_BITS or not store.indices:
        raise Declined(f"it moves fewer than {_LEAST_BITS // 8} adjacent bytes")
    return length


def _sweeps_rows(loop: ir.OpView, store: ir.OpView, move: Move, indices: Indices) -> bool:
    """Whether all that changes from one iteration to the next is that both last indices grow by 1."""
    counter = loop.induction_variable
    own = accesses(loop)
    if constant_value(loop.operands[0]) != 0 or constant_value(loop.step) != 1:
        return False
    if any(a.conflicts_with(b) for a in own if a.writes for b in own if not b.writes):
        return False
    variable, fixed = indices.variable(counter), [move.choice.condition] if move.choice else []
    for op in (store, move.load):
        *outer, last = op.indices
        index = indices.of(last)
        if index.coefficient(variable) != 1:
            return False
        fixed += [*outer, op.buffer]
        fixed += (each.source for each in index.variables if each not in (variable, indices.thread))
    return counter not in inputs_of(fixed, loop)


def _replace(store: ir.OpView, move: Move, length: int) -> None:
    """The first of every `length` iterations copies for them all. Unrolling folds the condition."""

    def run_at(op: ir.OpView) -> ir.Value:
        mapping: dict[ir.Value, ir.Value] = {}
        buffer, *origin = (
            build.recompute(each, move.choice, mapping) if move.choice else each
            for each in (op.buffer, *op.indices)
        )
        return build.sliced(buffer, origin, [len(origin) - 1], [length])

    def copy() -> None:
        condition = move.choice.condition if move.choice else None
        tile.AsyncCopyOp(run_at(move.load), run_at(store), condition=condition)

    with build.before(store):
        if length == 1:
            copy()
        else:
            loop = store.parent.opview
            loop.attributes["tile.unroll"], counter = ir.UnitAttr.get(), loop.induction_variable
            within = arith.andi(counter, constant(length - 1, counter.type))
            with build.when(arith.cmpi(arith.CmpIPredicate.eq, within, constant(0, counter.type))):
                copy()
    store.erase()
