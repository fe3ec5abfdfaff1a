"""Puts a sparse gemm's blocks in clusters of two that load the same B, so that their producers multicast it.

A sparse gemm does twice the work of a dense one on each byte of A, but needs as much of B in half the time.
So on a grid that fills the GPU it waits for the L2 cache, and halving its reads of B outweighs persistence.
"""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec.analysis.accesses import holds_ordered
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.gemms import is_sparse
from tilec.analysis.indices import trip_count
from tilec.analysis.lookahead import depth_of
from tilec.analysis.views import accessors, base_of
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, scope_of
from tilec.ir.scalars import constant_value
from tilec.ir.walk import body, enclosing, parents, thread_count, walk
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import WARPGROUP, limits_of

#: With fewer blocks for each SM the cache keeps up, and with fewer steps a block's start weighs too much.
_LEAST_WAVES, _LEAST_STEPS = 2, 32


def pair_blocks(kernel: ir.OpView, settings: Settings) -> None:
    options, limits, gemms = settings.options, limits_of(settings), walk(kernel, "tile.gemm")
    can_multicast = (
        limits.has_wgmma and options.multicast and options.warp_specialization and options.bulk_copies
    )
    if not can_multicast or kernel.cluster is not None or len(gemms) != 1 or not is_sparse(gemms[0]):
        return
    grid = [int(constant_value(extent) or 0) for extent in kernel.grid]
    if math.prod(grid) < _LEAST_WAVES * limits.processors or thread_count(kernel) % WARPGROUP:
        return
    loads = [op for op in accessors(base_of(gemms[0].b)) if op != gemms[0]]
    if len(loads) != 1 or not _is_long_stream(load := loads[0]) or holds_ordered(kernel):
        return
    inputs = inputs_of([load.source, *(each for op in parents(load, kernel) for each in op.operands)], kernel)
    for dim, index in enumerate(body(kernel).arguments):
        if index not in inputs and grid[dim] % 2 == 0:
            kernel.attributes["cluster"] = ir.DenseI64ArrayAttr.get([1 + (each == dim) for each in range(3)])
            build.remark(load, "blocks run in clusters of two, which share this load")
            return


def _is_long_stream(op: ir.OpView) -> bool:
    """Whether `op` loads a tile in each of a pipeline's many steps."""
    loop = enclosing(op, "tile.pipeline")
    if op.name != "tile.copy" or scope_of(op.source) != GLOBAL or loop is None or not depth_of(op):
        return False
    return "no_bulk" not in op.attributes and (trip_count(loop) or 0) >= _LEAST_STEPS
