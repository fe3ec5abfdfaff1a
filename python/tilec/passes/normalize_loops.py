"""Gives every parallel loop constant extents and independent iterations."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.analysis.accesses import accesses
from tilec.analysis.indices import Indices
from tilec.analysis.updates import ONE_LANE, Lanes, ordered_dims
from tilec.analysis.views import loop_shape
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT
from tilec.ir.scalars import constant_value, i32
from tilec.ir.walk import body, statements, terminator, thread_count, walk
from tilec.passes.settings import Settings

#: A loop of dynamic extent is run in chunks of about this many iterations for each thread.
_CHUNK_PER_THREAD = 8


def normalize_loops(kernel: ir.OpView, settings: Settings) -> None:
    indices = Indices(kernel)
    loops = [(loop, loop_shape(loop, indices)) for loop in walk(kernel, "tile.parallel")]
    for loop, shape in loops:
        if min(shape) > 0:
            ordered = ordered_dims(loop, indices)
            for dim, lanes in reversed(ordered.items()):
                _serialize(loop, dim, lanes, shape[dim])
            _make_static(loop, [ordered[dim].number if dim in ordered else n for dim, n in enumerate(shape)])
    for loop, shape in loops:
        if min(shape) <= 0:
            loop.erase()


def _serialize(loop: ir.OpView, dim: int, lanes: Lanes, extent: int) -> None:
    """Leaves the dimension an iteration for each lane, which runs that lane's old ones in order."""
    how = "serially" if lanes == ONE_LANE else f"in only {lanes.number} threads at once"
    build.remark(
        loop, f"dimension {dim} of this parallel loop runs {how}, because its iterations update one element"
    )
    work, lane = statements(body(loop)), body(loop).arguments[dim]
    with build.before(terminator(body(loop)), loop.location):
        steps = loop.operands[dim] if lanes == ONE_LANE else i32(extent // lanes.number)
        with build.serial(i32(0), steps) as inner:
            position = inner.induction_variable
            if lanes != ONE_LANE:
                above, below = arith.divui(position, i32(lanes.step)), arith.remui(position, i32(lanes.step))
                above = arith.addi(arith.muli(above, i32(lanes.number)), lane)
                position = arith.addi(arith.muli(above, i32(lanes.step)), below)
    for op in work:
        build.replace_uses(lane, position, op)
    build.move_to_end(work, inner.body)
    with build.before(loop):
        loop.operands[dim] = i32(lanes.number)


def _make_static(loop: ir.OpView, bounds: list[int]) -> None:
    """Runs a dynamic dimension up to a constant, under a condition; in chunks, if it has no small bound."""
    room = thread_count(loop) * _CHUNK_PER_THREAD
    has_fragments = any(access.scope == FRAGMENT for access in accesses(loop))
    for dim in reversed(range(len(bounds))):
        extent, variable = loop.operands[dim], body(loop).arguments[dim]
        size = bounds[dim]
        if constant_value(extent) is None:
            if size > (room if not has_fragments else max(room, 1024)):
                size = room
            work = statements(body(loop))
            with build.before(loop):
                loop.operands[dim], start = i32(size), i32(0)
                if size < bounds[dim]:
                    with build.serial(start, extent, i32(size)) as chunks:
                        start = chunks.induction_variable
                    build.move_to_end([loop], chunks.body)
            with ir.InsertionPoint.at_block_terminator(body(loop)), loop.location:
                position = arith.addi(start, variable)
                with build.when(arith.cmpi(arith.CmpIPredicate.slt, position, extent)) as branch:
                    build.move_to_end(work, body(branch))
            build.replace_uses(variable, position, branch)
        room = max(room // size, 1)
