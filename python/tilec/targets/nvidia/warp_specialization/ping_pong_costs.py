"""Estimates whether ping-pong between tiles pays. The rates are an H100's, in cycles of one SM."""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.views import loop_shape
from tilec.ir.buffers import shape_of, storage_bits
from tilec.ir.scalars import constant_value
from tilec.ir.walk import body, enclosing, integer_attribute, is_inside, statements, thread_count, walk
from tilec.targets.nvidia import occupancy
from tilec.targets.nvidia.limits import Limits

#: The tensor cores multiply this many bits of A by a column of B in a cycle.
_PRODUCT_BITS = 2048 * 16
#: An epilogue does this many operations on elements in a cycle, after the tensor cores have drained.
_LANES, _DRAIN_CYCLES = 128, 300
#: For a loop whose length is left to run time.
_USUAL_STEPS = 32
#: Two blocks on an SM hide a short epilogue about as well, though nothing keeps them out of step.
_LEAST_SHARE, _LEAST_SHARE_OF_PAIR = 0.01, 0.1
#: One warpgroup with a smaller tile leaves the tensor cores gaps, which a second block would fill.
_LEAST_SUMS_OF_PAIR = 128 * 128


def check_ping_pong_pays(consumer: ir.OpView, loop: ir.OpView, shared_bytes: int, limits: Limits) -> None:
    """Raises `Declined` unless it does. `shared_bytes` is what a block takes without it."""
    kernel, (scheduler,) = enclosing(consumer, "tile.kernel"), walk(consumer, "tile.scheduler")
    if occupancy.has_sm_to_itself(scheduler, limits):
        raise Declined("no block has a second tile")
    steps = trip_count(loop) or (scheduler.steps is not None and constant_value(scheduler.steps))
    main_loop = (steps or _USUAL_STEPS) * sum(map(_gemm_cycles, walk(loop, "tile.gemm")))
    share = _other_cycles(consumer, loop, Indices(kernel)) / main_loop
    blocks = occupancy.plan_registers(kernel, limits, thread_count(consumer), shared_bytes).blocks_per_sm
    if blocks == 1 and share < _LEAST_SHARE:
        raise Declined(f"the epilogue is under {_LEAST_SHARE:.0%} of a tile's time")
    # One ring for two tiles can also be twice as deep. With two stages, only one load is ever in flight.
    is_starved = integer_attribute(loop, "stages") <= 2
    is_large = sum(math.prod(shape_of(gemm.c)) for gemm in walk(loop, "tile.gemm")) >= _LEAST_SUMS_OF_PAIR
    if blocks > 1 and not (is_large and (share >= _LEAST_SHARE_OF_PAIR or is_starved)):
        raise Declined("the blocks that share an SM hide each other's epilogues")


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
