"""Refuses the explicit instructions that the target lacks, or that only part of a warp would reach."""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec.analysis.accesses import WARP_OPS
from tilec.analysis.indices import Indices
from tilec.analysis.threads import reach_of
from tilec.analysis.uniformity import Uniformity
from tilec.errors import CompileError
from tilec.ir.context import source_line
from tilec.ir.walk import walk
from tilec.passes.settings import Settings


def check_instructions(kernel: ir.OpView, settings: Settings) -> None:
    for op in walk(kernel):
        settings.target.require(op)
    if ops := walk(kernel, *WARP_OPS):
        indices, uniformity = Indices(kernel), Uniformity(kernel)
        for op in ops:
            # Where data decides which threads get here, only the simulator can check.
            if (reach := reach_of(op, indices, uniformity)).is_exact:
                _require_whole_warps(op, reach.threads, settings.target.warp_size)


def _require_whole_warps(op: ir.OpView, threads: np.ndarray, lanes: int) -> None:
    for warp, count in enumerate(np.bincount(threads // lanes)):
        if 0 < count < lanes:
            raise CompileError(
                f"this instruction needs all {lanes} lanes of a warp, but only {count} of threads "
                f"{warp * lanes} to {(warp + 1) * lanes - 1} reach it",
                source_line(op.location),
            )
