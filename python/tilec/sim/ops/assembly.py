"""`T.inline_asm`. The simulator runs the statement's `meaning`, and refuses one that has none."""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec.sim.arithmetic.scalars import refuse_assembly
from tilec.sim.execution.builder import Builder, instruction


@instruction("tile.has_isa")
def _has_isa(builder: Builder, op: ir.Operation) -> None:
    builder.define(op.result, np.False_)


@instruction("llvm.inline_asm")
def _inline_asm(builder: Builder, op: ir.Operation) -> None:
    builder.define_all(op.results)
    builder.emit(refuse_assembly)
