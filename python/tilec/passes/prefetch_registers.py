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
from tilec.analysis.indices import Indices
from tilec.analysis.lookahead import DEPTH, Declined, depth_of, prerequisites
from tilec.analysis.moves import move_into
from tilec.analysis.views import base_of, label_of, loop_shape
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT
from tilec.ir.layouts import distributed_layout, set_distributed_layout
from tilec.ir.scalars import i32
from tilec.ir.walk import (
    LOOPS,
    body,
    enclosing,
    integer_attribute,
    statement_in,
    statements,
    terminator,
    walk,
)
from tilec.passes.settings import Settings


def prefetch_registers(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that parallel loops have layouts, and that barriers come later."""
    if settings.target.has_async_copies:
        return
    for loop in reversed(walk(kernel, "tile.pipeline")):
        if integer_attribute(loop, "stages") < 2:
            continue
        stores = []
        for store in walk(loop, "tile.store"):
            if enclosing(store, *LOOPS) != loop or not move_into(store) or depth_of(store.parent) < 2:
                continue
            fill, buffer = store.parent.opview, base_of(store.buffer)
            try:
                if any(access.writes and access.op != store for access in accesses(fill)):
                    raise Declined("its loop does more than load it")
                prerequisites(fill, buffer, loop)
            except Declined as reason:
                build.remark(store, f"`{label_of(buffer)}` is not loaded ahead, because {reason}")
            else:
                stores.append(store)
                if integer_attribute(fill, DEPTH) > 2:
                    build.remark(
                        store, f"`{label_of(buffer)}` is loaded only one iteration ahead, in registers"
                    )
        fills = [statement_in(body(loop), store) for store in stores]
        places = [_after_run(fill, fills, loop) for fill in fills]
        for store, place in zip(stores, places, strict=True):
            _load_ahead(loop, store, place, Indices(kernel))


def _after_run(fill: ir.OpView, fills: list[ir.OpView], loop: ir.OpView) -> ir.OpView:
    """Loads start after all the adjacent fills, since a fill's wait for its load may cover later ones."""
    block = [*statements(body(loop)), terminator(body(loop))]
    run = itertools.takewhile(lambda op: op in fills or native.is_pure(op), block[block.index(fill) :])
    return block[block.index([op for op in run if op in fills][-1]) + 1]


def _load_ahead(loop: ir.OpView, store: ir.OpView, place: ir.OpView, indices: Indices) -> None:
    fill, iteration = store.parent.opview, body(loop).arguments[0]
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

    keep, original = prerequisites(load, registers, loop), statements(body(loop))

    def load_for(wanted: ir.Value) -> None:
        build.clone_only(original, keep, {iteration: arith.minsi(wanted, arith.subi(loop.stop, i32(1)))})

    with build.before(loop), build.when(arith.cmpi(arith.CmpIPredicate.slt, loop.start, loop.stop)):
        load_for(loop.start)
    with build.before(place, fill.location):
        load_for(arith.addi(iteration, i32(1)))
    load.erase()
