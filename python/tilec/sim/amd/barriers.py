"""Barriers, and the instructions that affect only timing."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects.llvm import AtomicOrdering
from tilec.sim.arithmetic.scalars import FUNCTIONS
from tilec.sim.arithmetic.values import attribute
from tilec.sim.execution.barriers import WHOLE_BLOCK, meet
from tilec.sim.execution.block import Strand
from tilec.sim.execution.builder import Builder, instruction

_HINTS = (
    "amdgpu.sched_barrier",
    "rocdl.iglp.opt",
    "rocdl.s.nop",
    "rocdl.s.setprio",
    "rocdl.s.sleep",
    "rocdl.s.waitcnt",
    "rocdl.sched.barrier",
    "rocdl.sched.group.barrier",
)
_NUMBER, _COUNT = np.int32(0), np.int32(WHOLE_BLOCK)


@instruction(*_HINTS)
def _hint(builder: Builder, op: ir.Operation) -> None:
    """Every access here completes at once, so there is nothing to schedule or to wait for."""


@instruction("amdgpu.lds_barrier", "rocdl.barrier")
def _barrier_with_fences(builder: Builder, op: ir.Operation) -> None:
    builder.emit(lambda strand: meet(strand, _NUMBER, _COUNT))


@instruction("rocdl.s.barrier")
def _barrier(builder: Builder, op: ir.Operation) -> None:
    """`s_barrier` does not wait for memory. It orders accesses only between a release and an acquire."""
    ops = [view.operation for view in op.block.operations]
    position = ops.index(op)
    orders = _starts_with_fence(reversed(ops[:position]), AtomicOrdering.release) and _starts_with_fence(
        ops[position + 1 :], AtomicOrdering.acquire
    )
    builder.emit(lambda strand: meet(strand, _NUMBER, _COUNT, orders=orders))


def _starts_with_fence(ops: Iterable[ir.Operation], ordering: AtomicOrdering) -> bool:
    first = next((op for op in ops if op.name not in FUNCTIONS and op.name not in _HINTS), None)
    return (
        first is not None
        and first.name == "llvm.fence"
        and attribute(first, "ordering") in (ordering, AtomicOrdering.acq_rel, AtomicOrdering.seq_cst)
        and not attribute(first, "syncscope", "").startswith(("singlethread", "wavefront"))
    )


@instruction("llvm.amdgcn.wave.barrier")
def _wave_barrier(builder: Builder, op: ir.Operation) -> None:
    """Lanes always run in step. This only keeps the compiler from moving their accesses past each other."""

    def step(strand: Strand) -> None:
        if strand.block.sanitizer:
            strand.block.sanitizer.converge(strand.active)

    builder.emit(step)
