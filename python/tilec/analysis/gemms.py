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
    # Transposed bytes may take instructions of another width.
    forms = [
        (op.a.type.element_type, op.transpose_b or op.b.type.element_type.width > 8) for op in (later, gemm)
    ]
    return bool(later.c == gemm.c and forms[0] == forms[1])
