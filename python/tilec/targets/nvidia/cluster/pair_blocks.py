"""Puts a gemm's blocks in clusters of two that load the same operand, so that their producers multicast it.

That halves the operand's reads from the L2 cache, but makes each block wait for the other's stages. It pays
for a sparse gemm, which needs as much of B as a dense one does in half the time. For a dense one, the
hardware already merges the loads of two neighbouring blocks. So it pays if those share only the smaller
operand, or if rows that are not aligned prevent the merging; and a little in any long run, by drawing less
power.
"""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec.analysis.accesses import holds_ordered
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.gemms import is_sparse
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.lookahead import depth_of
from tilec.analysis.step_times import SECTOR_BYTES, cache_time, gemm_time
from tilec.analysis.views import accessors, base_of
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, scope_of, shape_of
from tilec.ir.scalars import constant_value
from tilec.ir.walk import body, enclosing, parents, thread_count, walk
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import WARPGROUP, limits_of

#: With fewer blocks for each SM the cache keeps up, and with fewer steps a block's start weighs too much.
_LEAST_WAVES, _LEAST_UNALIGNED_WAVES, _LEAST_STEPS = 2, 0.9, 32
#: A long run has this many waves, of tiles that take this many nanoseconds.
_LONG_WAVES, _LONG_TIME = 4, 40_000
#: Loads hold the gemms up once they take this share of their time.
_HIDDEN_SHARE = 0.9


def pair_blocks(kernel: ir.OpView, settings: Settings) -> None:
    options, limits, gemms = settings.options, limits_of(settings), walk(kernel, "tile.gemm")
    can_multicast = (
        limits.has_wgmma and options.multicast and options.warp_specialization and options.bulk_copies
    )
    if not can_multicast or kernel.cluster is not None or len(gemms) != 1 or thread_count(kernel) % WARPGROUP:
        return
    (gemm,), grid = gemms, [int(constant_value(extent) or 0) for extent in kernel.grid]
    waves = math.prod(grid) / limits.processors
    if waves < (_LEAST_WAVES if is_sparse(gemm) else _LEAST_UNALIGNED_WAVES):
        return
    if holds_ordered(kernel) or walk(kernel, "tile.cluster_rank"):
        return
    operands = [gemm.b] if is_sparse(gemm) else sorted((gemm.b, gemm.a), key=_bytes, reverse=True)
    loads = [load for each in operands if (load := _stream_into(each, gemm)) is not None]
    if len(loads) < len(operands) or not (is_sparse(gemm) or _pays(loads, waves, kernel)):
        return
    for dim in _shared_along(loads[0], kernel):
        if grid[dim] % 2 == 0:
            kernel.attributes["cluster"] = ir.DenseI64ArrayAttr.get([1 + (each == dim) for each in range(3)])
            build.remark(loads[0], "blocks run in clusters of two, which share this load")
            return


def _pays(loads: list[ir.OpView], waves: float, kernel: ir.OpView) -> bool:
    """Whether to multicast the first of a dense gemm's two loads."""
    loop, sizes = enclosing(loads[0], "tile.pipeline"), [_bytes(load.target) for load in loads]
    if waves >= _LONG_WAVES and (trip_count(loop) or 0) * gemm_time(loop) >= _LONG_TIME:
        return True
    indices, along = Indices(kernel), int("row_panel" in kernel.attributes)
    strides = (stride for load in loads for stride in list(base_of(load.source).owner.strides)[:-1])
    unit = 8 * SECTOR_BYTES // loads[0].source.type.element_type.width
    is_aligned = all(
        indices.exact(stride).is_multiple_of(unit) or constant_value(stride) is None for stride in strides
    )
    if is_aligned and waves < _LEAST_WAVES:
        return False
    merged = max(
        (size for load, size in zip(loads, sizes, strict=True) if along in _shared_along(load, kernel)),
        default=0,
    )
    merged *= is_aligned
    return merged < sizes[0] and cache_time(sum(sizes) - merged / 2, is_aligned) > _HIDDEN_SHARE * gemm_time(
        loop
    )


def _bytes(view: ir.Value) -> int:
    return int(math.prod(shape_of(view)) * view.type.element_type.width // 8)


def _shared_along(load: ir.OpView, kernel: ir.OpView) -> list[int]:
    """The dimensions of the grid along which blocks make the same load."""
    inputs = inputs_of([load.source, *(each for op in parents(load, kernel) for each in op.operands)], kernel)
    return [dim for dim, index in enumerate(body(kernel).arguments) if index not in inputs]


def _stream_into(operand: ir.Value, gemm: ir.OpView) -> ir.OpView | None:
    """The copy that alone loads `operand`, in each of a pipeline's many steps."""
    others = [op for op in accessors(base_of(operand)) if op != gemm]
    if len(others) != 1 or (op := others[0]).name != "tile.copy" or scope_of(op.source) != GLOBAL:
        return None
    loop = enclosing(op, "tile.pipeline")
    is_long = loop is not None and depth_of(op) and (trip_count(loop) or 0) >= _LEAST_STEPS
    return op if is_long and "no_bulk" not in op.attributes else None
