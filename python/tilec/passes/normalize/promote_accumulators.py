"""Gives a fragment to each gemm whose accumulator is in shared memory, since no instruction adds there.

The fragment is loaded before the gemm and stored after it. If nothing but such gemms touches the buffer in
a loop, and there are registers to spare, it stays in them throughout:

    for k:                           copy c to sum
      gemm a, b into c      =>       for k:  gemm a, b into sum
                                     copy sum to c
"""

from __future__ import annotations

import math

from tilec._mlir import ir, native
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import accesses, is_ordered
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.views import base_of
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, SHARED, scope_of, shape_of, storage_bits
from tilec.ir.scalars import constant_value
from tilec.ir.walk import COUNTED_LOOPS, is_defined_in, parents, producer, thread_count, walk
from tilec.passes.rewiring import temporary
from tilec.passes.settings import Settings
from tilec.passes.target import MOST_REGISTERS


def promote_accumulators(kernel: ir.OpView, settings: Settings) -> None:
    for gemm in walk(kernel, "tile.gemm"):
        if scope_of(view := gemm.c) != SHARED:
            continue
        place = _outermost_place(gemm)
        with build.before(place, gemm.location):
            fragment = temporary(view, FRAGMENT)
            home = build.recompute(view, place, {})
            if place != gemm or gemm.clear is None or not constant_value(gemm.clear):
                tile.CopyOp(home, fragment)
        for each in walk(place, "tile.gemm"):
            if each.c == view:
                each.operands[2] = fragment
        with build.after(place):
            tile.CopyOp(fragment, home)


def _outermost_place(gemm: ir.OpView) -> ir.OpView:
    """The gemm, or the outermost loop throughout which its accumulator can stay in registers."""
    place = gemm
    for op in (each.opview for each in parents(gemm)):
        if op.name not in (*COUNTED_LOOPS, "scf.if") or not _can_hold(op, gemm):
            break
        place = op if op.name in COUNTED_LOOPS else place
    return place


def _can_hold(scope: ir.OpView, gemm: ir.OpView) -> bool:
    if not _is_invariant(gemm.c, scope) or any(map(_may_tell_others, walk(scope))):
        return False
    own = accesses(scope)
    uses = (each for each in own if each.base == base_of(gemm.c))
    if not all(each.op.name == "tile.gemm" and each.view == each.op.c == gemm.c for each in uses):
        return False
    tiles = {gemm.c, *(each.base for each in own if each.scope == FRAGMENT)}
    bits = sum(math.prod(shape_of(each)) * storage_bits(each.type.element_type) for each in tiles)
    return bits // 32 // thread_count(gemm) <= MOST_REGISTERS // 2


def _is_invariant(view: ir.Value, scope: ir.OpView) -> bool:
    inner = (producer(value) for value in inputs_of([view], scope) if is_defined_in(value, scope))
    return all(op is not None and not op.regions and native.is_pure(op) for op in inner)


def _may_tell_others(op: ir.OpView) -> bool:
    """Whether other threads may read the buffer after `op`, or some may never get to store it."""
    if op.name in ("tile.barrier", "tile.commit", "tile.await"):
        return "id" in op.attributes
    return op.name == "tile.warp_specialize" or is_ordered(op)
