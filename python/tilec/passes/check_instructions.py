"""Refuses the explicit instructions that the target lacks, or that only part of a warp would reach."""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec.analysis.accesses import WARP_OPS
from tilec.analysis.indices import Indices
from tilec.analysis.threads import in_each_thread
from tilec.analysis.uniformity import Uniformity
from tilec.errors import CompileError
from tilec.ir.context import source_line
from tilec.ir.walk import block_of, body, parents, thread_count, walk
from tilec.passes.settings import Settings


def check_instructions(kernel: ir.OpView, settings: Settings) -> None:
    for op in walk(kernel):
        settings.target.require(op)
    if ops := walk(kernel, *WARP_OPS):
        indices, uniformity = Indices(kernel), Uniformity(kernel)
        for op in ops:
            if (is_reached := _reach(op, kernel, indices, uniformity)) is not None:
                _require_whole_warps(op, np.flatnonzero(is_reached), settings.target.warp_size)


def _reach(op: ir.OpView, kernel: ir.OpView, indices: Indices, uniformity: Uniformity) -> np.ndarray | None:
    """Which threads run `op` if any does; None if data decides, which leaves the check to the simulator."""
    is_reached = np.ones(thread_count(kernel), bool)
    for parent in parents(op, kernel):
        if uniformity.branches(parent.opview):
            if parent.name != "scf.if" or (holds := in_each_thread(parent.operands[0], indices)) is None:
                return None
            is_reached &= holds == (block_of(op) == body(parent))
        op = parent
    return is_reached


def _require_whole_warps(op: ir.OpView, threads: np.ndarray, lanes: int) -> None:
    for warp, count in enumerate(np.bincount(threads // lanes)):
        if 0 < count < lanes:
            raise CompileError(
                f"this instruction needs all {lanes} lanes of a warp, but only {count} of threads "
                f"{warp * lanes} to {(warp + 1) * lanes - 1} reach it",
                source_line(op.location),
            )
