"""Orders a parallel loop that moves a box of a tensor, so that each element is read before it is overwritten.

Copies of run-time size, transposes and atomics on regions are traced as such loops. If the two tensors may
share memory, the kernel compares the boxes when it runs, and takes the loop as it is unless they overlap.

A small box that overlaps passes whole through registers. A larger one goes in chunks, much as `memmove` does.
Addresses rise along both boxes, so an element that moves down can only overwrite an earlier one that also
moves down. Those go first to last, and then the ones that move up go last to first.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import Access, accesses, holds_ordered
from tilec.analysis.indices import Indices
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import Box, box_swept_by, label_of, loop_shape
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, GLOBAL, storage_bits
from tilec.ir.scalars import constant, i32
from tilec.ir.walk import block_of, body, is_defined_in, statements, thread_count, users, walk
from tilec.layout.index import Index, Variable, guard, variables_of
from tilec.passes.expand.builder import Builder, integer_type

#: How many elements each thread holds at once: of a box that passes whole, and of a chunk.
_MOST_HELD, _CHUNK_PER_THREAD = 128, 8


@dataclass(frozen=True)
class _Side:
    """Iteration `(i, j, ...)` is at `start + i * steps[0] + j * steps[1] + ...`, in units of 4 bits."""

    box: Box
    start: Index
    steps: list[Index]
    width: int


def order_overlapping_moves(kernel: ir.OpView) -> None:
    indices, uniformity = Indices(kernel), functools.cache(lambda: Uniformity(kernel))
    moves = []
    for loop in walk(kernel, "tile.parallel"):
        if (move := _as_move(loop)) is None:
            continue
        source, target = (box_swept_by(loop, access.op, indices) for access in move)
        if source is None or target is None or source == target or not source.dims:
            continue
        origins = [each.source for each in variables_of(source.origin + target.origin)]
        if all(
            isinstance(each, ir.Value) and not is_defined_in(each, loop) and not uniformity().varies(each)
            for each in [*origins, *loop.operands]
        ):
            moves.append((loop, move[0].op, source, target))
    for loop, load, source, target in moves:
        _guard_move(loop, load, source, target, indices)


def _as_move(loop: ir.OpView) -> tuple[Access, Access] | None:
    """The load and the store or atomic of a loop that has no other accesses, if they may alias."""
    inside = list({access.op: access for access in accesses(loop)}.values())
    if len(inside) != 2 or any(a.scope != GLOBAL or a.op.parent != loop for a in inside):
        return None
    read, write = inside
    if read.op.name != "tile.load" or write.op.name not in ("tile.store", "tile.atomic"):
        return None
    others = (op for op in statements(body(loop)) if op != write.op)
    is_plain = not any(map(holds_ordered, others)) and not any(map(users, write.op.results))
    return (read, write) if is_plain and read.may_alias(write.base) else None


def _guard_move(loop: ir.OpView, load: ir.OpView, source: Box, target: Box, indices: Indices) -> None:
    shape = loop_shape(loop, indices)
    extents = [indices.exact(extent) for extent, size in zip(loop.operands, shape, strict=True) if size > 1]
    with build.before(loop):
        is_one_pointer = source.base.owner.base == target.base.owner.base
        sides = [
            _side(box, Index() if is_one_pointer else _address(box), indices) for box in (source, target)
        ]
        branch = build.branch(_any_holds(_reasons_for_no_hazard(sides, extents), loop))
    with ir.InsertionPoint.at_block_terminator(branch.else_block), loop.location:
        if math.prod(shape) <= _MOST_HELD * thread_count(loop):
            _move_whole(loop, load, shape)
        else:
            _move_in_chunks(loop, load, shape, *_rise(loop, sides, extents))
    build.move_to_end([loop], branch.then_block)


def _address(box: Box) -> Index:
    base = box.base.owner.base
    address = base if isinstance(base.type, ir.IntegerType) else tile.PointerToIntOp(base).result
    return Index.of(Variable(address, 0, 1 << 57)) * 2


def _side(box: Box, address: Index, indices: Indices) -> _Side:
    width = storage_bits(box.base.type.element_type) // 4
    strides = [indices.exact(stride) * width for stride in box.base.owner.strides]
    start = sum((at * stride for at, stride in zip(box.origin, strides, strict=True)), address)
    return _Side(box, start, [strides[dim] for dim in box.dims], width)


def _reasons_for_no_hazard(sides: Sequence[_Side], extents: Sequence[Index]) -> list[list[Index]]:
    """Conditions, any of which shows that no iteration writes what another reads."""
    source, target = sides
    reasons = [[-extent] for extent in extents]
    for first, second in ((source, target), (target, source)):
        spans = (step * (extent - 1) for step, extent in zip(first.steps, extents, strict=True))
        reasons.append([second.start - sum(spans, first.start + first.width), *first.steps, *second.steps])
        if first.box.base == second.box.base:
            along = dict(zip(first.box.dims, extents, strict=True))
            starts = enumerate(zip(first.box.origin, second.box.origin, strict=True))
            reasons += ([b - a - along.get(dim, 1)] for dim, (a, b) in starts)
    if source.width == target.width:
        pairs = zip((source.start, *source.steps), (target.start, *target.steps), strict=True)
        reasons.append([bound for a, b in pairs for bound in (a - b, b - a)])
    return reasons


def _any_holds(conditions: Iterable[Iterable[Index]], near: ir.OpView) -> ir.Value:
    builder = Builder(block_of(near))
    return functools.reduce(arith.ori, (builder.test(guard(each)) for each in conditions))


def _move_whole(loop: ir.OpView, load: ir.OpView, shape: Sequence[int]) -> None:
    held = build.alloc(label_of(load.buffer), shape, load.buffer.type.element_type, FRAGMENT)
    for is_reading in (True, False):
        copy = tile.ParallelOp(list(loop.operands))
        with ir.InsertionPoint.at_block_terminator(block := build.empty_body(copy, len(shape))):
            _half(loop, load, list(block.arguments), held, list(block.arguments), is_reading)


def _rise(
    loop: ir.OpView, sides: Sequence[_Side], extents: Sequence[Index]
) -> tuple[ir.Value, list[ir.Value]]:
    """Iteration `(i, j, ...)` moves its element up if `offset + i * drifts[0] + j * drifts[1] + ... > 0`."""
    (source, target), builder = sides, Builder(block_of(loop))
    offset = builder.integer(Index(), 64)
    if (source.box.base, source.box.dims) == (target.box.base, target.box.dims):
        # A shift: whatever the strides, the first coordinate that differs decides.
        for dim in reversed(source.box.dims):
            shift = builder.integer(target.box.origin[dim] - source.box.origin[dim], 64)
            offset = builder.select(builder.compare("ne", shift, 0), shift, offset)
        return offset, []

    rising = [Index(-abs(source.width - target.width))]
    for side in sides:
        spans = (step * extent for step, extent in zip(side.steps[1:], extents[1:], strict=True))
        rising += (step - span for step, span in zip(side.steps, [*spans, Index(side.width)], strict=True))
    tile.AssertOp(
        _any_holds([rising], loop),
        f"`{label_of(source.box.base)}` overlaps `{label_of(target.box.base)}` in another order or type; "
        "copy it through a buffer",
    )
    drifts = [builder.integer(b - a, 64) for a, b in zip(source.steps, target.steps, strict=True)]
    return builder.integer(target.start - source.start, 64), drifts


def _move_in_chunks(
    loop: ir.OpView, load: ir.OpView, shape: Sequence[int], offset: ir.Value, drifts: Sequence[ir.Value]
) -> None:
    word, i64, size = integer_type(32), integer_type(64), thread_count(loop) * _CHUNK_PER_THREAD
    held = build.alloc(label_of(load.buffer), [size], load.buffer.type.element_type, FRAGMENT)
    counts = [arith.extsi(i64, extent) for extent in loop.operands]
    total = functools.reduce(arith.muli, counts)
    last = arith.trunci(word, arith.divui(arith.subi(total, constant(1, i64)), constant(size, i64)))

    for moves_up, direction in enumerate((arith.CmpIPredicate.sle, arith.CmpIPredicate.sgt)):
        with build.serial(i32(0), arith.addi(last, i32(1))) as chunks:
            chunk = arith.subi(last, chunks.induction_variable) if moves_up else chunks.induction_variable
            first = arith.muli(arith.extsi(i64, chunk), constant(size, i64))
            for is_reading in (True, False):
                with build.parallel([size]) as (_, slot):
                    number = arith.addi(first, arith.extsi(i64, slot[0]))
                    point = _unflatten(number, counts)
                    long = itertools.compress(point, (each > 1 for each in shape))
                    rise = functools.reduce(arith.addi, map(arith.muli, long, drifts), offset)
                    is_its_turn = arith.cmpi(direction, rise, constant(0, i64))
                    is_inside = arith.cmpi(arith.CmpIPredicate.slt, number, total)
                    with build.when(arith.andi(is_inside, is_its_turn)):
                        variables = [arith.trunci(word, each) for each in point]
                        _half(loop, load, variables, held, slot, is_reading)


def _unflatten(number: ir.Value, extents: Sequence[ir.Value]) -> list[ir.Value]:
    point = []
    for extent in reversed(extents[1:]):
        point.append(arith.remui(number, extent))
        number = arith.divui(number, extent)
    return [number, *reversed(point)]


def _half(
    loop: ir.OpView,
    load: ir.OpView,
    variables: Sequence[ir.Value],
    held: ir.Value,
    slot: Sequence[ir.Value],
    is_reading: bool,
) -> None:
    """Emits an iteration of `loop` up to its load, or from there on. The element waits in `held`."""
    mapping = dict(zip(body(loop).arguments, variables, strict=True))
    if is_reading:
        tile.StoreOp(build.recompute(load.result, loop, mapping), held, slot)
        return
    mapping[load.result] = build.load(held, slot)
    for op in statements(body(loop)):
        if op != load:
            build.clone(op, mapping)
