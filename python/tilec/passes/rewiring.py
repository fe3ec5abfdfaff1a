"""Rewrites that several passes share."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.views import VIEWS, base_of, chain, is_clipped, label_of
from tilec.errors import UnsupportedError
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, SHARED, scope_of, shape_of
from tilec.ir.context import source_line
from tilec.ir.layouts import set_panel_bytes, shared_layout
from tilec.ir.scalars import constant, convert, i32
from tilec.ir.walk import walk
from tilec.layout.shared import LINE_BYTES, PERIOD_ROWS


def rebased(view: ir.Value, base: ir.Value) -> ir.Value:
    """Builds the same view of another buffer, which has the same shape and may have another scope."""
    for op in reversed(chain(view)):
        type = op.result.type
        if op.name != "tile.registers":
            type = ir.MemRefType.get(type.shape, type.element_type, memory_space=base.type.memory_space)
        elif scope_of(base) != FRAGMENT:
            raise UnsupportedError(
                f"this names the registers of `{label_of(view)}`, which other threads also use here; "
                "give them a copy in a shared buffer",
                source_line(op.location),
            )
        attributes = dict(op.attributes.items())
        base = ir.Operation.create(op.name, [type], [base, *list(op.operands)[1:]], attributes).result
    return base


def unclipped(view: ir.Value) -> ir.Value:
    """Builds the same view of a tensor without its clips."""
    if not is_clipped(view):
        return view
    source = unclipped(view.owner.source)
    return (
        source
        if view.owner.name == "tile.clip"
        else build.clone(view.owner, {view.owner.source: source}).result
    )


def is_before_clips(view: ir.Value, element: Sequence[ir.Value]) -> ir.Value:
    """Builds the test that no clip cuts off that element of `view`."""
    i64, test = ir.IntegerType.get_signless(64), constant(1, ir.IntegerType.get_signless(1))

    def wide(value: ir.Value) -> ir.Value:
        return convert(value, value.type, i64)

    place = [*map(wide, element)]
    for op in chain(view):
        if op.name == "tile.slice":
            offsets, place = dict(zip(op.dims, place, strict=True)), [*map(wide, op.origin)]
            for dim, offset in offsets.items():
                place[dim] = arith.addi(place[dim], offset)
        elif op.name == "tile.clip":
            test = arith.andi(test, arith.cmpi(arith.CmpIPredicate.slt, place[op.dim.value], wide(op.end)))
    return test


def is_full(view: ir.Value) -> ir.Value:
    """Builds the test that no clip cuts off any of a slice."""
    return is_before_clips(view, [i32(extent - 1) for extent in shape_of(view)])


@contextlib.contextmanager
def in_place_of(op: ir.OpView, view: ir.Value) -> Iterator[ir.Value]:
    """Builds what replaces `op`, on the yielded `view`. If that is clipped, `op` stays for partial tiles."""
    if not is_clipped(view):
        with build.before(op):
            yield view
        op.erase()
        return
    with build.before(op):
        branch = build.branch(is_full(view))
    with ir.InsertionPoint.at_block_terminator(branch.then_block), op.location:
        yield unclipped(view)
    build.move_to_end([op], branch.else_block)


def redirect(statement: ir.OpView, old: ir.Value, new: ir.Value) -> None:
    """Makes `statement` access `new` wherever it accesses `old`."""
    for op in walk(statement):
        for number, operand in enumerate(op.operands):
            if op.name not in VIEWS and isinstance(operand.type, ir.MemRefType) and base_of(operand) == old:
                with build.before(op):
                    op.operands[number] = rebased(operand, new)


def temporary(like: ir.Value, scope: str, element: ir.Type | None = None) -> ir.Value:
    """A new buffer with the shape and label of `like`."""
    buffer = build.alloc(label_of(like), shape_of(like), element or like.type.element_type, scope)
    if scope == SHARED:
        swizzle(buffer)
    return buffer


def swizzle(buffer: ir.Value) -> None:
    """Swizzles a shared buffer whose columns would fall into few banks, where that costs no padding."""
    layout = shared_layout(buffer)
    if scope_of(buffer) == SHARED and len(layout.shape) >= 2 and layout.shape[-2] % PERIOD_ROWS == 0:
        panel_bits = math.gcd(layout.shape[-1] * layout.element_bits, 8 * LINE_BYTES)
        if panel_bits >= 4 * LINE_BYTES:
            set_panel_bytes(buffer, panel_bits // 8)


def route_through(op: ir.OpView, operand: int, buffer: ir.Value, reads: bool, writes: bool) -> None:
    """Makes `op` use `buffer` in place of an operand, with copies in and out."""
    original = op.operands[operand]
    op.operands[operand] = buffer
    if reads:
        with build.before(op):
            tile.CopyOp(original, buffer)
    if writes:
        with build.after(op):
            tile.CopyOp(buffer, original)


def with_clear(gemm: ir.OpView, condition: ir.Value) -> ir.OpView:
    """Builds a replacement for `gemm` that clears its accumulator if `condition` holds."""
    replacement = tile.GemmOp(
        gemm.a,
        gemm.b,
        gemm.c,
        clear=condition,
        scale_a=gemm.scale_a,
        scale_b=gemm.scale_b,
        k_start=gemm.k_start,
        metadata=gemm.metadata,
    )
    for name, attribute in gemm.attributes.items():
        if name != "operandSegmentSizes":
            replacement.attributes[name] = attribute
    return replacement


def within_grid(value: ir.Value, extent: ir.Value) -> ir.Value:
    """Changes nothing, but lets the range analysis see that `value` is in the grid."""
    return arith.maxsi(arith.minsi(value, arith.subi(extent, i32(1))), i32(0))
