"""The 64 bits with which wgmma and tcgen05 find an operand in shared memory."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, nv
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import must_stay_exact
from tilec.analysis.indices import Indices
from tilec.analysis.views import box_of, label_of, locate
from tilec.ir.buffers import shape_of
from tilec.layout.index import Index, Variable
from tilec.layout.shared import CHUNK_BYTES, LINE_BYTES, PERIOD_ROWS, WIDE_CHUNK_BYTES, SharedLayout, Swizzle
from tilec.passes.expand.builder import Builder, integer_type
from tilec.passes.expand.kernel import Frame, lowered_type
from tilec.passes.expand.memory import SharedMemory, address_of


@dataclass(frozen=True)
class Format:
    """The bits that differ between generations: those that are always set, and those for each swizzle."""

    fixed: int
    modes: Mapping[Swizzle, int]


_PANEL_MODES = {Swizzle(16): 0, Swizzle(128): 1 << 62, Swizzle(64): 2 << 62, Swizzle(32): 3 << 62}
WGMMA = Format(0, _PANEL_MODES)
TCGEN05 = Format(1 << 46, _PANEL_MODES | {Swizzle(LINE_BYTES, WIDE_CHUNK_BYTES): 1 << 61})


def atom(is_mn_major: bool, element_bits: int, *runs: int) -> Swizzle:
    """The widest swizzle whose panels divide all the `runs`, which count elements along a row.

    Panels of 16 bytes are the form that the ISA calls interleaved, or unswizzled.
    """
    panel_bytes = math.gcd(8 * LINE_BYTES, *(run * element_bits for run in runs)) // 8
    if is_mn_major and element_bits == 32:
        if panel_bytes < LINE_BYTES:
            raise Declined(f"has 32-bit rows along M or N that are not multiples of {LINE_BYTES} bytes")
        return Swizzle(LINE_BYTES, WIDE_CHUNK_BYTES)
    if panel_bytes < CHUNK_BYTES:
        raise Declined(f"is not aligned to {CHUNK_BYTES} bytes")
    return Swizzle(panel_bytes)


def fields(format: Format, layout: SharedLayout, is_mn_major: bool) -> int:
    """All of a descriptor but its address. Distances count units of 16 bytes."""
    width = layout.panel_bytes
    assert width is not None
    to_next_rows = PERIOD_ROWS * CHUNK_BYTES // layout.chunk_bytes * width
    to_next_panel = layout.panel_rows * width
    is_swapped = is_mn_major and width == CHUNK_BYTES
    leading, stride = (to_next_rows, to_next_panel) if is_swapped else (to_next_panel, to_next_rows)
    return (
        format.fixed
        | leading >> 4 << 16
        | stride >> 4 << 32
        | format.modes[Swizzle(width, layout.chunk_bytes)]
    )


def is_mn_major(gemm: ir.OpView, operand: str) -> bool:
    """Whether the operand's rows run along M or N instead of K."""
    return ("transpose_a" in gemm.attributes) if operand == "a" else ("transpose_b" not in gemm.attributes)


def swizzle_for(
    gemm: ir.OpView, operand: str, extent: int, indices: Indices, is_padded: bool = False
) -> Swizzle:
    """Each instruction's part, `extent` long in M or N, has to start at a panel's edge."""
    view, is_transposed = getattr(gemm, operand), is_mn_major(gemm, operand)
    try:
        if must_stay_exact(gemm, view):
            raise Declined("would have to hold TF32, but has other uses, which need it exact")
        box = box_of(view, indices)
        if box is None or box.dims != (len(box.origin) - 2, len(box.origin) - 1):
            raise Declined("is not a box in the last two dimensions of its buffer")
        if not box.origin[-2].is_multiple_of(PERIOD_ROWS):
            raise Declined(f"is not aligned to {PERIOD_ROWS} rows")
        runs = shape_of(box.base)[-1], box.origin[-1].multiple, extent if is_transposed else 0
        bits = 8 if is_padded else view.type.element_type.width
        return atom(is_transposed, bits, *runs)._replace(is_padded=is_padded)
    except Declined as reason:
        raise Declined(f"`{label_of(view)}` {reason}") from None


def describe(frame: Frame, format: Format, gemm: ir.OpView, operand: str, mn: Index, k: int) -> ir.Value:
    """Describes the operand from row or column `mn` and depth `k` on."""
    kernel, view, is_transposed = frame.kernel, getattr(gemm, operand), is_mn_major(gemm, operand)
    start = Variable("start along M or N", 0, max(shape_of(view)))
    at = [Index(k), Index.of(start)] if is_transposed else [Index.of(start), Index(k)]
    memory = SharedMemory(kernel, locate(view, at, kernel.indices), lowered_type(view.type.element_type))
    frame = frame.child({start.source: mn})
    offset = memory.offset_of(frame, memory.coordinates(frame), swizzle=False)
    # Descriptors that differ by a constant share the rest, if that is itself an address in the buffer.
    common = offset.varying if min(offset.varying.low, offset.constant) >= 0 else offset
    position = common // (memory.unit.width // memory.type.width)
    builder, pointer = kernel.builder, address_of(kernel, memory.array(frame), position)
    rest = fields(format, memory.layout, is_transposed)
    first = builder.once((gemm, pointer, rest), lambda: _low_word(builder, pointer, rest))
    low = builder.arithmetic("addi", first, (offset - common).constant * memory.type.width // 128)
    return _join(builder, low, rest)


def describe_lines(frame: Frame, view: ir.Value) -> ir.Value:
    """Describes the bytes from the start of `view` as rows of 16."""
    kernel, origin = frame.kernel, [Index()] * len(shape_of(view))
    memory = SharedMemory(kernel, locate(view, origin, kernel.indices), lowered_type(view.type.element_type))
    pointer = address_of(kernel, memory.array(frame), memory.offset(frame))
    lines = SharedLayout((PERIOD_ROWS, CHUNK_BYTES), 8, CHUNK_BYTES)
    rest = fields(TCGEN05, lines, is_mn_major=False)
    return _join(kernel.builder, _low_word(kernel.builder, pointer, rest), rest)


def _low_word(builder: Builder, pointer: ir.Value, rest: int) -> ir.Value:
    """It is pinned, or LLVM would hoist every descriptor that derives from this one into a register."""
    address = llvm.PtrToIntOp(integer_type(32), pointer).result
    units = builder.arithmetic("andi", builder.arithmetic("shrui", address, 4), 0x3FFF)
    word = builder.arithmetic("ori", units, rest & 0xFFFFFFFF)
    return builder.unpack(nv.pin(builder.pack([word] * 4)))[0]


def _join(builder: Builder, low: ir.Value, rest: int) -> ir.Value:
    """Only the low word varies. If it were added to in 64 bits, ptxas would often compute the carry."""
    return builder.arithmetic("ori", builder.resize(low, 64), rest >> 32 << 32)
