"""The `cp.async`, `ldmatrix`, `mma.sync` and `mma.sp` instructions that an author writes out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import llvm
from tilec.analysis.views import label_of
from tilec.ir import build
from tilec.ir.buffers import shape_of
from tilec.ir.walk import integer_attribute
from tilec.layout.index import ALWAYS, Index, guard
from tilec.passes.expand import vectors
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.elements import load_elements, start_moves
from tilec.passes.expand.kernel import Frame, Kernel
from tilec.passes.expand.memory import Memory
from tilec.passes.expand.registers import storage_type, to_storage
from tilec.passes.expand.runs import Operand, read_run, write_run
from tilec.targets.nvidia.limits import WARP, Limits, limits_of
from tilec.targets.nvidia.warp import matrices, mma, mma_sp
from tilec.targets.nvidia.warp.fragments import intrinsic_types, ptx_type
from tilec.targets.nvidia.warp.metadata import Selection
from tilec.targets.nvidia.warp.words import from_words, to_words

#: The types that A and B may each have, the types of C, and the shapes.
_FORMS = (
    (("f16",), ("f16", "f32"), ((16, 8, 8), (16, 8, 16))),
    (("bf16",), ("f32",), ((16, 8, 8), (16, 8, 16))),
    (("tf32",), ("f32",), ((16, 8, 4), (16, 8, 8))),
    (("f64",), ("f64",), ((8, 8, 4),)),
    (("s8", "u8"), ("i32",), ((8, 8, 16), (16, 8, 16), (16, 8, 32))),
    (("s4", "u4"), ("i32",), ((8, 8, 32), (16, 8, 32), (16, 8, 64))),
    (("e4m3", "e5m2"), ("f32",), ((16, 8, 32),)),
)
_FP8 = _FORMS[-1][0]
_ROWS = 8


def _types(op: ir.OpView) -> tuple[str, str, str]:
    return ptx_type(op.a.type.element_type), ptx_type(op.b.type.element_type), str(op.c.type.element_type)


def describe(op: ir.OpView) -> str:
    name = "mma.sync" if op.metadata is None else f"mma.sp with selector {integer_attribute(op, 'selector')},"
    return "{} m{}n{}k{} for {} times {} into {}".format(name, *op.shape, *_types(op))


def has_mma(op: ir.OpView, limits: Limits) -> bool:
    (a, b, c), (m, n, k) = _types(op), op.shape
    if op.metadata is not None:
        # Each sparse form is twice as deep as a dense one of 16 rows, and a lane's metadata covers 8 groups.
        groups = 2 * k // {"tf32": 2, "s4": 8, "u4": 8}.get(a, 4)
        if m != 16 or k % 2 or groups * (integer_attribute(op, "selector") + 1) > 4 * 8:
            return False
        k //= 2
    exists = any(
        a in inputs and b in inputs and c in sums and (m, n, k) in shapes for inputs, sums, shapes in _FORMS
    )
    return exists and (a not in _FP8 or limits.has_fp8_conversions)


def multiply(kernel: Kernel, op: ir.OpView, frame: Frame) -> None:
    """`nvgpu.mma.sync` has no unsigned or 8-bit float inputs, and its integer sums always saturate."""
    builder, (a_type, b_type, c_type) = kernel.builder, _types(op)
    a, b, c = (read_run(kernel, view, frame) for view in (op.a, op.b, op.c))
    if "round" in op.attributes and a_type == b_type == "tf32":
        a, b = map(kernel.instructions.tf32_operands, (a, b))
    saturates = "saturate" in op.attributes
    if op.metadata is not None:
        selection = Selection(frame.value(op.metadata), integer_attribute(op, "selector"))
        form = mma_sp.Form(op.shape[2], a_type, b_type, limits_of(kernel.settings), saturates)
        sums = mma_sp.multiply(form, selection, builder, a, b, c)
    elif a[0].type.width > 8 or (saturates and a_type == b_type == "s8"):
        sums = mma.multiply(builder, a, b, c, op.shape[0])
    else:
        suffix = intrinsic_types(a_type, b_type, c_type, saturates)
        name = "llvm.nvvm.mma.m{}n{}k{}.row.col.{}".format(*op.shape, suffix)
        type = llvm.StructType.get_literal([each.type for each in c])
        result = llvm.CallIntrinsicOp(type, name, [*to_words(builder, a + b), *c], [], []).result
        sums = [llvm.ExtractValueOp(each.type, result, [number]).result for number, each in enumerate(c)]
    write_run(kernel, op.c, frame, sums)


def copy(kernel: Kernel, op: ir.OpView, frame: Frame) -> None:
    """What `cp.async` cannot move is loaded and stored at once, which is as good as complete."""
    builder, element, run = kernel.builder, op.source.type.element_type, Operand(kernel, op.source, frame)
    source, target = (
        Memory.at(kernel, run.location(view), storage_type(element)) for view in op.operands[:2]
    )
    condition = ALWAYS if op.condition is None else kernel.indices.condition(op.condition)
    is_padded = "padding" in source.location.base.owner.attributes
    if left := run.frames if is_padded else start_moves(source, target, run.frames, condition):
        build.remark(
            op,
            f"this copy to `{label_of(op.target)}` is not asynchronous, because its elements are not known "
            "to be adjacent, aligned, and either all in range or all zero",
        )
        values = [
            to_storage(builder, each)
            for each in load_elements(kernel, source.location, element, left, condition)
        ]
        if is_padded and (when := frame.guard(condition)):
            values = [builder.select(builder.test(when), each, 0) for each in values]
        vectors.store(target, left, values, ALWAYS)


def load_matrices(
    kernel: Kernel, op: ir.OpView, frame: Frame, read_lane: Callable[[ir.Value, Index], ir.Value]
) -> None:
    builder, row, is_transposed = kernel.builder, Operand(kernel, op.row, frame), "transpose" in op.attributes
    memory = Memory.at(kernel, row.location(), storage_type(op.row.type.element_type))
    type = storage_type(op.target.type.element_type)
    count = shape_of(op.target)[0] * type.width // 32
    offsets = [memory.offset(each) for each in row.frames]
    if offsets[0].is_multiple_of(len(offsets)) and all(at == offsets[0] + n for n, at in enumerate(offsets)):
        # The op transposes only what has elements of 16 bits.
        unit = memory.type if memory.type.width == 16 else integer_type(16)
        array = Memory.at(kernel, row.location(), unit).array(frame)
        instruction = matrices.Instruction(count, is_transposed, offsets[0] // len(offsets) * 8)
        values = matrices.load(kernel, array, [instruction])
    else:
        build.remark(
            op,
            f"shuffles stand in for this ldmatrix, because the rows of `{label_of(op.row)}` are not "
            "known to be 16 adjacent and aligned bytes",
        )
        lane = kernel.indices.thread
        is_used = guard([_ROWS * count - 1 - Index.of(lane) % WARP])
        with kernel.converged(False):
            own = vectors.load(memory, row.frames, is_used, builder.constant(0, memory.type))
        values = _exchange(kernel, to_words(builder, own), count, is_transposed, read_lane)
    if values[0].type != type:
        values = from_words(builder, to_words(builder, values), type)
    write_run(kernel, op.target, frame, values)


def _exchange(
    kernel: Kernel,
    row: Sequence[ir.Value],
    count: int,
    is_transposed: bool,
    read_lane: Callable[[ir.Value, Index], ir.Value],
) -> list[ir.Value]:
    """Deals out the rows that the lanes have loaded, as `ldmatrix` would."""
    builder, group, quad = kernel.builder, kernel.thread % WARP // 4, kernel.thread % 4

    def word(lane: Index, number: Index) -> ir.Value:
        def keep(chosen: ir.Value, each: int) -> ir.Value:
            return builder.select(builder.compare("eq", builder.i32(number), each), words[each], chosen)

        words = [read_lane(each, lane) for each in row]
        return functools.reduce(keep, range(1, len(words)), words[0])

    if not is_transposed:
        return [word(_ROWS * matrix + group, quad) for matrix in range(count)]
    pairs = [word(_ROWS * matrix + 2 * quad + n, group // 2) for matrix in range(count) for n in range(2)]
    return [
        builder.resize(builder.arithmetic("shrui", each, builder.i32(group % 2 * 16)), 16) for each in pairs
    ]
