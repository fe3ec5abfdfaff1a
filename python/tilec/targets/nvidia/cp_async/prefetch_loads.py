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

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import WARP_OPS
from tilec.analysis.declined import Declined
from tilec.analysis.early_loads import starts_at_words
from tilec.analysis.loads import Lifetime, LoadFinder, moves_of, pipelines
from tilec.analysis.lookahead import DEPTH, Scope, depth_of, prerequisites
from tilec.analysis.moves import move_into
from tilec.analysis.views import label_of
from tilec.ir import build
from tilec.ir.scalars import i32, is_sum_below
from tilec.ir.walk import (
    body,
    parents,
    set_integer_attribute,
    statements,
    walk,
)
from tilec.passes.memory.allocate_shared import choose_placement
from tilec.passes.overlap.remarks import take_loads
from tilec.passes.rewiring import redirect
from tilec.passes.settings import Settings
from tilec.passes.target import Target

_Loads = dict[ir.Value, list[Lifetime]]


def prefetch_loads(kernel: ir.OpView, settings: Settings) -> None:
    loops = pipelines(kernel)
    # Loops of one depth leave each other alone, so they share the analysis of a buffer that all of them use.
    depths = [len([*parents(loop)]) for loop in loops]
    for depth in sorted({*depths}, reverse=True):
        finder = LoadFinder(kernel)
        level = [loop for loop, each in zip(loops, depths, strict=True) if each == depth]
        for loop, loads in [(loop, _find_loads(loop, finder)) for loop in reversed(level)]:
            if loads := _fit(loads, kernel, settings.target):
                _pipeline(loop, loads)


def _find_loads(loop: ir.OpView, finder: LoadFinder) -> _Loads:
    scope, has_gemms = Scope(loop), bool(walk(loop, "tile.gemm", *WARP_OPS))

    def find(buffer: ir.Value) -> list[Lifetime]:
        found = finder.find(buffer, scope)
        moves = (move_into(store) for each in found for part in each.parts for store in moves_of(part))
        if not has_gemms and not any(move and starts_at_words(move.load, finder.indices) for move in moves):
            # Plain loads overlap nothing there, and in place they are batched.
            raise Declined("cp.async needs rows that start at multiples of 4 bytes")
        return found

    return take_loads(scope, find)


def _fit(loads: _Loads, kernel: ir.OpView, target: Target) -> _Loads:
    """Takes stages from irregular loads until the kernel fits. For a dense one that is an error."""
    irregular = {buffer: own for buffer, own in loads.items() if not all(each.is_dense for each in own)}
    stated = depth = max((each.depth for own in irregular.values() for each in own), default=0)
    while depth > 1 and _bytes_with(loads, kernel, target) > target.shared_bytes:
        depth -= 1
        for part in (part for own in irregular.values() for each in own for part in each.parts):
            set_integer_attribute(part, DEPTH, min(depth_of(part), depth))
    for buffer, own in irregular.items() if depth < stated else ():
        outcome = f"has only {depth} stages" if depth > 1 else "is not loaded ahead"
        build.remark(own[0].parts[0], f"`{label_of(buffer)}` {outcome}, because shared memory has no room")
    return {buffer: own for buffer, own in loads.items() if depth > 1 or buffer not in irregular}


def _bytes_with(loads: _Loads, kernel: ir.OpView, target: Target) -> int:
    """The shared memory that the kernel would need, with a ring for each of these lifetimes."""
    for buffer, own in loads.items():
        set_integer_attribute(buffer.owner, "stages", sum(each.depth for each in own if each.depth > 1) or 1)
    total_bytes = choose_placement(kernel, target).total_bytes
    for buffer in loads:
        del buffer.owner.attributes["stages"]
    return total_bytes


def _pipeline(loop: ir.OpView, loads: _Loads) -> None:
    iteration = body(loop).arguments[0]
    depths = sorted({lifetime.depth for own in loads.values() for lifetime in own})
    with ir.InsertionPoint.at_block_begin(body(loop)), loop.location:
        stage = {depth: arith.remui(arith.subi(iteration, loop.start), i32(depth)) for depth in depths}

    rings: list[tuple[ir.Value, Lifetime]] = []
    for buffer, own in loads.items():
        for lifetime in own:
            with build.before(loop):
                ring = build.clone(buffer.owner, {})
            set_integer_attribute(ring, "stages", lifetime.depth)
            with build.before(lifetime.fills[0]):
                slot = tile.SlotOp(ring.result, stage[lifetime.depth]).result
            for statement in (*lifetime.parts, *lifetime.statements):
                redirect(statement, buffer, slot)
            for part in lifetime.parts:
                part.attributes["async"] = ir.UnitAttr.get()
            rings.append((ring.result, lifetime))

    original, scope, keep = statements(body(loop)), Scope(loop), {depth: set[ir.OpView]() for depth in depths}
    for ring, lifetime in rings:
        keep[lifetime.depth].update(*(prerequisites(part, ring, scope) for part in lifetime.parts))
    buffers = [ring for ring, _ in rings]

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
            build.wait_for("load", depths[0] - 2, buffers)
            start_loads(iteration, 0)
        else:
            start_loads(iteration, 0)
            build.wait_for("load", depths[0] - 1, buffers)
    for part in (part for _, lifetime in rings for part in lifetime.parts):
        part.erase()
