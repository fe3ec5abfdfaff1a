"""The types for which every target has the math functions."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.errors import UnsupportedError
from tilec.ir.context import source_line


def require_function(op: ir.OpView) -> None:
    """For a math function in per-thread code, which `tile-opt` may be given with any of MLIR's types."""
    if not isinstance(op.result.type, ir.F16Type | ir.BF16Type | ir.F32Type | ir.F64Type):
        message = f"no target has {op.name} for {op.result.type}; use a scalar of f16, bf16, f32 or f64"
        raise UnsupportedError(message, source_line(op.location))
