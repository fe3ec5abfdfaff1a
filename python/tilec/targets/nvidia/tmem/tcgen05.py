"""Gemms by `tcgen05.mma`, which one thread starts for a block or a pair, into tensor memory."""

from __future__ import annotations

import itertools

from tilec._mlir import ir
from tilec._mlir.dialects import nvvm, tile
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import is_sparse
from tilec.analysis.indices import Indices
from tilec.analysis.views import accessors, base_of, is_punned, label_of
from tilec.errors import CompileError
from tilec.ir.buffers import FRAGMENT, SHARED, TMEM, scope_of, shape_of
from tilec.ir.context import source_line
from tilec.ir.layouts import tmem_layout
from tilec.ir.walk import enclosing, integer_attribute, walk
from tilec.layout.index import Index
from tilec.layout.scales import CHUNK_COLUMNS, CHUNK_LINES, CHUNK_ROWS, CHUNK_SCALES, chunk_column
from tilec.layout.shared import WIDE_CHUNK_BYTES, Swizzle
from tilec.layout.tmem import LANES, LEAST_ROWS, TmemLayout
from tilec.math import cdiv
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame
from tilec.passes.target import GemmPlan
from tilec.targets.nvidia import descriptors
from tilec.targets.nvidia.descriptors import is_mn_major
from tilec.targets.nvidia.tmem.memory import TensorMemory, check_view, fence, plan_transfers
from tilec.targets.nvidia.tmem.tcgen05_forms import PACKED_F4, PADDED_F4, Instruction, instruction_n

INSTRUCTION = "tcgen05"
_K_BITS = 256


def _blocks(gemm: ir.OpView) -> int:
    return 2 if "pair" in gemm.attributes else 1


def _layout_in_tmem(view: ir.Value, is_accumulator: bool) -> TmemLayout:
    """The layout that an operand has, or would have."""
    if scope_of(view) == TMEM:
        return tmem_layout(base_of(view))
    return TmemLayout(shape_of(view), view.type.element_type.width, is_unpacked=is_accumulator)


def _scales(gemm: ir.OpView) -> tuple[str, list[int]] | None:
    """Their type, and how much of K one covers in A and in B."""
    if gemm.scale_a is None:
        return None
    if scope_of(gemm.scale_a) == TMEM:
        return str(gemm.scale_type.value), list(gemm.scale_depths)
    if gemm.scale_a.type.element_type != gemm.scale_b.type.element_type:
        raise Declined("its scales have two types")
    return str(gemm.scale_a.type.element_type), [_depths(gemm).stop // shape_of(gemm.scale_a)[1]] * 2


def _input(gemm: ir.OpView, operand: str) -> str:
    """An author's gemm has no fallback, so it pads the 4-bit operands that no 4-bit instruction takes."""
    types = {side: str(getattr(gemm, side).type.element_type) for side in "ab"}
    if types[operand] != PACKED_F4 or "manual" not in gemm.attributes:
        return types[operand]
    has_fine_scales = gemm.scale_depths is not None and max(gemm.scale_depths) <= _K_BITS // 8
    return PACKED_F4 if has_fine_scales and types["a"] == types["b"] else PADDED_F4


def _instruction(gemm: ir.OpView) -> Instruction:
    a, b, c = _input(gemm, "a"), _input(gemm, "b"), str(gemm.c.type.element_type)
    (rows, columns), blocks, scales = shape_of(gemm.c), _blocks(gemm), _scales(gemm)
    height = _layout_in_tmem(gemm.c, True).band_rows
    least = LANES if scales else LEAST_ROWS
    if rows % least or height < least:
        raise Declined(f"{rows} rows are not a multiple of {least}")
    majors = is_mn_major(gemm, "a"), is_mn_major(gemm, "b")
    n = instruction_n(columns, c == "i32", majors[1] and gemm.b.type.element_type.width == 8, blocks)
    if scales and n < columns and n % CHUNK_ROWS:
        raise Declined(f"its {columns} columns are more than one instruction, but not whole chunks of scales")
    instruction = Instruction(a, b, c, height * blocks, n, *majors, scale=scales[0] if scales else None)
    instruction.check(scales[1] if scales else ())
    return instruction


def _depths(gemm: ir.OpView) -> range:
    """Where along K each instruction starts."""
    bits = 8 if _input(gemm, "a") == PADDED_F4 else gemm.a.type.element_type.width
    return range(0, shape_of(gemm.a)[not is_mn_major(gemm, "a")], _K_BITS // bits)


def plan(gemm: ir.OpView, indices: Indices) -> GemmPlan:
    """Also serves to ask about a gemm whose fragments have yet to move to tensor memory."""
    if is_sparse(gemm):
        raise Declined("tilec has no sparse form of tcgen05.mma")
    instruction, blocks = _instruction(gemm), _blocks(gemm)
    if _blocks(_first_in_tmem(gemm)) != blocks:
        raise Declined("a kernel's gemms in tensor memory are either all for pairs of blocks, or none are")
    if scope_of(gemm.b) != SHARED:
        raise Declined("B is not in shared memory")
    if (depths := _depths(gemm)).stop % depths.step:
        raise Declined(f"K is not a multiple of {depths.step}")
    _check_in_tmem(gemm, gemm.c, True, indices)
    a = None
    if scope_of(gemm.a) == SHARED:
        a = _swizzle(gemm, "a", instruction.m // blocks, indices)
    elif instruction.is_a_mn_major:
        raise Declined("A is transposed but not in shared memory")
    else:
        _check_in_tmem(gemm, gemm.a, False, indices)
        layout = _layout_in_tmem(gemm.a, False)
        is_level = layout.band_rows * blocks == instruction.m and (blocks == 1 or layout.band_rows == LANES)
        if not is_level or layout.per_cell * layout.element_bits != 32:
            raise Declined(f"`{label_of(gemm.a)}` does not lie in tensor memory as a left operand has to")
    return GemmPlan(
        INSTRUCTION, True, (1, 1), (a, _swizzle(gemm, "b", instruction.n // blocks, indices), None)
    )


def _first_in_tmem(gemm: ir.OpView) -> ir.OpView:
    gemms = walk(enclosing(gemm, "tile.kernel"), "tile.gemm")
    return next((op for op in gemms if scope_of(op.c) == TMEM), gemm)


def _check_in_tmem(gemm: ir.OpView, view: ir.Value, is_accumulator: bool, indices: Indices) -> None:
    if scope_of(view) == FRAGMENT:
        plan_transfers(gemm, _layout_in_tmem(view, is_accumulator), *shape_of(view))
    else:
        check_view(view, indices)


def _swizzle(gemm: ir.OpView, operand: str, extent: int, indices: Indices) -> Swizzle:
    swizzle = descriptors.swizzle_for(gemm, operand, extent, indices, _input(gemm, operand) == PADDED_F4)
    base = base_of(getattr(gemm, operand))
    if not swizzle.is_padded and swizzle.chunk_bytes != WIDE_CHUNK_BYTES:
        return swizzle
    uses = [
        (op, side)
        for op in accessors(base, "tile.gemm")
        for side in "ab"
        if base_of(getattr(op, side)) == base
    ]
    if swizzle.is_padded and (is_punned(base) or any(_input(*use) != PADDED_F4 for use in uses)):
        raise Declined(f"it needs the 4-bit elements of `{label_of(base)}` padded, and other uses do not")
    if swizzle.chunk_bytes == WIDE_CHUNK_BYTES and not all(is_mn_major(*use) for use in uses):
        raise Declined(f"`{label_of(base)}` has 32-bit elements, and is multiplied both ways round")
    return swizzle


def expand(memory: TensorMemory, gemm: ir.OpView, frame: Frame) -> None:
    """Emits what the one thread runs."""
    builder, instruction = frame.kernel.builder, _instruction(gemm)
    always = builder.constant(1, integer_type(1))
    keep = always if gemm.clear is None else builder.arithmetic("xori", frame.value(gemm.clear), always)
    rows, columns = shape_of(gemm.c)

    if gemm.k_start is not None:
        _check_k_start(gemm, frame)
    fence("after")
    for row in map(Index, range(0, rows, instruction.m // _blocks(gemm))):
        for column in map(Index, range(0, columns, instruction.n)):
            c = memory.address(gemm.c, (row, column), frame)
            for k in _depths(gemm):
                if scope_of(gemm.a) == TMEM:
                    a = memory.address(gemm.a, (row, Index(k)), frame)
                else:
                    a = descriptors.describe(frame, descriptors.TCGEN05, gemm, "a", row, k)
                b = descriptors.describe(frame, descriptors.TCGEN05, gemm, "b", column, k)
                adds = always if k else keep
                if instruction.scale is None:
                    kind = ir.Attribute.parse(f"#nvvm.tcgen05_mma_kind<{instruction.kind}>")
                    nvvm.Tcgen05MMAOp(
                        kind, memory.group, c, a, b, builder.i32(instruction.descriptor()), adds
                    )
                else:
                    _multiply_scaled(memory, gemm, frame, (row, column, k), (c, a, b), adds)


def _check_k_start(gemm: ir.OpView, frame: Frame) -> None:
    """An instruction cannot change scales part of the way along its K."""
    builder, step = frame.kernel.builder, _depths(gemm).step
    rest = frame.index(frame.kernel.indices.of(gemm.k_start)) % step
    message = f"`k_start` of this gemm must be a multiple of {step}"
    if not rest.is_constant:
        tile.AssertOp(builder.compare("eq", builder.i32(rest), 0), message)
    elif rest.constant:
        raise CompileError(message, source_line(gemm.location))


def _multiply_scaled(
    memory: TensorMemory,
    gemm: ir.OpView,
    frame: Frame,
    start: tuple[Index, Index, int],
    matrices: tuple[ir.Value, ir.Value, ir.Value],
    adds: ir.Value,
) -> None:
    """`start` is where the instruction starts along M, N and K."""
    kernel, instruction, depths = frame.kernel, _instruction(gemm), list(gemm.scale_depths)
    k = start[2] + (Index() if gemm.k_start is None else frame.index(kernel.indices.of(gemm.k_start)))
    addresses, ids = [], []
    for cells, first, rows, depth in zip(
        (gemm.scale_a, gemm.scale_b), start[:2], shape_of(gemm.c), depths, strict=True
    ):
        bands, number = cdiv(rows, CHUNK_ROWS), k // depth
        word = number // CHUNK_SCALES % (shape_of(cells)[1] // (bands * CHUNK_COLUMNS))
        addresses.append(
            memory.address(cells, (Index(), chunk_column(first // CHUNK_ROWS, word, bands)), frame)
        )
        ids.append(number % CHUNK_SCALES)
    kind, block = instruction.scaled_form(depths)
    nvvm.Tcgen05MMABlockScaleOp(
        ir.Attribute.parse(f"#nvvm.block_scale_kind<{kind}>"),
        memory.group,
        *matrices,
        kernel.builder.i32(instruction.descriptor(*ids)),
        adds,
        *addresses,
        blockScale=ir.Attribute.parse(f"#nvvm.tcgen05_mma_block_scale<block{block}>"),
    )


def copy_scales(memory: TensorMemory, op: ir.OpView, frame: Frame) -> None:
    """Each chunk goes to all four quarters of the lanes."""
    builder, bands = frame.kernel.builder, integer_attribute(op, "bands")
    words, first = (
        shape_of(op.target)[1] // (bands * CHUNK_COLUMNS),
        descriptors.describe_lines(frame, op.source),
    )
    fence("after")
    for number, (band, word) in enumerate(itertools.product(range(bands), range(words))):
        nvvm.Tcgen05CpOp(
            ir.Attribute.parse("#nvvm.tcgen05_cp_shape<shape_32x128b>"),
            memory.address(op.target, (Index(), Index(chunk_column(band, word, bands))), frame),
            builder.arithmetic("addi", first, number * CHUNK_LINES),
            group=memory.group,
            multicast=ir.Attribute.parse("#nvvm.tcgen05_cp_multicast<warpx4>"),
        )
