"""Estimates whether ping-pong between tiles pays. The rates are an H100's, in cycles of one SM."""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.views import loop_shape
from tilec.ir.buffers import shape_of, storage_bits
from tilec.ir.scalars import constant_value
from tilec.ir.walk import body, enclosing, is_inside, statements, thread_count, walk
from tilec.targets.nvidia import occupancy
from tilec.targets.nvidia.limits import Limits

#: The tensor cores multiply this many bits of A by a column of B in a cycle.
_PRODUCT_BITS = 2048 * 16
#: An epilogue does this many operations on elements in a cycle, after the tensor cores have drained.
_LANES, _DRAIN_CYCLES = 128, 300
#: For a loop whose length is left to run time.
_USUAL_STEPS = 32
_LEAST_GAIN = 0.01


def check_ping_pong_pays(consumer: ir.OpView, loop: ir.OpView, shared_bytes: int, limits: Limits) -> None:
    """Raises `Declined` unless it does. `shared_bytes` is what a block takes without it."""
    kernel, (scheduler,) = enclosing(consumer, "tile.kernel"), walk(consumer, "tile.scheduler")
    if 0 < math.prod(constant_value(extent) or 0 for extent in scheduler.grid) <= limits.processors:
        raise Declined("no block has a second tile")
    if occupancy.plan_registers(kernel, limits, thread_count(consumer), shared_bytes).blocks_per_sm > 1:
        raise Declined("the blocks that share an SM hide each other's epilogues")
    steps = trip_count(loop) or (scheduler.steps is not None and constant_value(scheduler.steps))
    main_loop = (steps or _USUAL_STEPS) * sum(map(_gemm_cycles, walk(loop, "tile.gemm")))
    if _other_cycles(consumer, loop, Indices(kernel)) < _LEAST_GAIN * main_loop:
        raise Declined(f"the epilogue is under {_LEAST_GAIN:.0%} of a tile's time")


def _gemm_cycles(gemm: ir.OpView) -> float:
    depth = shape_of(gemm.b)["transpose_b" in gemm.attributes]
    return math.prod(shape_of(gemm.c)) * depth * storage_bits(gemm.b.type.element_type) / _PRODUCT_BITS


def _other_cycles(consumer: ir.OpView, loop: ir.OpView, indices: Indices) -> float:
    def operations(op: ir.OpView) -> int:
        if op.name == "tile.parallel":
            return math.prod(loop_shape(op, indices)) * len(statements(body(op)))
        # Each element is read, converted or combined, and written.
        return 3 * math.prod(shape_of(op.source))

    ops = walk(consumer, "tile.parallel", "tile.copy", "tile.reduce", "tile.scan")
    return _DRAIN_CYCLES + sum(operations(op) for op in ops if not is_inside(op, loop)) / _LANES
