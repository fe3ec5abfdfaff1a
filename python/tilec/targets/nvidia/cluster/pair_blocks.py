"""Puts a gemm's blocks in clusters of two that load the same operand, so that their producers multicast it.

That halves the operand's reads from the L2 cache, but makes each block wait for the other's stages. It pays
on a grid that fills the GPU, if the loop is long. A sparse gemm gains the most: it needs as much of B as a
dense one does, in half the time.
"""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec.analysis.accesses import holds_ordered
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.gemms import is_sparse
from tilec.analysis.indices import trip_count
from tilec.analysis.lookahead import depth_of
from tilec.analysis.step_times import gemm_time
from tilec.analysis.views import accessors, base_of
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, scope_of, shape_of
from tilec.ir.scalars import constant_value
from tilec.ir.walk import body, enclosing, parents, thread_count, walk
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import WARPGROUP, limits_of

#: With fewer blocks for each SM the cache keeps up, and with fewer steps a block's start weighs too much.
_LEAST_WAVES, _LEAST_STEPS = 2, 32
#: A dense gemm gains only a few per cent, by drawing less power, and so only in a long run of long loops.
_LEAST_DENSE_WAVES, _LEAST_DENSE_NANOSECONDS = 4, 40_000


def pair_blocks(kernel: ir.OpView, settings: Settings) -> None:
    options, limits, gemms = settings.options, limits_of(settings), walk(kernel, "tile.gemm")
    can_multicast = (
        limits.has_wgmma and options.multicast and options.warp_specialization and options.bulk_copies
    )
    if not can_multicast or kernel.cluster is not None or len(gemms) != 1 or thread_count(kernel) % WARPGROUP:
        return
    (gemm,), grid = gemms, [int(constant_value(extent) or 0) for extent in kernel.grid]
    if not _pays(gemm, math.prod(grid) / limits.processors):
        return
    if holds_ordered(kernel) or walk(kernel, "tile.cluster_rank"):
        return
    operand = gemm.b if is_sparse(gemm) else max(gemm.b, gemm.a, key=lambda each: math.prod(shape_of(each)))
    loads = [op for op in accessors(base_of(operand)) if op != gemm]
    if len(loads) != 1 or not _is_long_stream(load := loads[0]):
        return
    inputs = inputs_of([load.source, *(each for op in parents(load, kernel) for each in op.operands)], kernel)
    for dim, index in enumerate(body(kernel).arguments):
        if index not in inputs and grid[dim] % 2 == 0:
            kernel.attributes["cluster"] = ir.DenseI64ArrayAttr.get([1 + (each == dim) for each in range(3)])
            build.remark(load, "blocks run in clusters of two, which share this load")
            return


def _pays(gemm: ir.OpView, waves: float) -> bool:
    if is_sparse(gemm) or (loop := enclosing(gemm, "tile.pipeline")) is None:
        return waves >= _LEAST_WAVES
    return (
        waves >= _LEAST_DENSE_WAVES and (trip_count(loop) or 0) * gemm_time(loop) >= _LEAST_DENSE_NANOSECONDS
    )


def _is_long_stream(op: ir.OpView) -> bool:
    """Whether `op` loads a tile in each of a pipeline's many steps."""
    loop = enclosing(op, "tile.pipeline")
    if op.name != "tile.copy" or scope_of(op.source) != GLOBAL or loop is None or not depth_of(op):
        return False
    return "no_bulk" not in op.attributes and (trip_count(loop) or 0) >= _LEAST_STEPS
