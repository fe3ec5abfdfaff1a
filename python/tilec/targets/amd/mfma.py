"""Gemms by MFMA, in which each wave multiplies operands in its registers."""

from __future__ import annotations

import dataclasses
import itertools
import math
import re
from collections.abc import Sequence

from tilec._mlir import ir
from tilec.analysis.declined import Declined
from tilec.analysis.views import base_of
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, scope_of, shape_of
from tilec.ir.scalars import is_narrow_float, is_unsigned
from tilec.ir.walk import enclosing, thread_count, walk
from tilec.layout.distributed import Distributed
from tilec.layout.shared import CHUNK_BYTES, LINE_BYTES
from tilec.passes.expand.builder import Builder, integer_type
from tilec.passes.expand.kernel import Frame, Kernel
from tilec.passes.expand.operands import load_operand
from tilec.passes.expand.registers import read_register, write_register
from tilec.passes.target import GemmPlan
from tilec.targets.amd.chips import WAVE, Chip
from tilec.targets.amd.fragments import Tiling

#: A gemm's `instruction` records the choices of `plan`, as these fields of its tiling.
_INSTRUCTION = "mfma.size{0.size}.inputs{0.inputs}.k{0.k_run}.c{0.c_run}.n{0.n_run}"


def _input_types(gemm: ir.OpView, chip: Chip) -> list[ir.Type]:
    """For A and B, the narrowest types that the instruction takes and that hold them exactly."""
    types, stored = [gemm.a.type.element_type, gemm.b.type.element_type], gemm.c.type.element_type
    if all(isinstance(each, ir.IntegerType) for each in types):
        if any(each.width + is_unsigned(each) > 8 for each in types) or stored.width > 32:
            raise Declined(f"there is none for {types[0]} times {types[1]} into {stored}")
        return [integer_type(8)] * 2
    if any(each.width == 64 for each in (*types, stored)):
        return [ir.F64Type.get()] * 2
    if all(str(each) in chip.fp8_formats for each in types):
        return types
    wide = {each for each in types if not is_narrow_float(each)} or {ir.F16Type.get()}
    type = wide.pop() if len(wide) == 1 and "f8E8M0FNU" not in map(str, types) else ir.F32Type.get()
    return [type if isinstance(type, ir.FloatType) else ir.F32Type.get()] * 2


def _shape(gemm: ir.OpView) -> tuple[int, int, int]:
    m, n = shape_of(gemm.c)
    return m, n, shape_of(gemm.a)["transpose_a" not in gemm.attributes]


def _operand_layouts(gemm: ir.OpView, tiling: Tiling) -> tuple[Distributed, Distributed]:
    return tiling.a("transpose_a" in gemm.attributes), tiling.b("transpose_b" in gemm.attributes)


def plan(gemm: ir.OpView, policy: str, chip: Chip) -> GemmPlan:
    if is_narrow_float(gemm.c.type.element_type):
        raise Declined(f"none accumulates in {gemm.c.type.element_type}")
    waves, spare = divmod(thread_count(gemm), WAVE)
    if spare:
        raise Declined(f"{thread_count(gemm)} threads are not whole waves of {WAVE}")
    type = _input_types(gemm, chip)[0]
    for stored in (gemm.a.type.element_type, gemm.b.type.element_type):
        if is_narrow_float(stored) and stored.width == 8 and str(stored) not in chip.fp8_formats:
            build.remark(gemm, f"{stored} is widened exactly to {type}, which this GPU can multiply")

    def cost(tiling: Tiling) -> tuple[int, int, int]:
        work = tiling.tiles_m * tiling.tiles_n * tiling.size * tiling.depth
        loads = (tiling.tiles_m + tiling.tiles_n) * tiling.size
        return work, {"rows": tiling.waves_n, "columns": tiling.waves_m}.get(policy, loads), -tiling.size

    candidates = (
        _tiling(gemm, m, waves // m, size, type, chip)
        for m in range(waves, 0, -1)
        if waves % m == 0
        for size in ((16,) if type.width == 64 else (16, 32))
    )
    tiling = min(candidates, key=cost)
    a, b = (
        layout if scope_of(view) == FRAGMENT else LINE_BYTES
        for view, layout in zip((gemm.a, gemm.b), _operand_layouts(gemm, tiling), strict=True)
    )
    waves_along = (tiling.waves_m, tiling.waves_n)
    return GemmPlan(_INSTRUCTION.format(tiling), False, waves_along, (a, b, tiling.accumulator()))


def _tiling(gemm: ir.OpView, waves_m: int, waves_n: int, size: int, type: ir.Type, chip: Chip) -> Tiling:
    shape, c_run, widest = _shape(gemm), 1 if type.width == 64 else 4, 8 * CHUNK_BYTES // type.width
    fewest, *more = chip.mfma_inputs[str(type)]
    depth = -(-shape[2] // (fewest * WAVE // size)) * fewest
    inputs = max([fewest, *(each for each in more if depth % each == 0)])
    k_run = math.gcd(depth, c_run if scope_of(gemm.a) == FRAGMENT else widest)
    tiling = Tiling(shape, waves_m, waves_n, size, inputs, k_run, c_run)
    if "transpose_b" in gemm.attributes or scope_of(gemm.b) == FRAGMENT or _may_feed_a_gemm(gemm):
        return tiling
    return dataclasses.replace(tiling, n_run=math.gcd(tiling.tiles_n, widest))


def _may_feed_a_gemm(gemm: ir.OpView) -> bool:
    """Whether another gemm may want this one's C in the usual layout, as its A or as its own C."""
    others = [each for each in walk(enclosing(gemm, "tile.kernel"), "tile.gemm") if each != gemm]
    return any(scope_of(each.a) == FRAGMENT or base_of(each.c) == base_of(gemm.c) for each in others)


def expand(kernel: Kernel, gemm: ir.OpView, frame: Frame, chip: Chip) -> None:
    builder, types, stored = kernel.builder, _input_types(gemm, chip), gemm.c.type.element_type
    waves_m, waves_n = gemm.attributes["warps"]
    tiling = Tiling(_shape(gemm), waves_m, waves_n, *map(int, re.findall(r"\d+", gemm.instruction.value)))
    is_integer = isinstance(types[0], ir.IntegerType)
    wide = integer_type(32) if is_integer else types[0] if types[0].width == 64 else ir.F32Type.get()
    may_round = chip.has_xf32 and kernel.settings.options.fast_math and tiling.step % 2 == 0
    is_xf32 = may_round and isinstance(types[0], ir.F32Type)
    inputs = 2 if is_xf32 else tiling.inputs

    array, count = frame.value(gemm.c), tiling.sums * tiling.tiles_m * tiling.tiles_n
    start = kernel.convert([read_register(builder, array, number) for number in range(count)], stored, wide)
    if gemm.clear is not None:
        start = [builder.select(frame.value(gemm.clear), builder.constant(0, wide), value) for value in start]
    sums = [builder.pack(each) for each in _pieces(start, tiling.sums)]

    def tiles(view: ir.Value, layout: Distributed, type: ir.Type, first: int) -> list[list[ir.Value]]:
        """For each tile, the operands of the instructions of one step."""
        starts = range(first, layout.register_count, tiling.depth)
        registers = [start + each for start in starts for each in range(tiling.step)]
        values = load_operand(kernel, frame, view, layout, registers, type)
        if is_xf32:
            values = kernel.instructions.tf32_operands(values)
        return _pieces(
            [operand(builder, each, type) for each in _pieces(values, inputs)], tiling.step // inputs
        )

    a_layout, b_layout = _operand_layouts(gemm, tiling)
    form = attributes(tiling.size, inputs * tiling.turns, is_xf32)
    for first in range(0, tiling.depth, tiling.step):
        a, b = tiles(gemm.a, a_layout, types[0], first), tiles(gemm.b, b_layout, types[1], first)
        for part in range(tiling.step // inputs):
            sums = [
                ir.Operation.create("amdgpu.mfma", [c.type], [columns[part], rows[part], c], form).result
                for (rows, columns), c in zip(itertools.product(a, b), sums, strict=True)
            ]
    results = [value for tile in sums for value in builder.unpack(tile)]
    for number, value in enumerate(kernel.convert(results, wide, stored)):
        write_register(builder, array, number, value)


def _pieces(values: Sequence[ir.Value], length: int) -> list[list[ir.Value]]:
    return [list(values[first : first + length]) for first in range(0, len(values), length)]


def operand(builder: Builder, values: Sequence[ir.Value], type: ir.Type) -> ir.Value:
    if len(values) == 1:
        return values[0]
    packed, wanted = builder.pack(values), ir.VectorType.get([len(values)], type)
    return packed if packed.type == wanted else builder.pure("vector.bitcast", [packed], wanted)


def attributes(size: int, k: int, is_xf32: bool) -> dict[str, ir.Attribute]:
    extents = {"m": size, "n": size, "k": k, "blocks": 1}
    shape = {name: ir.IntegerAttr.get(integer_type(32), extent) for name, extent in extents.items()}
    return shape | ({"reducePrecision": ir.UnitAttr.get()} if is_xf32 else {})
