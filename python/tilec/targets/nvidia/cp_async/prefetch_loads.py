"""Software pipelining: each iteration starts the loads of a later one, into another stage of their buffers.

With 3 stages:

    load(0); commit; load(1); commit
    for k:  await all but 1;  load(k + 2); commit;  use stage k % 3

A load is skipped if its iteration does not exist, but its group is still committed, so the counts hold for
any number of iterations, and none is in flight at the end. Loads that a manual schedule gives different
depths share the groups, and the wait suits the shallowest.

One barrier then serves both the wait and the reuse of a stage, which suits gemms. Any other loop is bound by
its loads. It starts the next before it waits, so one more is in flight for the price of a second barrier.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import WARP_OPS, accesses
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.lookahead import Lifetime, Scope, depth_of, lifetimes, prerequisites
from tilec.analysis.moves import move_into
from tilec.analysis.shared_memory import shared_buffers
from tilec.analysis.views import label_of
from tilec.ir import build
from tilec.ir.scalars import i32, is_sum_below
from tilec.ir.walk import (
    LOOPS,
    body,
    enclosing,
    integer_attribute,
    is_defined_in,
    parents,
    set_integer_attribute,
    statements,
    walk,
)
from tilec.passes.rewiring import redirect
from tilec.passes.settings import Settings


def prefetch_loads(kernel: ir.OpView, settings: Settings) -> None:
    loops = [loop for loop in walk(kernel, "tile.pipeline") if integer_attribute(loop, "stages") >= 2]
    # Loops of one depth leave each other alone, so they share the analysis of a buffer that all of them use.
    depths = [len([*parents(loop)]) for loop in loops]
    for depth in sorted({*depths}, reverse=True):
        buffers = shared_buffers(kernel)
        lifetimes_of = functools.cache(functools.partial(_lifetimes_by_fill, indices=Indices(kernel)))
        level = [loop for loop, each in zip(loops, depths, strict=True) if each == depth]
        for loop, loads in [(loop, _find_loads(loop, buffers, lifetimes_of)) for loop in reversed(level)]:
            if loads:
                _pipeline(loop, loads)


def _lifetimes_by_fill(buffer: ir.Value, indices: Indices) -> dict[ir.OpView, Lifetime] | None:
    found = lifetimes(buffer, indices)
    return None if found is None else {each.fill: each for each in found}


def _find_loads(
    loop: ir.OpView,
    buffers: list[ir.Value],
    lifetimes_of: Callable[[ir.Value], dict[ir.OpView, Lifetime] | None],
) -> dict[ir.Value, list[Lifetime]]:
    scope, found = Scope(loop), {}
    for buffer in filter(scope.writes.__contains__, buffers):
        moves = (access.op for access in scope.writes[buffer] if move_into(access.op))
        if not (stores := [op for op in moves if enclosing(op, *LOOPS) == loop and depth_of(op.parent) >= 2]):
            continue
        try:
            if (by_fill := lifetimes_of(buffer)) is None:
                raise Declined("it is not loaded whole before each use")
            fills = dict.fromkeys(store.parent.opview for store in stores)
            own = [by_fill[fill] for fill in fills if fill in by_fill]
            for lifetime in own:
                prerequisites(lifetime.fill, buffer, scope)
                others = (a.base for a in accesses(lifetime.fill) if a.writes and a.base != buffer)
                if not all(is_defined_in(other, lifetime.fill) for other in others):
                    raise Declined("its loop does more than load it")
            if own:
                found[buffer] = own
        except Declined as reason:
            build.remark(stores[0], f"`{label_of(buffer)}` is not loaded ahead, because {reason}")
    return found


def _pipeline(loop: ir.OpView, loads: dict[ir.Value, list[Lifetime]]) -> None:
    iteration = body(loop).arguments[0]
    depths = sorted({depth_of(lifetime.fill) for own in loads.values() for lifetime in own})
    with ir.InsertionPoint.at_block_begin(body(loop)), loop.location:
        stage = {depth: arith.remui(arith.subi(iteration, loop.start), i32(depth)) for depth in depths}

    rings, fills, keep = [], [], {depth: set[ir.OpView]() for depth in depths}
    for buffer, own in loads.items():
        for lifetime in own:
            with build.before(loop):
                ring = build.clone(buffer.owner, {})
            depth = depth_of(lifetime.fill)
            set_integer_attribute(ring, "stages", depth)
            with build.before(lifetime.fill):
                slot = tile.SlotOp(ring.result, stage[depth]).result
            for statement in (lifetime.fill, *lifetime.statements):
                redirect(statement, buffer, slot)
            lifetime.fill.attributes["async"] = ir.UnitAttr.get()
            rings.append(ring.result)
            fills.append(lifetime.fill)

    original, scope = statements(body(loop)), Scope(loop)
    for ring, fill in zip(rings, fills, strict=True):
        keep[depth_of(fill)] |= prerequisites(fill, ring, scope)

    def start_loads(now: ir.Value, offset: int) -> None:
        """Those of the step that is `offset` from iteration `now`. The steps before the loop are negative."""
        for depth in (depth for depth in depths if offset + depth > 0):
            distance = i32(offset + depth - 1)
            with build.when(is_sum_below(now, distance, loop.stop)):
                # The minimum changes nothing, but keeps the loop's range for the bounds checks.
                clamped = arith.minsi(arith.addi(now, distance), arith.subi(loop.stop, i32(1)))
                build.clone_only(original, keep[depth], {iteration: clamped})
        tile.CommitOp()

    with build.before(loop):
        for offset in range(1 - depths[-1], 0):
            start_loads(loop.start, offset)
    with ir.InsertionPoint.at_block_begin(body(loop)), loop.location:
        if walk(loop, "tile.gemm", *WARP_OPS):
            build.wait_for("load", depths[0] - 2, rings)
            start_loads(iteration, 0)
        else:
            start_loads(iteration, 0)
            build.wait_for("load", depths[0] - 1, rings)
    for fill in fills:
        fill.erase()
