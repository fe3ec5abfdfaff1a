"""Rewrites that several passes share."""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.views import VIEWS, base_of, chain, label_of
from tilec.errors import UnsupportedError
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, SHARED, scope_of, shape_of
from tilec.ir.context import source_line
from tilec.ir.layouts import set_panel_bytes, shared_layout
from tilec.ir.scalars import i32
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
    )
    for name, attribute in gemm.attributes.items():
        if name != "operandSegmentSizes":
            replacement.attributes[name] = attribute
    return replacement


def within_grid(value: ir.Value, extent: ir.Value) -> ir.Value:
    """Changes nothing, but lets the range analysis see that `value` is in the grid."""
    return arith.maxsi(arith.minsi(value, arith.subi(extent, i32(1))), i32(0))
