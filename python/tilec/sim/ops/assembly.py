"""`T.inline_asm` and calls of C++. The simulator runs a `meaning`, and refuses those that have none."""

from __future__ import annotations

import functools
import re
from urllib.parse import unquote

import numpy as np

from tilec._mlir import ir
from tilec.sim.arithmetic.scalars import refuse_assembly
from tilec.sim.calls import refuse_call
from tilec.sim.execution.builder import Builder, instruction


@instruction("tile.has_isa")
def _has_isa(builder: Builder, op: ir.Operation) -> None:
    builder.define(op.result, np.False_)


@instruction("llvm.inline_asm")
def _inline_asm(builder: Builder, op: ir.Operation) -> None:
    builder.define_all(op.results)
    call = re.match(r"// T\.call_extern of (.*?)( at \S*)?\n", op.attributes["asm_string"].value)
    if call is None:
        builder.emit(refuse_assembly)
    else:
        builder.emit(functools.partial(refuse_call, unquote(call[1])))
