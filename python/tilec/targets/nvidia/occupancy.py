"""Chooses how many blocks of a kernel should share an SM, and so how many registers each thread gets."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.ir.buffers import FRAGMENT, scope_of
from tilec.ir.layouts import registers_of
from tilec.ir.walk import integer_attribute, thread_count, walk
from tilec.targets.nvidia.limits import RESERVED_SHARED_BYTES, Limits
from tilec.targets.nvidia.registers import FEWEST_REGISTERS, RegisterPlan, share_registers
from tilec.targets.nvidia.wgmma import mma_async

#: A guess at the registers that a consumer needs besides its fragments.
_OTHER_REGISTERS = 40
_MOST_BLOCKS = 3


def fewest_at_entry(kernel: ir.OpView) -> int:
    return max(map(mma_async.registers_at_entry, walk(kernel, "tile.gemm")), default=0)


def plan_registers(kernel: ir.OpView, limits: Limits, consumers: int) -> RegisterPlan:
    """Aims for as many resident blocks as fit in shared memory, unless their consumers would then spill."""
    needed, at_entry = _registers_needed(kernel), fewest_at_entry(kernel)
    # An MMA warp spills with the fewest, and its consumers have no accumulators to keep.
    producers = (40,) if walk(kernel, "tile.send") else (40, FEWEST_REGISTERS)
    plans = [
        share_registers(consumers, blocks, producer)
        for blocks in range(blocks_that_fit(kernel, limits), 0, -1)
        for producer in producers
    ]
    return next((plan for plan in plans if plan.consumer >= needed and plan.at_entry >= at_entry), plans[-1])


def _registers_needed(kernel: ir.OpView) -> int:
    buffers = (op.result for op in walk(kernel, "tile.alloc"))
    return _OTHER_REGISTERS + sum(registers_of(each) for each in buffers if scope_of(each) == FRAGMENT)


def blocks_that_fit(kernel: ir.OpView, limits: Limits) -> int:
    shared_bytes = integer_attribute(kernel, "shared_bytes") + RESERVED_SHARED_BYTES
    return min(
        limits.shared_bytes_per_sm // shared_bytes,
        limits.threads_per_sm // thread_count(kernel),
        _MOST_BLOCKS,
    )
