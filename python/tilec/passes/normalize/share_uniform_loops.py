"""Shares out a serial loop in which every thread would make the same stores.

    for j in serial(256):  s[j] = 0      =>      for j in parallel(256):  s[j] = 0

A thread then no longer sees all of them without a barrier. So this is done only if one is sure to come first.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.accesses import Access, accesses, holds_ordered, is_collective
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.recurrences import carried_buffers
from tilec.analysis.uniformity import Uniformity
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, GLOBAL, SHARED
from tilec.ir.scalars import constant_value
from tilec.ir.walk import body, following, is_inside, statements, walk
from tilec.passes.settings import Settings

#: Fewer stores cost less than the branch that leaves them to a few threads.
_LEAST_ITERATIONS = 16


def share_uniform_loops(kernel: ir.OpView, settings: Settings) -> None:
    loops = [loop for loop in walk(kernel, "scf.for") if _only_stores(loop)]
    if not loops or (uniformity := Uniformity(kernel)).partial_exits:
        return
    indices, chosen = Indices(kernel), list[ir.OpView]()
    for loop in loops:
        values = (value for op in walk(loop) for value in (*op.operands, *op.results))
        is_uniform = not uniformity.is_divergent(loop) and not any(map(uniformity.varies, values))
        is_outermost = not any(is_inside(loop, other) for other in chosen)
        if (
            is_uniform
            and is_outermost
            and not carried_buffers(loop, indices)
            and _is_published(loop, settings)
        ):
            chosen.append(loop)
    for loop in chosen:
        with build.before(loop), build.parallel([trip_count(loop) or 0]) as (shared, (variable,)):
            loop.induction_variable.replace_all_uses_with(variable)
            build.move_to_end(statements(body(loop)), body(shared))
        loop.erase()


def _only_stores(loop: ir.OpView) -> bool:
    """Whether it counts from 0 to a constant, and only stores to memory that it does not read."""
    start, _, step = map(constant_value, [*loop.operands][:3])
    if (start, step) != (0, 1) or loop.results or (trip_count(loop) or 0) < _LEAST_ITERATIONS:
        return False
    if (
        str(loop.induction_variable.type) != "i32"
        or holds_ordered(loop)
        or any(map(is_collective, walk(loop)))
    ):
        return False
    inside = accesses(loop)
    writes, reads = ([access for access in inside if access.writes == each] for each in (True, False))
    return (
        bool(writes)
        and all(write.op.name == "tile.store" and write.scope in (SHARED, GLOBAL) for write in writes)
        and all(read.op.name == "tile.load" and read.scope != FRAGMENT for read in reads)
        and not any(read.conflicts_with(write) for read in reads for write in writes)
    )


def _is_published(loop: ir.OpView, settings: Settings) -> bool:
    """Whether a barrier, the author's or the compiler's, comes before anything that depends on its stores."""
    own = accesses(loop)

    def depends(access: Access) -> bool:
        return any(map(access.conflicts_with, own))

    for op in following(loop):
        if op.name == "tile.barrier" and op.id is None and not op.warp:
            return True
        if holds_ordered(op):
            return False
        if any(depends(a) and not (settings.options.barriers and a.scope == SHARED) for a in accesses(op)):
            return False
    return bool(loop.parent.name == "tile.kernel")
