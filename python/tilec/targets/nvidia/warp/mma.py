"""Gemms by `mma.sync` and `mma.sp`, in which a warp multiplies its own registers. Odd shapes are padded."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

from tilec._mlir import ir
from tilec._mlir.dialects import arith, nvgpu
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import is_sparse
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, scope_of
from tilec.ir.scalars import is_narrow_float, is_unsigned
from tilec.ir.walk import thread_count
from tilec.layout.distributed import Distributed
from tilec.layout.shared import LINE_BYTES
from tilec.layout.sparsity import group_size
from tilec.passes.expand.builder import Builder, integer_type
from tilec.passes.expand.kernel import Frame, Kernel
from tilec.passes.expand.operands import load_operand
from tilec.passes.expand.registers import read_register, write_register
from tilec.passes.target import GemmPlan
from tilec.targets.nvidia.limits import WARP, limits_of
from tilec.targets.nvidia.warp import mma_sp
from tilec.targets.nvidia.warp.fragments import TILE_M, TILE_N, Tiling, ptx_type
from tilec.targets.nvidia.warp.metadata import Metadata
from tilec.targets.nvidia.warp.partitions import expected_warps

#: Independent sums that keep a tensor core busy, and the fewest steps that are worth one of their own.
_FEWEST_CHAINS, _SHORTEST_CHAIN = 4, 8
#: What one instruction takes of an H100's SM, which reaches about 0.62 of wgmma's rate with them.
_INSTRUCTION_CYCLES = 1.6
#: Fitted so that a gemm of 16 x 64 x 32 takes as long as by wgmma, as it does on an H100.
_LATENCY_CYCLES = 40
INSTRUCTION = "mma.sync"


def _input_type(gemm: ir.OpView) -> ir.Type:
    """The narrowest type that the instruction takes and that holds both operands exactly."""
    types = [gemm.a.type.element_type, gemm.b.type.element_type]
    if all(isinstance(each, ir.IntegerType) for each in types):
        # `nvgpu.mma.sync`, which is for dense gemms, knows only signed bytes.
        widths = (each.width + (is_unsigned(each) and not is_sparse(gemm)) for each in types)
        if max(widths) > 8 or gemm.c.type.element_type.width > 32:
            raise Declined(f"there is none for {types[0]} times {types[1]} into {gemm.c.type.element_type}")
        return integer_type(8)
    if any(each.width == 64 for each in (*types, gemm.c.type.element_type)):
        return ir.F64Type.get()
    wide = {each for each in types if not is_narrow_float(each)} or {ir.F16Type.get()}
    return wide.pop() if len(wide) == 1 and "f8E8M0FNU" not in map(str, types) else ir.F32Type.get()


def _per_word(type: ir.Type) -> int:
    return max(32 // type.width, 1)


def _count_warps(gemm: ir.OpView) -> int:
    warps, spare = divmod(thread_count(gemm), WARP)
    if spare:
        raise Declined(f"{thread_count(gemm)} threads are not whole warps")
    return warps


def check_sparse(gemm: ir.OpView) -> None:
    """Raises `Declined` unless `mma.sp` can run the gemm."""
    _count_warps(gemm)
    type, (a, b, c) = _input_type(gemm), (view.type.element_type for view in (gemm.a, gemm.b, gemm.c))
    if type.width == 64 or group_size(type.width) != group_size(a.width) or is_narrow_float(c):
        raise Declined(f"no sparse instruction multiplies {a} by {b} into {c}")


def plan(gemm: ir.OpView, policy: str) -> GemmPlan:
    if is_narrow_float(gemm.c.type.element_type):
        raise Declined(f"none accumulates in {gemm.c.type.element_type}")
    warps, type = _count_warps(gemm), _input_type(gemm)
    per_word = _per_word(type)
    for stored in (gemm.a.type.element_type, gemm.b.type.element_type):
        if str(stored).endswith("FNUZ"):
            build.remark(gemm, f"{stored} is widened exactly to {type}, which this GPU can multiply")

    def cost(tiling: Tiling) -> tuple[int, int]:
        loads = TILE_M * tiling.tiles_m + TILE_N * tiling.tiles_n * tiling.spread
        return tiling.tiles_m * tiling.tiles_n, {"rows": tiling.warps_n, "columns": tiling.warps_m}.get(
            policy, loads
        )

    tiling = min(
        (Tiling(gemm, m, warps // m, per_word) for m in range(warps, 0, -1) if warps % m == 0), key=cost
    )
    if expected := expected_warps(gemm, warps, together=1):
        tiling = Tiling(gemm, *expected, per_word, team=1)
    a = tiling.a() if scope_of(gemm.a) == FRAGMENT else LINE_BYTES
    b = tiling.b() if scope_of(gemm.b) == FRAGMENT else LINE_BYTES
    has_fragment = is_sparse(gemm) and scope_of(gemm.metadata) == FRAGMENT
    return GemmPlan(
        mma_sp.INSTRUCTION if is_sparse(gemm) else INSTRUCTION,
        False,
        (tiling.warps_m, tiling.warps_n),
        (a, b, tiling.accumulator()),
        Metadata(tiling).layout() if has_fragment else None,
    )


def cycles(gemm: ir.OpView, plan: GemmPlan) -> float:
    """About how long an H100's SM takes over the gemm. Warps multiply and read shared memory in turn."""
    tiling, warps = Tiling(gemm, *plan.warps, _per_word(_input_type(gemm))), math.prod(plan.warps)
    rows = {gemm.a: TILE_M * tiling.tiles_m, gemm.b: TILE_N * tiling.tiles_n}
    stored = (
        count * view.type.element_type.width for view, count in rows.items() if scope_of(view) != FRAGMENT
    )
    reading = sum(stored) * tiling.tile_k / 8 / LINE_BYTES
    multiplying = tiling.tiles_m * tiling.tiles_n * _INSTRUCTION_CYCLES
    return _LATENCY_CYCLES + warps * tiling.tiles_k * (
        max(reading, multiplying) + min(reading, multiplying) / 2
    )


def expand(kernel: Kernel, gemm: ir.OpView, frame: Frame) -> None:
    builder, type, stored = kernel.builder, _input_type(gemm), gemm.c.type.element_type
    tiling = Tiling.chosen_for(gemm, _per_word(type))
    wide = (
        integer_type(32)
        if isinstance(type, ir.IntegerType)
        else type
        if type.width == 64
        else ir.F32Type.get()
    )

    array, count = frame.value(gemm.c), 4 * tiling.tiles_m * tiling.tiles_n
    start = kernel.convert([read_register(builder, array, number) for number in range(count)], stored, wide)
    if gemm.clear is not None:
        start = [builder.select(frame.value(gemm.clear), builder.constant(0, wide), value) for value in start]
    sums = [start[first : first + 4] for first in range(0, count, 4)]

    def tiles(side: str, layout: Distributed, words: int, across: int, step: int) -> list[list[ir.Value]]:
        view, size = getattr(gemm, side), words * tiling.per_word
        registers = [
            (tile * tiling.tiles_k + step) * size + each for tile in range(across) for each in range(size)
        ]
        values = load_operand(kernel, frame, view, layout, registers, type)
        if view.type.element_type == type == ir.F32Type.get() and f"rounded_{side}" not in gemm.attributes:
            values = kernel.instructions.tf32_operands(values)
        return [values[first : first + size] for first in range(0, len(values), size)]

    metadata = Metadata(tiling).load(kernel, frame) if is_sparse(gemm) else None

    def instruction(tile: int, step: int) -> Callable[..., list[ir.Value]]:
        if metadata is None:
            return _multiply_doubles if type.width == 64 else multiply
        a, b = (ptx_type(each.type.element_type if type.width == 8 else type) for each in (gemm.a, gemm.b))
        form = mma_sp.Form(2 * tiling.tile_k, a, b, limits_of(kernel.settings))
        return functools.partial(mma_sp.multiply, form, Metadata(tiling).select(metadata, tile, step))

    # Each instruction waits for the one before it on its tile, so a warp with few tiles keeps partial sums.
    chains = 1 if is_sparse(gemm) else min(_FEWEST_CHAINS // len(sums), tiling.tiles_k // _SHORTEST_CHAIN)
    parts = [sums, *([[builder.constant(0, wide)] * 4] * len(sums) for _ in range(1, chains))]
    for step in range(tiling.tiles_k):
        a, b = (
            tiles("a", tiling.a(), 4, tiling.tiles_m, step),
            tiles("b", tiling.b(), 2 * tiling.spread, tiling.tiles_n, step),
        )
        pairs, part = itertools.product(range(len(a)), b), step % len(parts)
        parts[part] = [
            instruction(tile, step)(builder, a[tile], right, total)
            for (tile, right), total in zip(pairs, parts[part], strict=True)
        ]
    add = arith.addi if isinstance(wide, ir.IntegerType) else arith.addf
    totals = [
        functools.reduce(add, each) for each in zip(*map(itertools.chain.from_iterable, parts), strict=True)
    ]
    for number, value in enumerate(kernel.convert(totals, wide, stored)):
        write_register(builder, array, number, value)


def multiply(
    builder: Builder, a: list[ir.Value], b: list[ir.Value], c: list[ir.Value], m: int = TILE_M
) -> list[ir.Value]:
    type = a[0].type
    total, shape = builder.pack(c, columns=2), [m, TILE_N, 4 * len(b)]
    left, right = (builder.pack(each, columns=_per_word(type)) for each in (a, b))
    product = nvgpu.MmaSyncOp(total.type, left, right, total, shape, tf32Enabled=isinstance(type, ir.F32Type))
    return builder.unpack(product.result)


def _multiply_doubles(
    builder: Builder, a: list[ir.Value], b: list[ir.Value], c: list[ir.Value]
) -> list[ir.Value]:
    """The f64 instruction is m8n8k4, so a tile takes four."""
    halves = [c[:2], c[2:]]
    for k, m in itertools.product(range(2), repeat=2):
        halves[m] = multiply(builder, [a[2 * k + m]], [b[k]], halves[m], m=TILE_M // 2)
    return halves[0] + halves[1]
