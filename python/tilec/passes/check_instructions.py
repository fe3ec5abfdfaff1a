"""Refuses the explicit instructions that the target lacks, or that only part of a warp would reach."""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec.analysis.accesses import WARP_OPS
from tilec.analysis.indices import Indices
from tilec.errors import CompileError
from tilec.ir.context import source_line
from tilec.ir.walk import parents, thread_count, walk
from tilec.layout.index import variables_of
from tilec.passes.settings import Settings


def check_instructions(kernel: ir.OpView, settings: Settings) -> None:
    for op in walk(kernel):
        settings.target.require(op)
    for op in walk(kernel, *WARP_OPS):
        _require_whole_warps(op, kernel, settings.target.warp_size)


def _require_whole_warps(op: ir.OpView, kernel: ir.OpView, lanes: int) -> None:
    """Follows the conditions that the thread number decides. Only the simulator can check the others."""
    indices, threads = Indices(kernel), np.arange(thread_count(kernel))
    is_reached, inner = np.ones(len(threads), bool), op
    for parent in parents(op, kernel):
        if parent.name == "scf.if":
            bounds = indices.condition(parent.operands[0])
            if any(each is not indices.thread for each in variables_of(bounds)):
                return
            holds = np.ones(len(threads), bool)
            for bound in bounds:
                holds &= bound.evaluate(lambda _: threads) >= 0
            is_reached &= holds == (inner.operation.block == parent.regions[0].blocks[0])
        inner = parent
    for warp, count in enumerate(np.bincount(threads[is_reached] // lanes)):
        if 0 < count < lanes:
            raise CompileError(
                f"this instruction needs all {lanes} lanes of a warp, but only {count} of threads "
                f"{warp * lanes} to {(warp + 1) * lanes - 1} reach it",
                source_line(op.location),
            )
