"""Packs 16-bit float arithmetic two elements to an instruction, pairing those that share a register."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.passes.expand.kernel import Frame, Kernel, rule


@rule("arith.addf", "arith.subf", "arith.mulf", "arith.negf", "math.fma")
def _in_pairs(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    builder, attributes = kernel.builder, dict(op.attributes.items())
    size = 2 if op.result.type.width == 16 and len(frames) % 2 == 0 else 1
    for first in range(0, len(frames), size):
        group = frames[first : first + size]
        operands = [[frame.value(operand) for frame in group] for operand in op.operands]
        packed = [builder.pack(values) if size > 1 else values[0] for values in operands]
        (result,) = builder.pure_results(op.name, packed, [packed[0].type], attributes)
        for frame, value in zip(group, builder.unpack(result) if size > 1 else [result], strict=True):
            frame.bind(op.result, value)
