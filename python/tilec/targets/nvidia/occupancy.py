"""Chooses how many blocks of a kernel should share an SM, and so how many registers each thread gets."""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec.analysis.accesses import CALLS, WARP_OPS
from tilec.analysis.pressure import FEWEST_OTHER_REGISTERS, OTHER_REGISTERS, Pressure
from tilec.ir.partitions import CONSUMER, MMA, role_of, roles
from tilec.ir.scalars import constant_value
from tilec.ir.walk import integer_attribute, thread_count, walk
from tilec.targets.nvidia.limits import RESERVED_SHARED_BYTES, Limits
from tilec.targets.nvidia.registers import (
    FEWEST_REGISTERS,
    RegisterPlan,
    registers_per_thread,
    share_registers,
)
from tilec.targets.nvidia.wgmma import mma_async

MOST_BLOCKS = 3
#: A producer that keeps more than this, such as the numbers of pages, needs more than the fewest registers.
_FEW_VARIABLES = 3
_LARGE_BLOCK, _RESIDENT_THREADS = 256, 768


def has_sm_to_itself(kernel: ir.OpView, limits: Limits) -> bool:
    """Whether the grid is known to have no more blocks than the GPU has SMs."""
    return 0 < math.prod(constant_value(extent) or 0 for extent in kernel.grid) <= limits.processors


def idle_registers(kernel: ir.OpView, limits: Limits) -> int:
    """See `Target.idle_registers`. Where warps pass registers to each other, none are idle."""
    is_divided = "resident_blocks" in kernel.attributes or roles(kernel) or walk(kernel, "tile.set_registers")
    if is_divided or not has_sm_to_itself(kernel, limits):
        return 0
    most = registers_per_thread(thread_count(kernel), stated_blocks(kernel, limits))
    return max(most - Pressure(kernel).peak() - OTHER_REGISTERS, 0)


def stated_blocks(kernel: ir.OpView, limits: Limits) -> int:
    """As many of the blocks that are wanted on an SM as fit there without spilling their tiles."""
    if (stated := integer_attribute(kernel, "min_blocks") or _useful_blocks(kernel, limits)) == 1:
        return 1
    needed = max(Pressure(kernel).peak() + FEWEST_OTHER_REGISTERS, fewest_at_entry(kernel), FEWEST_REGISTERS)
    candidates = range(blocks_that_fit(kernel, limits, stated), 1, -1)
    return next(
        (each for each in candidates if registers_per_thread(thread_count(kernel), each) >= needed), 1
    )


def _useful_blocks(kernel: ir.OpView, limits: Limits) -> int:
    """Left alone, ptxas may take so many registers that an SM holds only two large blocks."""
    threads = thread_count(kernel)
    if has_sm_to_itself(kernel, limits) or walk(kernel, "tile.gemm", "tile.partition", *WARP_OPS, *CALLS):
        return 1
    return -(-_RESIDENT_THREADS // threads) if threads >= _LARGE_BLOCK else 1


def fewest_at_entry(kernel: ir.OpView) -> int:
    return max(map(mma_async.registers_at_entry, walk(kernel, "tile.gemm")), default=0)


def plan_registers(
    kernel: ir.OpView, limits: Limits, consumers: int, shared_bytes: int | None = None
) -> RegisterPlan:
    """Aims for as many resident blocks as fit in shared memory, unless their consumers would then spill.

    `shared_bytes` is for a kernel whose shared memory is not yet allocated.
    """
    needed, at_entry = Pressure(kernel).peak() + OTHER_REGISTERS, fewest_at_entry(kernel)
    producers = _producer_registers(kernel)
    plans = [
        share_registers(consumers, blocks, producer)
        for blocks in range(max(blocks_that_fit(kernel, limits, shared_bytes=shared_bytes), 1), 0, -1)
        for producer in producers
    ]
    # A block with an SM to itself loses nothing by having some to spare.
    fitting = (plan for plan in plans if plan.consumer >= needed + (plan.blocks_per_sm == 1))
    return next((plan for plan in fitting if plan.at_entry >= at_entry), plans[-1])


def most_consumer_registers(kernel: ir.OpView, consumers: int) -> int:
    """What each of that many threads can have, in a block that has its SM to itself."""
    return share_registers(consumers, 1, _producer_registers(kernel)[-1]).consumer


def _producer_registers(kernel: ir.OpView) -> tuple[int, ...]:
    """What the warpgroup that loads can do with, best first."""
    helpers = [each for each in roles(kernel) if role_of(each) != CONSUMER and not roles(each)[1:]]
    if any(thread_count(each) > 1 for each in helpers):
        # Its threads keep addresses for their own copies.
        return 56, 40
    # An MMA warp spills with the fewest, and its consumers have no accumulators to keep.
    has_indices = sum(len(walk(each, "tile.alloc")) for each in helpers) > _FEW_VARIABLES
    return (40,) if MMA in map(role_of, helpers) or has_indices else (40, FEWEST_REGISTERS)


def most_resident(kernel: ir.OpView, limits: Limits, shared_bytes: int) -> int:
    """How many blocks of that size an SM can hold at best, given the registers that their buffers need."""
    threads, registers = thread_count(kernel), Pressure(kernel).peak() + FEWEST_OTHER_REGISTERS
    fitting = range(blocks_that_fit(kernel, limits, limits.threads_per_sm, shared_bytes), 0, -1)
    return next(
        (each for each in fitting if each == 1 or registers_per_thread(threads, each) >= registers), 0
    )


def blocks_that_fit(
    kernel: ir.OpView, limits: Limits, most: int = MOST_BLOCKS, shared_bytes: int | None = None
) -> int:
    """How many blocks an SM has the threads and the shared memory for, up to `most`."""
    size_bytes = integer_attribute(kernel, "shared_bytes") if shared_bytes is None else shared_bytes
    return min(
        limits.shared_bytes_per_sm // (size_bytes + RESERVED_SHARED_BYTES),
        limits.threads_per_sm // thread_count(kernel),
        most,
    )
