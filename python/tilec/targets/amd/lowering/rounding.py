"""Expands the arithmetic that LLVM cannot round as it should for AMD's GPUs."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import vector
from tilec.ir import build
from tilec.ir.walk import enclosing, walk
from tilec.passes.settings import Settings
from tilec.targets.rounding import emulate, fused_in_f32


def expand_rounding(module: ir.OpView, settings: Settings) -> None:
    """Replaces stated roundings, and the fma of bf16, which LLVM would round to f32 first."""
    for op in walk(module, "tile.rounded", "tile.rounded_cast", "math.fma"):
        element = getattr(op.result.type, "element_type", op.result.type)
        is_exact = op.name == "math.fma" and not isinstance(element, ir.BF16Type)
        if is_exact or enclosing(op, "llvm.func") is None:
            continue
        with build.before(op):
            op.result.replace_all_uses_with(_fused(op) if op.name == "math.fma" else emulate(op))
        op.erase()


def _fused(op: ir.OpView) -> ir.Value:
    if not isinstance(op.result.type, ir.VectorType):
        return fused_in_f32(*op.operands)
    lanes = (vector.ToElementsOp(each).results for each in op.operands)
    return vector.from_elements(op.result.type, [*map(fused_in_f32, *lanes)])
