"""Starts with a kernel's first loads those that its later parallel loops make into registers.

ptxas moves no load above a barrier, a branch or an asynchronous copy, so each such loop would wait for the
memory in turn. Where other blocks share the SM, they fill those gaps. So this uses only idle registers.
"""

from __future__ import annotations

import itertools

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import accesses, is_ordered
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.lookahead import Scope, prerequisites
from tilec.analysis.moves import move_into
from tilec.analysis.views import label_of, loop_shape
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, GLOBAL, scope_of
from tilec.ir.layouts import distributed_layout, set_distributed_layout
from tilec.ir.walk import LOOPS, body, in_program_order, parents, statements, walk
from tilec.passes.settings import Settings

_MOST_REGISTERS = 96
#: The first loop to load has nothing to pass. But if it is longer than this, it would load in several rounds.
_FEW_REGISTERS = 32


def hoist_loads(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that parallel loops have layouts, and that barriers come later."""
    if not settings.options.batched_loads or not (idle := settings.target.idle_registers(kernel)):
        return
    if walk(kernel, "tile.partition"):
        return
    loading = [op for op in statements(body(kernel)) if any(each.scope == GLOBAL for each in accesses(op))]
    # Asynchronous copies start first, since nothing has to wait for them to do so.
    if not (later := list(itertools.dropwhile(_only_moves, loading))):
        return
    scope, spare, chosen = Scope(kernel), min(idle, _MOST_REGISTERS), {}
    for loop in itertools.takewhile(_may_pass, statements(body(kernel))):
        if loads := _loads_of(loop, scope):
            needed = sum(_registers_for(load, loop) for load in loads)
            if needed <= spare and (loop != later[0] or needed > _FEW_REGISTERS):
                chosen[loop], spare = loads, spare - needed
    indices = Indices(kernel)
    for loop, loads in chosen.items():
        _hoist(loop, loads, later[0], indices)


def _only_moves(op: ir.OpView) -> bool:
    return op.name == "tile.parallel" and all(map(move_into, walk(op, "tile.store")))


def _may_pass(statement: ir.OpView) -> bool:
    ordered = filter(is_ordered, walk(statement))
    return all(op.name == "tile.barrier" and "id" not in op.attributes for op in ordered)


def _loads_of(loop: ir.OpView, scope: Scope) -> dict[ir.OpView, set[ir.OpView]]:
    """The loads that could run first of all, each with the ops that it needs."""
    if loop.name != "tile.parallel" or "in_order" in loop.attributes or _only_moves(loop):
        return {}
    found = {}
    for load in walk(loop, "tile.load"):
        # An integer may be an index, and vectors form only where the compiler sees that indices are equal.
        is_data = isinstance(load.result.type, ir.FloatType) and load.result.type.width >= 8
        if (
            is_data
            and scope_of(load.buffer) == GLOBAL
            and not any(op.name in LOOPS for op in parents(load, loop))
        ):
            try:
                needed = prerequisites(load, load.result, scope)
            except Declined:
                continue
            if not any(op.name == "tile.alloc" for op in needed):
                found[load] = needed
    return found


def _registers_for(load: ir.OpView, loop: ir.OpView) -> int:
    layout = distributed_layout(loop)
    assert layout is not None
    return -(-layout.register_count * int(load.result.type.width) // 32)


def _hoist(loop: ir.OpView, loads: dict[ir.OpView, set[ir.OpView]], top: ir.OpView, indices: Indices) -> None:
    """The loads stay together in one loop, in which neighbours can still merge."""
    layout, place, stores = distributed_layout(loop), list(body(loop).arguments), []
    assert layout is not None
    for load in loads:
        with build.before(top, load.location):
            held = build.alloc(label_of(load.buffer), loop_shape(loop, indices), load.result.type, FRAGMENT)
        set_distributed_layout(held.owner, layout)
        with build.after(load):
            stores.append(tile.StoreOp(load.result, held, place))
    keep = set(stores).union(*loads.values())
    with build.before(top):
        outermost = (op for op in keep if op.parent == loop.parent and not op.is_before_in_block(top))
        build.clone_only(in_program_order(outermost), keep, {})
    for load, store in zip(loads, stores, strict=True):
        with build.before(load):
            load.result.replace_all_uses_with(build.load(store.buffer, place))
        store.erase()
        load.erase()
