"""Refuses tile operations that the threads of a block would not all agree on."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.accesses import is_collective
from tilec.analysis.uniformity import Uniformity
from tilec.errors import UnsupportedError
from tilec.ir.context import source_line
from tilec.ir.walk import parents, walk
from tilec.passes.settings import Settings


def check_kernel(kernel: ir.OpView, settings: Settings) -> None:
    """Every later pass assumes that the whole block reaches each tile operation, with the same operands."""
    uniformity = Uniformity(kernel)
    for op in filter(is_collective, walk(kernel)):
        branch = next(filter(uniformity.branches, parents(op, kernel)), None)
        if branch is not None:
            where = source_line(branch.location)
            raise UnsupportedError(
                f"the whole block must run this {op.name.removeprefix('tile.')} together, but threads may disagree on "
                f"the {'condition' if branch.name == 'scf.if' else 'loop'}{f' at line {where.line}' if where else ''}; "
                "move it out, or use a serial loop",
                source_line(op.location),
            )
        operands = [op.target] if op.name == "tile.fill" else op.operands
        if any(map(uniformity.varies, operands)):
            raise UnsupportedError(
                f"the whole block runs this {op.name.removeprefix('tile.')} together, but its operands may differ "
                "between threads; use a serial loop",
                source_line(op.location),
            )
