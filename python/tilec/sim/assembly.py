"""The author's inline assembly, of which the simulator runs only the meaning."""

from __future__ import annotations

from typing import NoReturn

import numpy as np

from tilec._mlir import ir
from tilec.errors import SimulationError
from tilec.sim.program import Builder, instruction


def refuse_assembly(*_: object) -> NoReturn:
    raise SimulationError("this T.inline_asm cannot be simulated; give it a `meaning`")


@instruction("tile.has_isa")
def _has_isa(builder: Builder, op: ir.Operation) -> None:
    builder.define(op.result, np.False_)


@instruction("llvm.inline_asm")
def _inline_asm(builder: Builder, op: ir.Operation) -> None:
    builder.define_all(op.results)
    builder.emit(refuse_assembly)
