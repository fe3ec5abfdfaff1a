"""Sends scattered stores, such as an accumulator's, through shared memory and TMA.

The tile goes in pieces one panel wide, through two buffers in turn. A buffer for all of it would often cost a
stage of the main loop. If each warp holds whole rows then it stores them by itself, and waits for no other.
A tile that is stored as its transpose goes in as many columns at a time, which become the buffer's rows.
"""

from __future__ import annotations

import dataclasses
import itertools
import math

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.shared_memory import place
from tilec.analysis.views import Box, box_swept_by, is_clipped, label_of, loop_shape
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, SHARED, scope_of, storage_bits
from tilec.ir.layouts import distributed_layout, set_distributed_layout, set_panel_bytes
from tilec.ir.scalars import i32
from tilec.ir.walk import (
    LOOPS,
    body,
    enclosing,
    is_defined_in,
    is_produced_by,
    set_integer_attribute,
    statements,
    terminator,
    walk,
)
from tilec.layout.distributed import Distributed
from tilec.layout.index import variables_of
from tilec.layout.pieces import first_columns, leading_columns
from tilec.layout.shared import CHUNK_BYTES, LINE_BYTES, PERIOD_ROWS, SharedLayout
from tilec.passes.rewiring import is_before_clips, unclipped
from tilec.passes.settings import Settings
from tilec.targets.nvidia.tma import tensor_maps
from tilec.targets.nvidia.tma.select_stores import (
    check_can_finish_late,
    tensors_touched_once,
    wants_bulk_stores,
)

#: The registers of the smallest tile that repays the barriers of a transposed store.
_FEWEST_TRANSPOSED = 32


@dataclasses.dataclass(frozen=True)
class _Piece:
    """Some columns of the loop."""

    first_column: int
    shape: tuple[int, int]
    layout: Distributed
    is_transposed: bool

    @property
    def staged_shape(self) -> tuple[int, ...]:
        return self.shape[::-1] if self.is_transposed else self.shape


def stage_stores(kernel: ir.OpView, settings: Settings) -> None:
    if not wants_bulk_stores(kernel, settings):
        return
    touched_once = tensors_touched_once(kernel)
    for loop in walk(kernel, "tile.parallel"):
        stores = [
            op for op in statements(body(loop)) if op.name == "tile.store" and scope_of(op.buffer) == GLOBAL
        ]
        if len(stores) == 1 and not loop.in_order and _is_scattered(loop, stores[0]):
            try:
                _stage(loop, stores[0], touched_once, settings)
            except Declined as reason:
                label = label_of(stores[0].buffer)
                build.remark(loop, f"`{label}` is not stored by TMA, because {reason}")


def _is_scattered(loop: ir.OpView, store: ir.OpView) -> bool:
    """Whether each thread has runs of columns too short for a full-width store, or rows of its own."""
    layout = distributed_layout(loop)
    assert layout is not None
    run = next((radix for radix, stride in layout.registers if stride == 1), 1)
    is_short = run * storage_bits(store.buffer.type.element_type) < 8 * CHUNK_BYTES
    is_by_rows = bool(layout.threads) and layout.threads[0].stride == layout.padded[-1] and run >= 16
    return len(layout.padded) == 2 and layout.register_count >= 16 and (is_short or is_by_rows)


def _stage(loop: ir.OpView, store: ir.OpView, touched_once: set[ir.Value], settings: Settings) -> None:
    kernel = enclosing(loop, "tile.kernel")
    indices = Indices(kernel)
    box, layout, element = (
        box_swept_by(loop, store, indices),
        distributed_layout(loop),
        store.buffer.type.element_type,
    )
    if box is None or layout is None or len(box.dims) != 2 or "order" in store.attributes:
        raise Declined("the loop does not store a box in its own order")
    origin = variables_of(box.origin)
    if any(each is indices.thread or is_defined_in(each.source, loop) for each in origin):
        raise Declined("the loop does not store a box in its own order")
    check_can_finish_late(store, box, touched_once, indices)

    rows, columns = loop_shape(loop, indices)
    is_transposed, bits = box.dims[0] > box.dims[1], storage_bits(element)
    panel_bytes = math.gcd((rows if is_transposed else columns) * bits, 8 * LINE_BYTES) // 8
    if panel_bytes < CHUNK_BYTES:
        raise Declined(f"its rows are not a multiple of {CHUNK_BYTES} bytes")
    cuts = _cut(
        layout, rows, columns, 8 * (LINE_BYTES if is_transposed else panel_bytes) // bits, is_transposed
    )
    staging = SharedLayout(cuts[0].staged_shape, bits, panel_bytes)
    staged = dataclasses.replace(box, dims=tuple(sorted(box.dims)), shape=staging.shape)
    tensor_maps.check(staged, staging, indices, True)

    pieces = len(cuts)
    band = None if is_transposed else _rows_of_each_warp(cuts[0].layout, rows, settings.target.warp_size)
    original, repeats = set(statements(loop.operation.block)), enclosing(loop, *LOOPS) is not None
    with build.before(loop):
        branch = build.branch(_is_full(loop, store, rows, columns)) if is_clipped(store.buffer) else None
    with build.before(loop if branch is None else terminator(branch.then_block), loop.location):
        buffers = [
            build.alloc(label_of(store.buffer), staging.shape, element, SHARED) for _ in range(min(pieces, 2))
        ]
        for buffer in buffers:
            set_panel_bytes(buffer, panel_bytes)
            buffer.owner.staging = True
            if band:
                set_integer_attribute(buffer.owner, "band", band)
        for piece, (cut, buffer) in enumerate(zip(cuts, itertools.cycle(buffers))):
            if band and (repeats or piece >= 2):
                # The buffer was last used two pieces ago; or, for the first of an odd number, by the last.
                build.wait_for("store", 0 if piece == 0 and pieces % 2 else 1)
                tile.BarrierOp(warp=True)
            _write_piece(loop, store, cut, buffer)
            if band:
                tile.FenceOp([])
                tile.BarrierOp(warp=True)
            elif pieces > 1 and (repeats or 0 < piece < pieces - 1):
                # The other buffer is the next to be written. By waiting here, one barrier serves both.
                build.wait_for("store", 0)
            _store_piece(loop, store, box, cut, buffer)
    added = [op for op in statements(loop.operation.block) if op not in original]
    if place(kernel).total_bytes > settings.target.shared_bytes:
        for op in reversed(added):
            op.erase()
        raise Declined("shared memory has no room to stage it")
    if branch is None:
        loop.erase()
    else:
        build.move_to_end([loop], branch.else_block)


def _cut(layout: Distributed, rows: int, columns: int, width: int, is_transposed: bool) -> list[_Piece]:
    """Pieces of `width` columns, if the layout has them. Of a transposed tile, the last may be narrower."""
    starts = range(0, columns, width)
    if not is_transposed:
        if (own := first_columns(layout, width)) is None:
            return [_Piece(0, (rows, columns), layout, False)]
        return [_Piece(first, (rows, width), own, False) for first in starts]
    if layout.register_count < _FEWEST_TRANSPOSED or columns % PERIOD_ROWS:
        raise Declined("it is too small or too uneven to be transposed on the way")
    pieces = []
    for first in starts:
        count = min(width, columns - first)
        if (own := leading_columns(layout, count)) is None:
            raise Declined("its threads do not each have a part of every few columns")
        pieces.append(_Piece(first, (rows, count), own, True))
    return pieces


def _element_at(loop: ir.OpView, store: ir.OpView, row: int, column: int) -> list[ir.Value]:
    """Builds the buffer and the indices that `store` has in one iteration."""
    iteration = dict(zip(body(loop).arguments, (i32(row), i32(column)), strict=True))
    return [build.recompute(value, loop, iteration) for value in (store.buffer, *store.indices)]


def _is_full(loop: ir.OpView, store: ir.OpView, rows: int, columns: int) -> ir.Value:
    view, *last = _element_at(loop, store, rows - 1, columns - 1)
    return is_before_clips(view, last)


def _rows_of_each_warp(layout: Distributed, rows: int, warp_size: int) -> int | None:
    """The height of the bands that the warps hold in turn, if they hold whole rows of the tile like that."""
    row = layout.table()[0]
    warps, spare = divmod(layout.thread_count, warp_size)
    if spare or layout.padded[0] != rows or layout.copies > 1:
        return None
    band = int(row[warp_size, 0]) if warps > 1 else rows
    owner = np.arange(layout.thread_count)[:, None] // warp_size
    is_banded = 0 < band <= 64 and band % PERIOD_ROWS == 0 and (row // band % warps == owner).all()
    return band if is_banded and rows % (band * warps) == 0 else None


def _write_piece(loop: ir.OpView, store: ir.OpView, piece: _Piece, buffer: ir.Value) -> None:
    row, column = body(loop).arguments
    with build.parallel(piece.shape) as (writing, variables):
        set_distributed_layout(writing, piece.layout)
        mapping = {row: variables[0], column: arith.addi(variables[1], i32(piece.first_column))}
        for op in statements(body(loop)):
            if op == store:
                element = variables[::-1] if piece.is_transposed else variables
                tile.StoreOp(mapping.get(store.value, store.value), buffer, element)
            else:
                build.clone(op, mapping)


def _store_piece(loop: ir.OpView, store: ir.OpView, box: Box, piece: _Piece, buffer: ir.Value) -> None:
    (view, *origin), shape = _element_at(loop, store, 0, piece.first_column), piece.staged_shape
    target = build.sliced(unclipped(view), origin, sorted(_dims_in_view(store.buffer, box)), shape)
    if list(shape) != buffer.type.shape:
        buffer = build.sliced(buffer, [i32(0)] * 2, (0, 1), shape)
    tile.BulkStoreOp(buffer, target, eviction=store.eviction)


def _dims_in_view(view: ir.Value, box: Box) -> list[int]:
    """The dimensions of `view`, a tensor or a slice of one, along which `box` runs."""
    if not is_produced_by(view, "tile.slice"):
        return list(box.dims)
    return [list(view.owner.dims).index(dim) for dim in _dims_in_view(view.owner.source, box)]
