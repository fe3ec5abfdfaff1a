"""Software pipelining without asynchronous copies: the next iteration's loads wait in registers.

    r = load(0)
    for k:  shared = r;  r = load(min(k + 1, last));  use shared

Shared memory is written where it was, so it needs no second stage. The last iteration loads its own tile
again, which costs less than a branch in every iteration.
"""

from __future__ import annotations

import itertools

from tilec._mlir import ir, native
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import accesses
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.loads import early_parts, moves_of, pipelines, unit_of
from tilec.analysis.lookahead import Scope, depth_of, prerequisites
from tilec.analysis.pressure import Pressure
from tilec.analysis.views import base_of, label_of, loop_shape
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT
from tilec.ir.layouts import distributed_layout, set_distributed_layout
from tilec.ir.scalars import i32
from tilec.ir.walk import (
    body,
    in_program_order,
    is_inside,
    statement_in,
    thread_count,
    users,
    walk,
)
from tilec.passes.overlap.prefetch_indices import prefetch_indices
from tilec.passes.overlap.remarks import take_loads
from tilec.passes.settings import Settings
from tilec.targets.amd.occupancy import most_registers


def prefetch_registers(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that parallel loops have layouts, and that barriers come later."""
    for loop in reversed(pipelines(kernel)):
        if stores := _choose_stores(loop, kernel):
            prefetch_indices(loop, _load_ahead(loop, stores, Indices(kernel)), settings)


def _choose_stores(loop: ir.OpView, kernel: ir.OpView) -> list[ir.OpView]:
    """Shared memory is written where it was, so it does not matter how much of a buffer they fill."""
    scope = Scope(loop)
    spare = most_registers(thread_count(kernel)) - Pressure(kernel).peak(loop)

    def choose(buffer: ir.Value) -> list[ir.OpView]:
        nonlocal spare
        parts = early_parts(buffer, scope)
        stores = [store for part in parts for store in moves_of(part)]
        if any(len([access for access in accesses(part) if access.writes]) > 1 for part in parts):
            raise Declined("its loop does more than load it")
        if (needed := sum(map(_registers_for, stores))) > spare:
            raise Declined("each thread's share would not fit in registers")
        spare -= needed
        if max(map(depth_of, parts)) > 2:
            build.remark(stores[0], f"`{label_of(buffer)}` is loaded only one iteration ahead, in registers")
        return stores

    return in_program_order(store for own in take_loads(scope, choose).values() for store in own)


def _registers_for(store: ir.OpView) -> int:
    layout = distributed_layout(store.parent)
    assert layout is not None
    return layout.register_count * store.value.type.width // 32


def _load_ahead(loop: ir.OpView, stores: list[ir.OpView], indices: Indices) -> list[ir.OpView]:
    """Returns the loops that load for the next iteration."""
    places = _places_after_runs([statement_in(body(loop), store) for store in stores], loop)
    loads = [_split_off_load(loop, store, indices) for store in stores]
    iteration, scope = body(loop).arguments[0], Scope(loop)

    def load_for(wanted: ir.Value, keep: set[ir.OpView]) -> None:
        ops = in_program_order(op for op in keep if op.parent == loop)
        build.clone_only(ops, keep, {iteration: arith.minsi(wanted, arith.subi(loop.stop, i32(1)))})

    for (load, registers), place in zip(loads, places, strict=True):
        keep = prerequisites(load, registers, scope)
        with build.before(loop), build.when(arith.cmpi(arith.CmpIPredicate.slt, loop.start, loop.stop)):
            load_for(loop.start, keep)
        with build.before(place, load.location):
            load_for(arith.addi(iteration, i32(1)), keep)
    for load, _ in loads:
        load.erase()
    return [
        unit_of(op) for _, registers in loads for op in users(registers, "tile.store") if is_inside(op, loop)
    ]


def _places_after_runs(fills: list[ir.OpView], loop: ir.OpView) -> list[ir.OpView]:
    """Loads start after all the adjacent fills, since a fill's wait for its load may cover later ones."""
    places, place = dict.fromkeys(fills), None
    for following, op in itertools.pairwise(reversed(list(body(loop).operations))):
        if op in places:
            places[op] = place = following if place is None else place
        elif not native.is_pure(op):
            place = None
    return [places[fill] for fill in fills]


def _split_off_load(loop: ir.OpView, store: ir.OpView, indices: Indices) -> tuple[ir.OpView, ir.Value]:
    """Makes `store` take its values from new registers, and returns the loop that fills them, and them."""
    fill = store.parent.opview
    layout = distributed_layout(fill)
    assert layout is not None
    with build.before(loop, fill.location):
        label = label_of(base_of(store.buffer))
        registers = build.alloc(label, loop_shape(fill, indices), store.buffer.type.element_type, FRAGMENT)
    set_distributed_layout(registers.owner, layout)

    with build.before(fill):
        load = build.clone(fill, {})
    (copy,) = walk(load, "tile.store")
    with build.before(copy):
        tile.StoreOp(copy.value, registers, list(body(load).arguments))
    copy.erase()
    with build.before(store):
        store.operation.replace_uses_of_with(store.value, build.load(registers, list(body(fill).arguments)))
    return load, registers
