"""The MFMA instructions that an author writes out."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.ir.buffers import shape_of
from tilec.passes.expand.kernel import Frame, Kernel
from tilec.passes.expand.runs import read_run, write_run
from tilec.targets.amd import mfma
from tilec.targets.amd.chips import Chip


def _types(op: ir.OpView) -> list[str]:
    return [str(view.type.element_type) for view in op.operands]


def describe(op: ir.OpView) -> str:
    types = (
        "x" * ("truncate" in op.attributes and number < 2) + each for number, each in enumerate(_types(op))
    )
    return "MFMA {}x{}x{} for {} times {} into {}".format(*op.shape, *types)


def has_mfma(op: ir.OpView, chip: Chip) -> bool:
    (m, n, _), (a, b, c) = op.shape, _types(op)
    inputs = chip.mfma_inputs.get(a, ())
    if "truncate" in op.attributes:
        inputs = (2,) if chip.has_xf32 and a == "f32" else ()
    return (
        m == n
        and m in ((16,) if a == "f64" else (16, 32))
        and shape_of(op.a)[0] in inputs
        and (a == b or (a in chip.fp8_formats and b in chip.fp8_formats))
        and c == {"f64": "f64", "i8": "i32"}.get(a, "f32")
    )


def multiply(kernel: Kernel, op: ir.OpView, frame: Frame) -> None:
    builder, (size, _, k) = kernel.builder, op.shape
    operands = [
        mfma.operand(builder, read_run(kernel, view, frame), view.type.element_type) for view in op.operands
    ]
    attributes = mfma.attributes(size, k, "truncate" in op.attributes)
    sums = ir.Operation.create("amdgpu.mfma", [operands[-1].type], operands, attributes).result
    write_run(kernel, op.c, frame, builder.unpack(sums))
