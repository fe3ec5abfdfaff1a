"""Expands `tile.assumed`, which leaves only a check for the simulator."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.passes.expand.kernel import Frame, Kernel, rule


@rule("tile.assumed")
def _assumed(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    builder = kernel.builder
    for condition, mask in dict.fromkeys((frame.value(op.condition), frame.mask) for frame in frames):
        tile.AssumeOp(builder.select(builder.test(mask), condition, 1) if mask else condition, op.message)
    for frame in frames:
        frame.bind(op.result, frame.value(op.value))
