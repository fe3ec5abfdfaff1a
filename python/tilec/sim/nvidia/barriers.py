"""`bar.sync` and `bar.arrive`."""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError
from tilec.sim.execution.barriers import WHOLE_BLOCK, meet
from tilec.sim.execution.builder import Builder, instruction


@instruction("nvvm.barrier", "nvvm.barrier0", "nvvm.barrier.arrive")
def _barrier(builder: Builder, op: ir.Operation) -> None:
    if len(op.results):
        raise InternalError("the simulator does not know barriers that reduce")
    number = builder.slot_or(getattr(op.opview, "barrierId", None), np.int32(0))
    count = builder.slot_or(getattr(op.opview, "numberOfThreads", None), np.int32(WHOLE_BLOCK))
    waits = op.name != "nvvm.barrier.arrive"
    builder.emit(lambda strand: meet(strand, strand.values[number], strand.values[count], waits))
