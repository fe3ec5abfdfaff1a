"""Which gemms run asynchronously, and which of those the hardware keeps in order."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.ir.buffers import FRAGMENT, scope_of


def is_async_gemm(op: ir.OpView) -> bool:
    """Whether `op` is a gemm into registers that the compiler has to await."""
    is_ours = op.name == "tile.gemm" and "async" in op.attributes and "manual" not in op.attributes
    return is_ours and scope_of(op.c) == FRAGMENT


def adds_in_order(later: ir.OpView, gemm: ir.OpView) -> bool:
    """Whether two gemms add to one accumulator in a way that the hardware keeps in order."""
    return form_of_addition(later) == form_of_addition(gemm)


def form_of_addition(gemm: ir.OpView) -> tuple[ir.Value, ir.Type, bool]:
    # Transposed bytes may take instructions of another width.
    return gemm.c, gemm.a.type.element_type, bool(gemm.transpose_b) or gemm.b.type.element_type.width > 8
