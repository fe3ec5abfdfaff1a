"""The count of cycles."""

from __future__ import annotations

import itertools

import numpy as np

from tilec._mlir import ir
from tilec.sim.arithmetic.numbers import CYCLES_PER_READING
from tilec.sim.execution.block import Strand
from tilec.sim.execution.builder import Builder, instruction

_CLOCK = itertools.count(step=CYCLES_PER_READING)


@instruction("llvm.readcyclecounter")
def _read_clock(builder: Builder, op: ir.Operation) -> None:
    result = builder.define(op.result)

    def step(strand: Strand) -> None:
        strand.values[result] = np.int64(next(_CLOCK))

    builder.emit(step)
