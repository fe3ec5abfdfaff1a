"""Swaps a gemm's operands where that lets it use wgmma, and wgmma is estimated to be faster.

wgmma takes rows by the 64 but columns by the 8, and only A may be in registers. So a gemm with few rows, or
with B in a fragment, may still run as its transpose:

    C += A @ B      becomes      C.T += B.T @ A.T

The accumulator keeps its shape, and only gets a transposed layout. Gemms with the same number of rows pass
results and row vectors to each other, which is cheap only between like layouts. So they swap together.
"""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import is_sparse, is_tf32_gemm
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.shared_memory import most_bytes
from tilec.analysis.views import accessors, is_whole_fragment, label_of
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, SHARED, scope_of, shape_of, storage_bits
from tilec.ir.layouts import STATED
from tilec.ir.scalars import is_narrow_float
from tilec.ir.walk import COUNTED_LOOPS, enclosing, is_inside, parents, threads_of, walk
from tilec.layout.shared import LINE_BYTES
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import limits_of
from tilec.targets.nvidia.warp import mma
from tilec.targets.nvidia.warp.partitions import shows_registers
from tilec.targets.nvidia.wgmma import mma_async

#: The fence and the barrier between a store to shared memory and a wgmma that reads it.
_HAND_OVER_CYCLES = 60
#: What a loop of unknown length counts for.
_USUAL_TRIPS = 16


def swap_operands(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that gemms have no instructions yet."""
    if not (settings.options.operand_swapping and limits_of(settings).has_wgmma) or shows_registers(kernel):
        return
    families: dict[tuple[int, range], list[ir.OpView]] = {}
    for gemm in walk(kernel, "tile.gemm"):
        families.setdefault((shape_of(gemm.c)[0], threads_of(gemm)), []).append(gemm)
    for gemms in families.values():
        indices = Indices(kernel)
        if all(_is_free(gemm) and not _suits_wgmma(gemm, indices) for gemm in gemms):
            _swap_if_faster(gemms, indices, settings)


def _is_free(gemm: ir.OpView) -> bool:
    """Whether it is a plain gemm, and the layouts of its fragments are the compiler's to choose."""
    if "manual" in gemm.attributes or is_sparse(gemm) or gemm.scale_a is not None or is_tf32_gemm(gemm):
        return False
    # wgmma keeps fewer bits than mma.sync does of a 16-bit sum, and of one of 8-bit floats.
    if gemm.c.type.element_type.width < 32 or is_narrow_float(gemm.a.type.element_type):
        return False
    fragments = [view for view in (gemm.a, gemm.b) if scope_of(view) != SHARED] + [gemm.c]
    return len({*fragments}) == len(fragments) and all(
        is_whole_fragment(each) and STATED not in each.owner.attributes and each.owner.layout is None
        for each in fragments
    )


def _suits_wgmma(gemm: ir.OpView, indices: Indices) -> bool:
    try:
        mma_async.plan(gemm, indices)
    except Declined:
        return False
    return True


def _swap_if_faster(gemms: list[ir.OpView], indices: Indices, settings: Settings) -> None:
    """Builds the swapped gemms, and then erases either those or the originals."""
    shared: dict[ir.Value, ir.Value] = {}
    for fragment in dict.fromkeys(gemm.a for gemm in gemms if scope_of(gemm.a) == FRAGMENT):
        with build.after(fragment.owner):
            type = fragment.type
            shared[fragment] = build.alloc(label_of(fragment), type.shape, type.element_type, SHARED)
    copies = [_copy_before(gemm, shared[gemm.a]) for gemm in gemms if gemm.a in shared]
    swapped = [_swapped(gemm, shared.get(gemm.a, gemm.a)) for gemm in gemms]
    try:
        _check_pays(gemms, swapped, copies, indices, settings)
        losers = gemms
    except Declined:
        losers = [*swapped, *copies, *(buffer.owner for buffer in shared.values())]
    for op in losers:
        op.erase()


def _swapped(gemm: ir.OpView, a: ir.Value) -> ir.OpView:
    with build.before(gemm):
        transposes = {"transpose_a": not gemm.transpose_b, "transpose_b": not gemm.transpose_a}
        return tile.GemmOp(gemm.b, a, gemm.c, clear=gemm.clear, transpose_c=True, **transposes)


def _copy_before(gemm: ir.OpView, buffer: ir.Value) -> ir.OpView:
    """Copies A to `buffer`, outside the loops that leave it as it is."""
    place = gemm
    others = [op for op in accessors(gemm.a) if op.name != "tile.gemm" or op.c == gemm.a]
    while (loop := place.parent.opview).name in COUNTED_LOOPS:
        if any(is_inside(op, loop) for op in (*others, gemm.a.owner)):
            break
        place = loop
    with build.before(place, gemm.location):
        return tile.CopyOp(gemm.a, buffer)


def _check_pays(
    gemms: list[ir.OpView],
    swapped: list[ir.OpView],
    copies: list[ir.OpView],
    indices: Indices,
    settings: Settings,
) -> None:
    after = sum(_runs(gemm) * mma_async.cycles(gemm, mma_async.plan(gemm, indices).warps) for gemm in swapped)
    plans = [mma.plan(gemm, "square") for gemm in gemms]
    before = sum(_runs(gemm) * mma.cycles(gemm, plan) for gemm, plan in zip(gemms, plans, strict=True))
    copying = sum(_runs(copy) * (_HAND_OVER_CYCLES + _bytes(copy.target) / LINE_BYTES) for copy in copies)
    # Warps that share their rows have to pass A to each other too.
    before, after = before + copying * all(plan.warps[1] > 1 for plan in plans), after + copying
    kernel, ratio = enclosing(gemms[0], "tile.kernel"), f"{after / before:.0%} of the time of mma.sync"
    if after >= before:
        build.remark(gemms[0], f"this gemm's operands are not swapped, because wgmma would take {ratio}")
        raise Declined("it does not pay")
    if copies and most_bytes(kernel) > settings.target.shared_bytes:
        raise Declined("shared memory has no room for A")
    for gemm in swapped:
        build.remark(gemm, f"this gemm's operands are swapped for wgmma, which should take {ratio}")


def _runs(op: ir.OpView) -> int:
    return math.prod(trip_count(each) or _USUAL_TRIPS for each in parents(op) if each.name in COUNTED_LOOPS)


def _bytes(view: ir.Value) -> int:
    return math.prod(shape_of(view)) * storage_bits(view.type.element_type) // 8
