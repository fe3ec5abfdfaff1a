"""The wgmmas that an author writes out, and the addresses in their descriptors."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import nv
from tilec.analysis.accesses import accesses, holds_ordered
from tilec.analysis.views import base_of
from tilec.errors import CompileError
from tilec.ir.buffers import shape_of
from tilec.ir.context import source_line
from tilec.ir.walk import preceding
from tilec.passes.expand import vectors
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame, Kernel
from tilec.passes.expand.registers import storage_type
from tilec.passes.expand.runs import Operand, read_run

#: PTX's names for the types of the matrices, where MLIR has others.
_NAMES = {"f32": "tf32", "f8E4M3FN": "e4m3", "f8E5M2": "e5m2", "i8": "s8", "ui8": "u8"}


def expand(kernel: Kernel, op: ir.OpView, frame: Frame) -> None:
    builder, sums = kernel.builder, Operand(kernel, op.c, frame)
    numbers = [sums.registers().number(each) for each in sums.frames]
    accumulator = frame.value(base_of(op.c))
    is_whole = accumulator.type.element_type == storage_type(op.c.type.element_type)
    if not (is_whole and numbers[0].is_constant) or any(n != numbers[0] + at for at, n in enumerate(numbers)):
        raise CompileError(
            "the accumulator of a wgmma is adjacent registers, at an offset that is a constant once the "
            "loops around it are unrolled",
            source_line(op.location),
        )
    if op.a is None:
        a = frame.value(op.a_matrix)
    else:
        words = ir.VectorType.get([4], integer_type(32))
        a = nv.pin(builder.bitcast(vectors.pack(builder, read_run(kernel, op.a, frame)), words))
    b, keep = frame.value(op.b_matrix), frame.value(op.keep)
    a_type, b_type = (_NAMES.get(str(each.value), str(each.value)) for each in (op.a_type, op.b_type))
    # A fence orders the registers of A, and those of an accumulator that is not already in flight.
    if op.a is not None or not (op.chained and _continues_a_group(op)):
        nv.WgmmaFenceOp([] if op.chained else [accumulator])
    transposes = {"transpose_a": op.transpose_a, "transpose_b": op.transpose_b}
    nv.WgmmaOp(
        2 * shape_of(op.c)[0], a_type, a, b_type, b, accumulator, numbers[0].constant, keep, **transposes
    )


def _continues_a_group(op: ir.OpView) -> bool:
    """Whether the fence of a wgmma just before `op` serves it too."""
    sums = base_of(op.c)
    for earlier in preceding(op):
        if earlier.name == "tile.wgmma":
            return True
        if holds_ordered(earlier) or any(access.base == sums for access in accesses(earlier)):
            break
    return False
