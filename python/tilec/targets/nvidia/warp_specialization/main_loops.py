"""Finds a consumer's main loop if it only multiplies, and the shared memory that the work around it needs."""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec.analysis.accesses import ELEMENT_OPS, WARP_OPS, Access, accesses
from tilec.analysis.shared_memory import consumer_replicas, most_bytes, place
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL, shape_of, storage_bits
from tilec.ir.walk import COUNTED_LOOPS, body, enclosing, walk
from tilec.layout.shared import LINE_BYTES
from tilec.targets.nvidia.limits import WARP, WARPGROUP

_PRODUCTS = ("tile.gemm", *WARP_OPS)
_ALIGNMENT_BYTES = 1024


def main_loop(consumer: ir.OpView) -> ir.OpView | None:
    """The one loop that receives slots, if it has all the matrix instructions and no other work."""
    loops = {enclosing(op, *COUNTED_LOOPS) for op in walk(consumer, "tile.receive")} - {None}
    if len(loops) != 1 or products_of(loop := loops.pop()) != products_of(consumer):
        return None
    ops = {access.op.name for access in accesses(loop) if access.scope != LOCAL} - {"tile.release"}
    return loop if ops and ops.issubset(_PRODUCTS) else None


def products_of(root: ir.OpView) -> list[ir.OpView]:
    """The gemms and the author's matrix instructions."""
    return walk(root, *_PRODUCTS)


def final_bytes(consumer: ir.OpView, replicas: int | None = None) -> int:
    """A bound on the block's shared memory once later passes have added theirs, for that many `replicas`."""
    kernel = enclosing(consumer, "tile.kernel")
    added = (
        _staging_bytes(consumer) + _scratch_bytes(consumer) + most_bytes(kernel) - place(kernel).total_bytes
    )
    return place(kernel, replicas=replicas).total_bytes + (replicas or consumer_replicas(kernel)) * added


def _staging_bytes(consumer: ir.OpView) -> int:
    """What `stage_stores` will want. Without it, a kernel with a short loop is a quarter slower."""
    ops = (accesses(op) for op in walk(consumer, "tile.copy", "tile.parallel"))
    is_direct = any(
        any(a.scope == GLOBAL and a.writes for a in own) and any(a.scope == FRAGMENT for a in own)
        for own in ops
    )
    rows = max((shape_of(gemm.c)[0] for gemm in walk(consumer, "tile.gemm")), default=0)
    return 2 * rows * LINE_BYTES if is_direct else 0


def _scratch_bytes(consumer: ir.OpView) -> int:
    """A bound on what layouts will need, to pass fragments between threads."""
    exchanged = {a.base for a in accesses(consumer) if a.scope == FRAGMENT and _may_cross_threads(a)}
    sizes = {
        each: math.prod(shape_of(each)) * max(storage_bits(each.type.element_type) // 8, 4)
        for each in exchanged
    }
    # A reduction keeps a result for each warp.
    return sum(
        size * (WARPGROUP // WARP if len(shape_of(each)) < 2 else 1) + _ALIGNMENT_BYTES
        for each, size in sizes.items()
    )


def _may_cross_threads(access: Access) -> bool:
    op, loop = access.op, enclosing(access.op, "tile.parallel")
    if op.name in ("tile.reduce", "tile.scan"):
        return access.writes
    if access.view != access.base:
        return True
    return op.name in ELEMENT_OPS and (loop is None or list(op.indices) != list(body(loop).arguments))
