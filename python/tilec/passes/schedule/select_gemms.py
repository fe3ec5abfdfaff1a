"""Chooses each gemm's instruction, and gives its operands the layouts that the instruction needs."""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import manual_copies
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import is_sparse
from tilec.analysis.indices import Indices
from tilec.analysis.shared_memory import most_bytes, shared_buffers
from tilec.analysis.views import accessors, base_of, box_of, is_whole_fragment, label_of
from tilec.ir import build
from tilec.ir.buffers import (
    FRAGMENT,
    LOCAL,
    SHARED,
    enum_case,
    scope_of,
    shape_of,
    storage_bits,
)
from tilec.ir.layouts import distributed_layout, set_distributed_layout, set_panel_bytes, shared_layout
from tilec.ir.scalars import constant, i32, multiply_add
from tilec.ir.walk import walk
from tilec.layout.distributed import Distributed
from tilec.layout.shared import CHUNK_BYTES, Swizzle
from tilec.passes.rewiring import route_through, swizzle, temporary
from tilec.passes.settings import Settings
from tilec.passes.target import MOST_REGISTERS, GemmPlan


def select_gemms(kernel: ir.OpView, settings: Settings) -> None:
    """Afterwards a gemm's fragments are whole and have their layouts, and every shared buffer has its own.

    A need belongs to a use, not to a buffer: a fragment that already has another layout is copied.
    """
    indices = Indices(kernel)
    gemms = walk(kernel, "tile.gemm")
    # If each warp has whole rows, then an accumulator can be the next A and rows reduce within a warp.
    wants_rows = walk(kernel, "tile.reduce") or any(scope_of(gemm.a) == FRAGMENT for gemm in gemms)
    declined = []
    for gemm in gemms:
        policy = enum_case(gemm.policy) if "policy" in gemm.attributes else "square"
        policy = "rows" if wants_rows and policy == "square" else policy
        try:
            plan = settings.target.plan_gemm(gemm, policy, indices)
            if _share_spilled_operands(gemm, plan, kernel, settings):
                plan = settings.target.plan_gemm(gemm, policy, indices)
        except Declined as reason:
            build.remark(gemm, f"this gemm uses no matrix instruction, because {reason}")
            declined.append(gemm)
            continue
        gemm.attributes["instruction"] = ir.StringAttr.get(plan.instruction)
        gemm.attributes["warps"] = ir.DenseI64ArrayAttr.get(list(plan.warps))
        if plan.is_async:
            gemm.attributes["async"] = ir.UnitAttr.get()
        if plan.metadata is not None:
            _require_layout(gemm, len(gemm.operands) - 1, plan.metadata)
        for number, need in reversed(list(enumerate(plan.needs))):
            if isinstance(need, Distributed):
                _require_layout(gemm, number, need)
            elif need is not None:
                _limit_panels(
                    base_of(gemm.operands[number]), *(need if isinstance(need, Swizzle) else [need])
                )

    for gemm in declined:
        _multiply_by_elements(gemm)
    for buffer in shared_buffers(kernel):
        if "layout" in buffer.owner.attributes:
            for assembly in accessors(buffer, "tile.inline_asm", "tile.inlined_call"):
                message = (
                    f"a gemm has `{label_of(buffer)}` swizzled, so only aligned runs of 16 bytes are adjacent"
                )
                build.remark(assembly, message)
        # These find all the elements from one address.
        elif not accessors(buffer, "tile.copy_scales", "tile.inline_asm", "tile.inlined_call"):
            swizzle(buffer)
    for _, _, view in manual_copies(kernel):
        # TMA moves whole panels.
        if (box := box_of(view, indices)) and shared_layout(box.base).panel_bytes:
            columns = math.gcd(box.extents[-1], box.origin[-1].multiple)
            _limit_panels(box.base, columns * shared_layout(box.base).pitch_bits // 8)
    for gemm in filter(is_sparse, walk(kernel, "tile.gemm")):
        _keep_steps_in_panels(gemm)


def _keep_steps_in_panels(gemm: ir.OpView) -> None:
    """A sparse instruction takes four chunks of a row of B, which may be in one panel or unswizzled."""
    if "async" in gemm.attributes and "transpose_b" in gemm.attributes:
        buffer = base_of(gemm.b)
        if shared_layout(buffer).panel_bytes == 2 * CHUNK_BYTES:
            _limit_panels(buffer, CHUNK_BYTES)


def _share_spilled_operands(gemm: ir.OpView, plan: GemmPlan, kernel: ir.OpView, settings: Settings) -> bool:
    """Moves to shared memory each operand that is too large for several warps to hold copies of."""
    has_moved = False
    for number, need in enumerate(plan.needs[:2]):
        view = gemm.operands[number]
        if not isinstance(need, Distributed) or need.copies == 1:
            continue
        bits = storage_bits(view.type.element_type)
        is_spilled = need.register_count * bits // 32 >= MOST_REGISTERS
        size_bytes = math.prod(shape_of(view)) * bits // 8
        if is_spilled and most_bytes(kernel) + size_bytes <= settings.target.shared_bytes:
            build.remark(gemm, f"`{label_of(view)}` passes through shared memory, to reach every warp")
            with build.before(gemm):
                buffer = build.alloc(label_of(view), shape_of(view), view.type.element_type, SHARED)
            route_through(gemm, number, buffer, reads=True, writes=False)
            has_moved = True
    return has_moved


def _require_layout(gemm: ir.OpView, operand: int, layout: Distributed) -> None:
    view, is_accumulator = gemm.operands[operand], operand == 2
    is_also_accumulator = not is_accumulator and base_of(view) == base_of(gemm.c)
    if (
        is_also_accumulator
        or not is_whole_fragment(view)
        or distributed_layout(view.owner) not in (None, layout)
    ):
        with build.before(gemm):
            view = temporary(view, FRAGMENT)
        route_through(gemm, operand, view, reads=True, writes=is_accumulator)
    set_distributed_layout(view.owner, layout)


def _limit_panels(
    buffer: ir.Value, widest_bytes: int, chunk_bytes: int = CHUNK_BYTES, is_padded: bool = False
) -> None:
    """An instruction that needs wide chunks has no other choice, so they prevail."""
    if is_padded:
        buffer.owner.attributes["unpacked"] = ir.UnitAttr.get()
    layout = shared_layout(buffer)
    if chunk_bytes > CHUNK_BYTES:
        set_panel_bytes(buffer, widest_bytes, chunk_bytes)
    elif len(layout.shape) >= 2 and layout.chunk_bytes == CHUNK_BYTES:
        bits = math.gcd(layout.shape[-1] * layout.pitch_bits, 8 * widest_bytes, 8 * (layout.panel_bytes or 0))
        if bits >= 8 * CHUNK_BYTES:
            set_panel_bytes(buffer, bits // 8)


def _multiply_by_elements(gemm: ir.OpView) -> None:
    """Replaces a gemm by multiplications and additions, which work for any types and any threads."""
    stored = gemm.c.type.element_type
    is_float = isinstance(stored, ir.FloatType)
    with build.before(gemm), build.parallel(shape_of(gemm.c)) as (_, (row, column)):
        wide = ir.F32Type.get() if is_float and stored.width < 32 else stored
        total = build.alloc(label_of(gemm.c), [], wide, LOCAL)
        start = build.load(gemm.c, [row, column], wide)
        if gemm.clear is not None:
            start = arith.select(gemm.clear, constant(0, wide), start)
        tile.StoreOp(start, total, [])
        transposed = ["transpose_a" in gemm.attributes, "transpose_b" in gemm.attributes]
        with build.serial(i32(0), i32(shape_of(gemm.a)[not transposed[0]])) as loop:
            k = loop.induction_variable
            a = build.load(gemm.a, [k, row] if transposed[0] else [row, k], wide)
            b = build.load(gemm.b, [column, k] if transposed[1] else [k, column], wide)
            tile.StoreOp(multiply_add(a, b, build.load(total, [])), total, [])
        tile.StoreOp(build.load(total, [], stored), gemm.c, [row, column])
    gemm.erase()
