"""Gemms by `tcgen05.mma`, which one thread starts for a block or a pair, into tensor memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import nvvm
from tilec.analysis.indices import Indices
from tilec.analysis.lookahead import Declined
from tilec.analysis.views import accessors, base_of, label_of
from tilec.ir.buffers import FRAGMENT, SHARED, TMEM, scope_of, shape_of
from tilec.ir.layouts import tmem_layout
from tilec.ir.walk import enclosing, walk
from tilec.layout.index import Index
from tilec.layout.shared import WIDE_CHUNK_BYTES, Swizzle
from tilec.layout.tmem import LANES, LEAST_ROWS, TmemLayout
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame
from tilec.passes.settings import GemmPlan
from tilec.targets.nvidia import descriptors, tmem
from tilec.targets.nvidia.descriptors import is_mn_major

INSTRUCTION = "tcgen05"
_MAX_N, _K_BITS = 256, 256


class _Input(NamedTuple):
    kind: str
    #: Its number in the instruction descriptor.
    code: int
    accumulators: tuple[str, ...]


_INPUTS = {
    "f16": _Input("f16", 0, ("f32", "f16")),
    "bf16": _Input("f16", 1, ("f32",)),
    "f32": _Input("tf32", 2, ("f32",)),
    "f8E4M3FN": _Input("f8f6f4", 0, ("f32", "f16")),
    "f8E5M2": _Input("f8f6f4", 1, ("f32", "f16")),
    "ui8": _Input("i8", 0, ("i32",)),
    "i8": _Input("i8", 1, ("i32",)),
}
_ACCUMULATORS = {"f16": 0, "f32": 1, "i32": 2}


@dataclass(frozen=True)
class Instruction:
    """Types are named as in MLIR. `m` and `n` count both blocks of a pair."""

    a: str
    b: str
    c: str
    m: int
    n: int
    is_a_mn_major: bool = False
    is_b_mn_major: bool = False

    @property
    def descriptor(self) -> int:
        types = _ACCUMULATORS[self.c] << 4 | _INPUTS[self.a].code << 7 | _INPUTS[self.b].code << 10
        return (
            types
            | self.is_a_mn_major << 15
            | self.is_b_mn_major << 16
            | self.n >> 3 << 17
            | self.m >> 4 << 24
        )


def instruction_n(columns: int, is_integer: bool, has_transposed_bytes: bool, blocks: int) -> int:
    """The widest instruction that divides an accumulator's columns."""

    def exists(n: int) -> bool:
        is_coarse = has_transposed_bytes or (is_integer and (n > 32 or blocks > 1))
        return n % (8 * blocks * (2 if is_coarse else 1)) == 0

    # Each block of a pair holds half of an instruction's B, so a second instruction would interleave them.
    sizes = [columns] if blocks > 1 else range(columns, 0, -1)
    if (n := next((n for n in sizes if n <= _MAX_N and columns % n == 0 and exists(n)), None)) is None:
        raise Declined(f"it has no width that divides {columns} columns")
    return n


def _blocks(gemm: ir.OpView) -> int:
    return 2 if "pair" in gemm.attributes else 1


def _layout_in_tmem(view: ir.Value, is_accumulator: bool) -> TmemLayout:
    """The layout that an operand has, or would have."""
    if scope_of(view) == TMEM:
        return tmem_layout(base_of(view))
    return TmemLayout(shape_of(view), view.type.element_type.width, is_unpacked=is_accumulator)


def _instruction(gemm: ir.OpView) -> Instruction:
    a, b, c = (str(view.type.element_type) for view in (gemm.a, gemm.b, gemm.c))
    if (
        a not in _INPUTS
        or b not in _INPUTS
        or _INPUTS[a].kind != _INPUTS[b].kind
        or c not in _INPUTS[a].accumulators
    ):
        raise Declined(f"it has no form for {a} times {b} into {c}")
    (rows, columns), blocks = shape_of(gemm.c), _blocks(gemm)
    height = _layout_in_tmem(gemm.c, True).band_rows
    if rows % height or (blocks > 1 and height < LANES):
        raise Declined(f"{rows} rows are not a multiple of {LANES if blocks > 1 else LEAST_ROWS}")
    majors = is_mn_major(gemm, "a"), is_mn_major(gemm, "b")
    n = instruction_n(columns, c == "i32", majors[1] and gemm.b.type.element_type.width == 8, blocks)
    return Instruction(a, b, c, height * blocks, n, *majors)


def _depths(gemm: ir.OpView) -> range:
    """Where along K each instruction starts."""
    return range(0, shape_of(gemm.a)[not is_mn_major(gemm, "a")], _K_BITS // gemm.a.type.element_type.width)


def plan(gemm: ir.OpView, indices: Indices) -> GemmPlan:
    """Also serves to ask about a gemm whose fragments have yet to move to tensor memory."""
    instruction, blocks = _instruction(gemm), _blocks(gemm)
    if any(_blocks(other) != blocks for other in _others_in_tmem(gemm)):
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
        if layout.band_rows * blocks != instruction.m or layout.per_cell * layout.element_bits != 32:
            raise Declined(f"`{label_of(gemm.a)}` does not lie in tensor memory as a left operand has to")
    return GemmPlan(
        INSTRUCTION, True, (1, 1), (a, _swizzle(gemm, "b", instruction.n // blocks, indices), None)
    )


def _others_in_tmem(gemm: ir.OpView) -> list[ir.OpView]:
    return [op for op in walk(enclosing(gemm, "tile.kernel"), "tile.gemm") if scope_of(op.c) == TMEM]


def _check_in_tmem(gemm: ir.OpView, view: ir.Value, is_accumulator: bool, indices: Indices) -> None:
    if scope_of(view) == FRAGMENT:
        tmem.plan_transfers(gemm, _layout_in_tmem(view, is_accumulator), *shape_of(view))
    else:
        tmem.check_view(view, indices)


def _swizzle(gemm: ir.OpView, operand: str, extent: int, indices: Indices) -> Swizzle:
    swizzle, base = descriptors.swizzle_for(gemm, operand, extent, indices), base_of(getattr(gemm, operand))
    uses = [(op, side) for op in accessors(base) if op.name == "tile.gemm" for side in "ab"]
    if swizzle.chunk_bytes == WIDE_CHUNK_BYTES and any(
        base_of(getattr(op, side)) == base and not is_mn_major(op, side) for op, side in uses
    ):
        raise Declined(f"`{label_of(base)}` has 32-bit elements, and is multiplied both ways round")
    return swizzle


def expand(memory: tmem.TensorMemory, gemm: ir.OpView, frame: Frame) -> None:
    """Emits what the one thread runs."""
    builder, instruction = frame.kernel.builder, _instruction(gemm)
    kind = ir.Attribute.parse(f"#nvvm.tcgen05_mma_kind<{_INPUTS[instruction.a].kind}>")
    always = builder.constant(1, integer_type(1))
    keep = always if gemm.clear is None else builder.arithmetic("xori", frame.value(gemm.clear), always)
    rows, columns = shape_of(gemm.c)

    tmem.fence("after")
    for row in map(Index, range(0, rows, instruction.m // _blocks(gemm))):
        for column in map(Index, range(0, columns, instruction.n)):
            c = memory.address(gemm.c, (row, column), frame)
            for k in _depths(gemm):
                if scope_of(gemm.a) == TMEM:
                    a = memory.address(gemm.a, (row, Index(k)), frame)
                else:
                    a = descriptors.describe(frame, descriptors.TCGEN05, gemm, "a", row, k)
                b = descriptors.describe(frame, descriptors.TCGEN05, gemm, "b", column, k)
                operands = c, a, b, builder.i32(instruction.descriptor), always if k else keep
                nvvm.Tcgen05MMAOp(kind, memory.group, *operands)
