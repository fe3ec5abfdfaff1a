"""Gives every parallel loop constant extents and independent iterations.

Iterations that update one element of a fragment may turn out to be in one thread. Such a loop is only marked
`in_order` here, and is serialised later if its layout separates them.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import accesses, holds_ordered
from tilec.analysis.accumulations import Accumulation
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.loads import check_steps, is_load
from tilec.analysis.lookahead import depth_of
from tilec.analysis.updates import ONE_LANE, Lanes, UpdatePlan, Updates
from tilec.analysis.views import base_of, is_punned, label_of, loop_shape
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, LOCAL, SHARED, enum_attribute, scope_of
from tilec.ir.scalars import constant_value, i32, identity, is_sum_below
from tilec.ir.walk import block_of, body, enclosing, is_defined_in, statements, terminator, thread_count, walk
from tilec.layout.index import Index, guard
from tilec.passes.expand.builder import Builder
from tilec.passes.rewiring import redirect, temporary
from tilec.passes.settings import Settings

#: A loop of dynamic extent is run in chunks of about this many iterations for each thread.
_CHUNK_PER_THREAD = 8


def normalize_loops(kernel: ir.OpView, settings: Settings) -> None:
    indices = Indices(kernel)
    updates, empty = Updates(kernel, indices), []
    work: list[tuple[ir.OpView, tuple[int, ...], UpdatePlan, UpdatePlan | None]] = []
    for loop in walk(kernel, "tile.parallel"):
        if min(shape := loop_shape(loop, indices)) <= 0:
            empty.append(loop)
        elif _may_stay_in_threads(loop, plan := updates.plan(loop, may_assume=True)):
            loop.attributes["in_order"] = ir.UnitAttr.get()
        else:
            work.append(
                (loop, shape, plan, updates.plan(loop, may_assume=False) if plan.assumptions else None)
            )

    replaced = []
    for loop, shape, plan, fallback in work:
        if fallback is not None:
            replaced += _normalize(*_add_fallback(loop, plan.assumptions, fallback), shape)
        replaced += _normalize(loop, plan, shape)
    for op in replaced + empty:
        op.erase()


def _may_stay_in_threads(loop: ir.OpView, plan: UpdatePlan) -> bool:
    if not plan.ordered or plan.atomics or plan.assumptions or None in map(constant_value, loop.operands):
        return False
    written = [each for each in accesses(loop) if each.writes and not is_defined_in(each.base, loop)]
    return all(
        each.op.name == "tile.store" and each.scope == FRAGMENT and not is_punned(each.base)
        for each in written
        if each.base in plan.ordered_buffers or each.scope == LOCAL
    ) and not holds_ordered(loop)


def serialize_updates(kernel: ir.OpView, loops: Sequence[ir.OpView]) -> None:
    """Makes the iterations of `in_order` loops independent. They lose any layout."""
    indices = Indices(kernel)
    updates = Updates(kernel, indices)
    work = [(loop, updates.plan(loop, may_assume=False), loop_shape(loop, indices)) for loop in loops]
    replaced = []
    for loop, plan, shape in work:
        for name in {"in_order", "layout"} & {*loop.attributes.keys()}:
            del loop.attributes[name]
        replaced += _normalize(loop, plan, shape)
    for op in replaced:
        op.erase()


def _add_fallback(
    loop: ir.OpView, assumptions: list[Index], plan: UpdatePlan
) -> tuple[ir.OpView, UpdatePlan]:
    """Runs `loop` only if the assumptions hold. Returns a copy that runs otherwise, and `plan` for that."""
    build.remark(loop, "this parallel loop checks at run time that its iterations update different elements")
    with build.before(loop):
        branch = build.branch(Builder(block_of(loop)).test(guard(assumptions)))
    with ir.InsertionPoint.at_block_terminator(branch.else_block):
        copy = build.clone(loop, {})
    build.move_to_end([loop], branch.then_block)
    twin = dict(zip(walk(loop), walk(copy), strict=True))
    atomics = [Accumulation(twin[each.load], twin[each.store], each.combiner) for each in plan.atomics]
    return copy, UpdatePlan(plan.ordered, atomics=atomics)


def _normalize(loop: ir.OpView, plan: UpdatePlan, shape: Sequence[int]) -> list[ir.OpView]:
    """Returns the ops that it has replaced."""
    for update in plan.atomics:
        _make_atomic(update, loop)
    for dim, lanes in reversed(plan.ordered.items()):
        _serialize(loop, dim, lanes, shape[dim])
    _make_static(
        loop, [plan.ordered[dim].number if dim in plan.ordered else n for dim, n in enumerate(shape)]
    )
    return [op for update in plan.atomics for op in (update.store, update.load)]


def _make_atomic(update: Accumulation, loop: ir.OpView) -> None:
    """With the combiner's identity in place of the old value, the stored value is the atomic's operand."""
    load, store, element = update.load, update.store, update.load.buffer.type.element_type
    label = label_of(store.buffer)
    build.remark(store, f"`{label}` is updated atomically, because iterations may share an element")
    if scope_of(fragment := base_of(store.buffer)) == FRAGMENT:
        with build.before(loop):
            staged = temporary(fragment, SHARED)
            tile.CopyOp(fragment, staged)
        with build.after(loop):
            tile.CopyOp(staged, fragment)
        redirect(loop, fragment, staged)
    with build.before(load):
        load.result.replace_all_uses_with(identity(update.combiner, element))
    with build.before(store):
        combiner = enum_attribute("combiner", update.combiner)
        tile.AtomicOp(combiner, store.value, store.buffer, store.indices, among="device")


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
    # Chunks would hide which registers it uses, or that a pipeline's load fills its buffer.
    is_kept_whole = any(access.scope == FRAGMENT for access in accesses(loop))
    is_kept_whole |= None in map(constant_value, loop.operands) and _may_run_ahead(loop)
    for dim in reversed(range(len(bounds))):
        extent, variable = loop.operands[dim], body(loop).arguments[dim]
        size = bounds[dim]
        if constant_value(extent) is None:
            if size > (room if not is_kept_whole else max(room, 1024)):
                size = room
            work = statements(body(loop))
            with build.before(loop):
                loop.operands[dim], start = i32(size), i32(0)
                if size < bounds[dim]:
                    # Counting chunks, since a step past the last could overflow.
                    last = arith.floordivsi(arith.subi(arith.maxsi(extent, start), i32(1)), i32(size))
                    with build.serial(start, arith.addi(last, i32(1))) as chunks:
                        start = arith.muli(chunks.induction_variable, i32(size))
                    build.move_to_end([loop], chunks.body)
            with ir.InsertionPoint.at_block_terminator(body(loop)), loop.location:
                position = arith.addi(start, variable)
                is_inside = (
                    is_sum_below(start, variable, extent)
                    if size < bounds[dim]
                    else arith.cmpi(arith.CmpIPredicate.slt, position, extent)
                )
                with build.when(is_inside) as branch:
                    build.move_to_end(work, body(branch))
            build.replace_uses(variable, position, branch)
        room = max(room // size, 1)


def _may_run_ahead(loop: ir.OpView) -> bool:
    if depth_of(loop) < 2 or not is_load(loop):
        return False
    try:
        check_steps(loop, enclosing(loop, "tile.pipeline"), Indices(enclosing(loop, "tile.kernel")))
    except Declined:
        return False
    return True
