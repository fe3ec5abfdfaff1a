"""Gemms by wgmma, in which a warpgroup multiplies asynchronously, from descriptors of shared memory."""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec._mlir.dialects import nv, nvvm
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import is_sparse, is_tf32_gemm, must_stay_exact, product_shape
from tilec.analysis.indices import Indices
from tilec.analysis.views import accessors, base_of, label_of, overwrites
from tilec.ir.buffers import FRAGMENT, scope_of
from tilec.ir.partitions import is_in_group, roles
from tilec.ir.scalars import constant_value
from tilec.ir.walk import LOOPS, block_of, enclosing, parents, thread_count, threads_of
from tilec.layout.distributed import Distributed
from tilec.layout.index import Index
from tilec.layout.shared import LINE_BYTES, Swizzle
from tilec.passes.expand.builder import Builder, integer_type
from tilec.passes.expand.kernel import Frame, Kernel
from tilec.passes.expand.operands import load_operand
from tilec.passes.target import GemmPlan
from tilec.targets.nvidia import descriptors
from tilec.targets.nvidia.descriptors import is_mn_major
from tilec.targets.nvidia.limits import MAX_THREADS, REGISTERS_PER_SM, WARP, WARPGROUP
from tilec.targets.nvidia.warp.fragments import TILE_M, TILE_N, Tiling, ptx_type
from tilec.targets.nvidia.warp.metadata import Metadata
from tilec.targets.nvidia.warp.partitions import expected_warps

INSTRUCTION = "wgmma"
_WARPS = WARPGROUP // WARP
_M = _WARPS * TILE_M
_MAX_N = 256
_K_BYTES = 32
#: From a gemm's start to the end of the wait for it, besides its work.
_LATENCY_CYCLES = 60
#: What ptxas 13.0 needs for one instruction besides its accumulator: 26, and 4 for A.
_OTHER_REGISTERS = 32

#: For each element type: the family whose members may be mixed, and the accumulator types.
_TYPES = {
    "f16": ("f16", ("f32", "f16")),
    "bf16": ("bf16", ("f32",)),
    "f32": ("tf32", ("f32",)),
    "f8E4M3FN": ("fp8", ("f32", "f16")),
    "f8E5M2": ("fp8", ("f32", "f16")),
    "i8": ("int8", ("i32",)),
    "ui8": ("int8", ("i32",)),
}


def _instruction_n(tiling: Tiling) -> int:
    """The widest instruction that divides a warpgroup's columns, and fits beside a producer."""
    columns, is_integer = TILE_N * tiling.tiles_n, isinstance(tiling.gemm.c.type.element_type, ir.IntegerType)
    kernel = enclosing(tiling.gemm, "tile.kernel")
    threads = thread_count(kernel) + (0 if is_in_group(tiling.gemm) and not roles(kernel) else WARPGROUP)
    registers = REGISTERS_PER_SM // min(threads, MAX_THREADS) // 8 * 8
    sizes = (n for n in range(_MAX_N, 0, -TILE_N) if not is_integer or n <= 32 or n % 16 == 0)
    return next(n for n in sizes if columns % n == 0 and n // 2 + _OTHER_REGISTERS <= registers)


def registers_at_entry(gemm: ir.OpView) -> int:
    """ptxas refuses a kernel that starts with fewer than this, whatever `setmaxnreg` adds later."""
    if gemm.instruction.value != INSTRUCTION:
        return 0
    return _instruction_n(Tiling.chosen_for(gemm, 1, _WARPS)) // 2 + _OTHER_REGISTERS


def plan(gemm: ir.OpView, indices: Indices) -> GemmPlan:
    """Raises `Declined` if wgmma cannot run the gemm."""
    a, b, c = (str(view.type.element_type) for view in (gemm.a, gemm.b, gemm.c))
    if a not in _TYPES or b not in _TYPES or _TYPES[a][0] != _TYPES[b][0] or c not in _TYPES[a][1]:
        raise Declined(f"it has no form for {a} times {b} into {c}")
    if scope_of(gemm.b) == FRAGMENT:
        raise Declined("B is not in shared memory")
    (m, n), (groups, spare) = product_shape(gemm), divmod(thread_count(gemm), WARPGROUP)
    if spare or threads_of(gemm).start % WARPGROUP:
        raise Declined(f"{thread_count(gemm)} threads are not whole warpgroups")
    # Dividing M is best, since a warpgroup reads all of its part of B for each 64 rows.
    groups_m = math.gcd(groups, m // _M)
    if m % _M or n % (TILE_N * groups // groups_m):
        raise Declined(f"{groups} x {_M} rows by a multiple of {TILE_N} columns do not tile {m} x {n}")
    tiling = Tiling(gemm, _WARPS * groups_m, groups // groups_m, 32 // gemm.a.type.element_type.width)
    if expected := expected_warps(gemm, _WARPS * groups, together=_WARPS):
        tiling = Tiling(gemm, *expected, tiling.per_word, team=_WARPS)
    if tiling.k % tiling.tile_k:
        raise Declined(f"K is not a multiple of {tiling.spread * tiling.tile_k}")

    is_exact = must_stay_exact(gemm, gemm.a)
    a_needs: Distributed | Swizzle = (
        tiling.a() if scope_of(gemm.a) == FRAGMENT or is_exact else _swizzle(gemm, "a", _M, indices)
    )
    b_needs = _swizzle(gemm, "b", _instruction_n(tiling), indices)
    return GemmPlan(
        INSTRUCTION,
        True,
        (tiling.warps_m, tiling.warps_n),
        (a_needs, b_needs, tiling.accumulator()),
        Metadata(tiling).layout() if is_sparse(gemm) else None,
    )


def tiling_of(gemm: ir.OpView) -> Tiling:
    """How the warps divide a gemm that has its instruction."""
    return Tiling.chosen_for(gemm, 32 // gemm.a.type.element_type.width, _WARPS)


def cycles(gemm: ir.OpView, warps: tuple[int, int]) -> float:
    """About how long an SM takes over the gemm: to multiply, or to read shared memory if that is longer."""
    tiling = Tiling(gemm, *warps, 32 // gemm.a.type.element_type.width)
    n, rows_read = _instruction_n(tiling), 0 if scope_of(gemm.a) == FRAGMENT else _M
    count = math.prod(product_shape(gemm)) // (_M * n) * tiling.tiles_k
    return _LATENCY_CYCLES + count * max(n / 2, (rows_read + n) * _K_BYTES / LINE_BYTES)


def _swizzle(gemm: ir.OpView, operand: str, extent: int, indices: Indices) -> Swizzle:
    view = getattr(gemm, operand)
    if is_mn_major(gemm, operand) and view.type.element_type.width != 16:
        raise Declined(
            f"the rows of `{label_of(view)}` do not run along K, which only 16-bit types may do without"
        )
    return descriptors.swizzle_for(gemm, operand, extent, indices)


def _outlasts_a_step(gemm: ir.OpView, operand: ir.Value, indices: Indices) -> bool:
    """Whether `operand` is a fragment that the loop around the gemm does not set anew each time."""
    if scope_of(operand) != FRAGMENT or (loop := enclosing(gemm, *LOOPS)) is None:
        return False
    fragment = base_of(operand)
    around = [block_of(op) for op in (gemm, *parents(gemm, loop))]
    writers = (enclosing(op, "tile.parallel") for op in accessors(fragment, "tile.store"))
    return not any(op and block_of(op) in around and overwrites(op, fragment, indices) for op in writers)


def _all_lanes(builder: Builder) -> ir.Value:
    kind, true = ir.Attribute.parse("#nvvm<vote_sync_kind ballot>"), builder.constant(1, integer_type(1))
    return nvvm.VoteSyncOp(integer_type(32), builder.i32(-1), true, kind).result


def expand(kernel: Kernel, gemm: ir.OpView, frame: Frame, warp: Index) -> None:
    """`warp` is the warp's number, in a form that ptxas knows to be the same in all its lanes."""
    builder, element = kernel.builder, gemm.a.type.element_type
    tiling = tiling_of(gemm)
    n, columns, steps = _instruction_n(tiling), TILE_N * tiling.tiles_n, range(tiling.tiles_k)
    first_row = warp % tiling.warps_m // _WARPS * _M * (tiling.tiles_m if tiling.team else 1)
    first_column = warp // tiling.warps_m * columns

    # ptxas 12.9 and 13.0 may give the registers of an A that a loop does not change to another wgmma's A. So
    # each step takes a copy, through a vote that ptxas can neither fold nor hoist.
    in_registers = [gemm.a, gemm.metadata] if is_sparse(gemm) else [gemm.a]
    lasting = [each for each in in_registers if _outlasts_a_step(gemm, each, kernel.indices)]
    ones = _all_lanes(builder) if lasting else None

    def pinned(words: ir.Value, operand: ir.Value) -> ir.Value:
        if operand in lasting:
            words = builder.pack([builder.arithmetic("andi", word, ones) for word in builder.unpack(words)])
        return nv.pin(words)

    def a_operand(tile: int, step: int) -> ir.Value:
        if scope_of(gemm.a) != FRAGMENT:
            return descriptors.describe(
                frame,
                descriptors.WGMMA,
                gemm,
                "a",
                first_row + tile * tiling.tile_step,
                step * tiling.tile_k,
            )
        size = 4 * tiling.per_word
        first = (tile * tiling.tiles_k + step) * size
        values = load_operand(kernel, frame, gemm.a, tiling.a(), range(first, first + size), element)
        if is_tf32_gemm(gemm):
            values = kernel.instructions.tf32_operands(values)
        return pinned(builder.bitcast(builder.pack(values), ir.VectorType.get([4], integer_type(32))), gemm.a)

    # Everything that the instructions read is computed before the fence.
    a = {(tile, step): a_operand(tile, step) for tile in range(tiling.tiles_m) for step in steps}
    b = {
        (column, step): descriptors.describe(
            frame, descriptors.WGMMA, gemm, "b", first_column + column, step * tiling.spread * tiling.tile_k
        )
        for column in range(0, columns, n)
        for step in steps
    }
    metadata = Metadata(tiling).load(kernel, frame) if is_sparse(gemm) else []
    for first in range(0, len(metadata), 4):
        four = builder.pack([*metadata[first:], *[builder.i32(0)] * 3][:4])
        metadata[first : first + 4] = builder.unpack(pinned(four, gemm.metadata))
    always = builder.constant(1, integer_type(1))
    keep = always if gemm.clear is None else builder.arithmetic("xori", frame.value(gemm.clear), always)
    a_type, b_type = (ptx_type(view.type.element_type) for view in (gemm.a, gemm.b))
    transposes = {
        "transpose_a": scope_of(gemm.a) != FRAGMENT and is_mn_major(gemm, "a"),
        "transpose_b": is_mn_major(gemm, "b"),
    }

    accumulator = frame.value(gemm.c)
    is_replaced = gemm.clear is not None and constant_value(gemm.clear)
    nv.WgmmaFenceOp([] if "chained" in gemm.attributes or is_replaced else [accumulator])
    for step in steps:
        for tile in range(tiling.tiles_m):
            register, selector = Metadata(tiling).select(metadata, tile, step) if metadata else (None, 0)
            sparsity = {"metadata": register, "selector": selector or None}
            for column in range(0, columns, n):
                first = (tile * columns + column) // 2
                operands = (a_type, a[tile, step], b_type, b[column, step], accumulator, first)
                nv.WgmmaOp(n, *operands, keep if step == 0 else always, **transposes, **sparsity)
    nvvm.WgmmaGroupSyncAlignedOp()
