"""Divides an SM's registers among its blocks, and within a block between its producer and consumers."""

from __future__ import annotations

from dataclasses import dataclass

from tilec.analysis.pressure import FEWEST_OTHER_REGISTERS
from tilec.layout.shared import round_up
from tilec.targets.nvidia.limits import REGISTERS_PER_SM, WARP, WARPGROUP

FEWEST_REGISTERS, _MOST_REGISTERS = 24, 240
#: An instruction cannot name more.
_ADDRESSABLE_REGISTERS = 255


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


def registers_per_thread(threads: int, blocks: int) -> int:
    """The most that each can have without `setmaxnreg`. Each quarter of the SM holds whole warps."""
    return min(
        registers_at_entry(round_up(round_up(threads, WARP) * blocks, WARPGROUP), 1), _ADDRESSABLE_REGISTERS
    )


def share_registers(consumers: int, blocks: int, producer: int) -> RegisterPlan:
    threads = consumers + WARPGROUP
    at_entry = registers_at_entry(threads, blocks)
    consumer = (at_entry * threads - producer * WARPGROUP) // consumers // 8 * 8
    return RegisterPlan(blocks, at_entry, producer, min(consumer, _MOST_REGISTERS))


def fragment_registers(consumers: int) -> int:
    """The most registers that each of that many threads can give to fragments, beside a producer."""
    return share_registers(consumers, blocks=1, producer=FEWEST_REGISTERS).consumer - FEWEST_OTHER_REGISTERS
