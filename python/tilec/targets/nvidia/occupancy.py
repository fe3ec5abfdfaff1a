"""Divides an SM's registers among the blocks that fit on it, and within a block among its roles."""

from __future__ import annotations

from dataclasses import dataclass

from tilec._mlir import ir
from tilec.ir.buffers import FRAGMENT, scope_of
from tilec.ir.layouts import registers_of
from tilec.ir.walk import integer_attribute, thread_count, walk
from tilec.targets.nvidia.limits import REGISTERS_PER_SM, RESERVED_SHARED_BYTES, WARPGROUP, Limits
from tilec.targets.nvidia.wgmma import mma_async

#: A guess at the registers that a consumer needs besides its fragments, and the least that it can.
_OTHER_REGISTERS, _FEWEST_OTHER_REGISTERS = 40, 20
FEWEST_REGISTERS, _MOST_REGISTERS = 24, 240
_MOST_BLOCKS = 3


@dataclass(frozen=True)
class RegisterPlan:
    """Registers for each thread. All start with `at_entry`; then the producer's warpgroup gives some up."""

    blocks_per_sm: int
    at_entry: int
    producer: int
    consumer: int

    @property
    def moves_registers(self) -> bool:
        return self.producer < self.at_entry < self.consumer


def registers_at_entry(threads: int, blocks: int) -> int:
    return REGISTERS_PER_SM // (blocks * threads) // 8 * 8


def fewest_at_entry(kernel: ir.OpView) -> int:
    return max(map(mma_async.registers_at_entry, walk(kernel, "tile.gemm")), default=0)


def share_registers(consumers: int, blocks: int, producer: int) -> RegisterPlan:
    threads = consumers + WARPGROUP
    at_entry = registers_at_entry(threads, blocks)
    consumer = (at_entry * threads - producer * WARPGROUP) // consumers // 8 * 8
    return RegisterPlan(blocks, at_entry, producer, min(consumer, _MOST_REGISTERS))


def fragment_registers(consumers: int) -> int:
    """The most registers that each of that many threads can give to fragments, beside a producer."""
    return share_registers(consumers, blocks=1, producer=FEWEST_REGISTERS).consumer - _FEWEST_OTHER_REGISTERS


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
