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
        name, where = op.name.removeprefix("tile."), source_line(op.location)
        if (branch := next(filter(uniformity.branches, parents(op, kernel)), None)) is not None:
            culprit, place = "condition" if branch.name == "scf.if" else "loop", source_line(branch.location)
            raise UnsupportedError(
                f"the whole block must run this {name} together, but threads may disagree on the {culprit}"
                f"{f' at line {place.line}' if place else ''}; move it out, or use a serial loop",
                where,
            )
        if any(map(uniformity.varies, [op.target] if op.name == "tile.fill" else op.operands)):
            raise UnsupportedError(
                f"the whole block runs this {name} together, but its operands may differ between threads; "
                "use a serial loop",
                where,
            )
