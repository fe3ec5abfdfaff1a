"""`T.inline_asm` and calls of C++. The simulator runs a `meaning`, and refuses those that have none."""

from __future__ import annotations

import re
from typing import NoReturn
from urllib.parse import unquote

import numpy as np

from tilec._mlir import ir
from tilec.errors import SimulationError
from tilec.sim.arithmetic.scalars import refuse_assembly
from tilec.sim.execution.builder import Builder, instruction


def refuse_call(callee: str) -> NoReturn:
    """Raises for a call of C++ that was reached."""
    raise SimulationError(f"`{callee}` is C++, which cannot be simulated; give this call a `meaning`")


@instruction("tile.has_isa")
def _has_isa(builder: Builder, op: ir.Operation) -> None:
    builder.define(op.result, np.False_)


@instruction("llvm.inline_asm")
def _inline_asm(builder: Builder, op: ir.Operation) -> None:
    builder.define_all(op.results)
    call = re.match(r"// T\.call_extern of (.*?)( at \S*)?\n", op.attributes["asm_string"].value)
    builder.emit(refuse_assembly if call is None else lambda strand: refuse_call(unquote(call[1])))
