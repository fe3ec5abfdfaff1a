"""Rewrites the statements that fill a table of indices into plain parallel loops, for `forward_tables.py`.

if thread < 4:  t[thread] = G[thread]          ->          parallel i in 4:  t[i] = G[i]
parallel i:  a[i] = G[i];  b[i] = a[i] > 0     ->          parallel i:  x = G[i];  a[i] = x;  b[i] = x > 0
"""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir, native
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import accesses, holds_ordered
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.indices import Indices
from tilec.analysis.threads import in_each_thread
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import accessors, locate_element
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, SHARED, scope_of
from tilec.ir.scalars import constant, i32
from tilec.ir.walk import blocks, body, enclosing, is_defined_in, is_produced_by, preceding, statements, walk


def simplify_table(table: ir.Value, kernel: ir.OpView) -> None:
    for store in accessors(table, "tile.store"):
        loop, branch = enclosing(store, "tile.parallel"), store.parent.opview
        if loop is not None:
            _forward_within(loop, Indices(kernel))
        elif branch.name == "scf.if" and scope_of(table) == SHARED:
            _share_out(branch, store, kernel)


def as_stored(value: ir.Value) -> ir.Value:
    """Builds `value` cut to its type, as storing it would. In an index it would be computed in more bits."""
    return tile.AssumedOp(value, constant(1, ir.IntegerType.get_signless(1)), "it fits its type").result


def may_wrap(value: ir.Value, indices: Indices) -> bool:
    return value.type.width >= 32 and not indices.of(value).fits(value.type.width)


def _forward_within(loop: ir.OpView, indices: Indices) -> None:
    """Replaces the reads of an integer that their own iteration has just stored."""
    if holds_ordered(loop):
        return
    found = []
    for read in (op for op in statements(body(loop)) if op.name == "tile.load"):
        writes = (op for op in preceding(read) if any(map(accesses(read)[0].conflicts_with, accesses(op))))
        if (store := next(writes, None)) is None or store.name != "tile.store":
            continue
        is_same = [*read.operands] == [*store.operands][1:]
        if is_same and isinstance(read.result.type, ir.IntegerType) and scope_of(read.buffer) != GLOBAL:
            found.append((read, store, may_wrap(store.value, indices)))
    for read, store, wraps in found:
        with build.before(read):
            read.result.replace_all_uses_with(as_stored(store.value) if wraps else store.value)
        read.erase()


def _share_out(branch: ir.OpView, store: ir.OpView, kernel: ir.OpView) -> None:
    """If a range of threads each store their own element from tensors, it does not matter which does."""
    indices, uniformity = Indices(kernel), Uniformity(kernel)
    others = (each for each in accesses(branch) if each.op != store)
    if len(blocks(branch)) > 1 or any(each.writes or each.scope != GLOBAL for each in others):
        return
    passes = in_each_thread(branch.condition, indices)
    if passes is None or holds_ordered(branch) or uniformity.is_divergent(branch) or not store.indices:
        return
    threads, place = np.flatnonzero(passes), locate_element(store, indices).coordinates[-1]
    if not len(threads) or threads[-1] - threads[0] >= len(threads):
        return
    used = inputs_of((value for op in walk(branch)[1:] for value in op.operands), kernel)
    varying = [each for each in used if uniformity.varies(each) and not is_defined_in(each, branch)]
    are_pure = all(
        not isinstance(each, ir.BlockArgument) and native.is_effect_free(each.owner) for each in varying
    )
    if (
        not are_pure
        or walk(branch, "tile.thread_id")
        or (len(threads) > 1 and place.coefficient(indices.thread) != 1)
    ):
        return
    with build.before(branch), build.parallel([len(threads)]) as (_, (number,)):
        thread = arith.addi(number, i32(int(threads[0])))
        mapping = {
            each: each for each in used if not uniformity.varies(each) and not is_defined_in(each, branch)
        }
        mapping |= {each: thread for each in varying if is_produced_by(each, "tile.thread_id")}
        for value in varying:
            build.recompute(value, kernel, mapping)
        for op in statements(body(branch)):
            build.clone(op, mapping)
    branch.erase()
