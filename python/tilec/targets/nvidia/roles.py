"""A producer warp beside the kernel's threads, with channels made of mbarriers between them."""

from __future__ import annotations

from dataclasses import dataclass

from tilec._mlir import ir
from tilec._mlir.dialects import nvvm
from tilec.ir.buffers import FRAGMENT, scope_of
from tilec.ir.layouts import distributed_layout
from tilec.ir.walk import integer_attribute, walk
from tilec.layout.index import Index, guard
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Kernel
from tilec.passes.expand.memory import address_of, shared_array
from tilec.passes.expand.registers import read_register, write_register
from tilec.targets.nvidia import wgmma
from tilec.targets.nvidia.limits import REGISTERS_PER_SM, RESERVED_SHARED_BYTES, WARP, WARPGROUP, Limits

#: How long a thread may sleep in one try of a wait, in nanoseconds. It tries again until the wait succeeds.
_SUSPEND_TIME = 10_000_000
#: A guess at the registers that a consumer needs besides its fragments.
_OTHER_REGISTERS = 40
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


def share_registers(consumers: int, blocks: int, producer: int) -> RegisterPlan:
    threads = consumers + WARPGROUP
    at_entry = REGISTERS_PER_SM // (blocks * threads) // 8 * 8
    consumer = (at_entry * threads - producer * WARPGROUP) // consumers // 8 * 8
    return RegisterPlan(blocks, at_entry, producer, min(consumer, _MOST_REGISTERS))


def plan_registers(kernel: Kernel, limits: Limits) -> RegisterPlan:
    """Aims for as many resident blocks as fit in shared memory, unless their consumers would then spill."""
    needed = _OTHER_REGISTERS
    for op in walk(kernel.op, "tile.alloc"):
        if scope_of(op.result) == FRAGMENT and (layout := distributed_layout(op)):
            needed += layout.register_count * op.result.type.element_type.width // 32
    at_entry = max(map(wgmma.registers_at_entry, walk(kernel.op, "tile.gemm")), default=0)
    fitting = limits.shared_bytes_per_sm // (
        integer_attribute(kernel.op, "shared_bytes") + RESERVED_SHARED_BYTES
    )

    plans = [
        share_registers(kernel.threads, blocks, producer)
        for blocks in range(min(fitting, _MOST_BLOCKS), 0, -1)
        for producer in (40, FEWEST_REGISTERS)
    ]
    return next((plan for plan in plans if plan.consumer >= needed and plan.at_entry >= at_entry), plans[-1])


class Channel:
    """Each slot has a barrier that the copy engine completes, and one that the consumer's warps do.

    A thread keeps its own place in the ring. A wait for parity `p` passes once the phase of that parity has
    ended, which for 1 a new barrier counts as having done: so the producer finds every slot free at first.
    """

    _STAGE, _PARITY, _OLDEST = range(3)

    def __init__(self, kernel: Kernel, op: ir.OpView) -> None:
        self._kernel, self._builder = kernel, kernel.builder
        self._stages, self._offset = integer_attribute(op, "stages"), integer_attribute(op, "offset")
        self._place = self._builder.registers("place in channel", 3, integer_type(32))
        for field in range(3):
            write_register(self._builder, self._place, field, self._builder.i32(0))

    def initialize(self) -> None:
        for stage in map(Index, range(self._stages)):
            nvvm.MBarrierInitOp(self.full(stage), self._builder.i32(1))
            nvvm.MBarrierInitOp(self._free(stage), self._builder.i32(self._kernel.threads // WARP))

    def full(self, stage: Index) -> ir.Value:
        barriers = shared_array(self._kernel, "channel", self._offset, 2 * self._stages, integer_type(64))
        return address_of(self._kernel, barriers, stage)

    def _free(self, stage: Index) -> ir.Value:
        return self.full(stage + self._stages)

    def acquire(self, size_bytes: int) -> Index:
        stage, parity = self._advance()
        self._wait(self._free(stage), self._builder.arithmetic("xori", parity, 1))
        nvvm.MBarrierArriveExpectTxOp(None, self.full(stage), self._builder.i32(size_bytes))
        return stage

    def receive(self) -> Index:
        stage, parity = self._advance()
        self._wait(self.full(stage), parity)
        return stage

    def release(self) -> None:
        stage, _ = self._step(self._OLDEST)
        self._kernel.instructions.warp_barrier()
        with self._builder.when(guard([-(self._kernel.thread % WARP)])):
            nvvm.MBarrierArriveOp(None, self._free(stage))

    def _wait(self, barrier: ir.Value, parity: ir.Value) -> None:
        nvvm.MBarrierTryWaitParityOp(barrier, parity, self._builder.i32(_SUSPEND_TIME))

    def _advance(self) -> tuple[Index, ir.Value]:
        builder = self._builder
        parity = read_register(builder, self._place, self._PARITY)
        stage, wraps = self._step(self._STAGE)
        write_register(
            builder, self._place, self._PARITY, builder.arithmetic("xori", parity, builder.resize(wraps, 32))
        )
        return stage, parity

    def _step(self, field: int) -> tuple[Index, ir.Value]:
        """Moves a position on by one slot. Returns the old one, and whether it was the last."""
        builder = self._builder
        stage = read_register(builder, self._place, field)
        wraps = builder.compare("eq", stage, self._stages - 1)
        write_register(
            builder,
            self._place,
            field,
            builder.select(wraps, builder.i32(0), builder.arithmetic("addi", stage, 1)),
        )
        return builder.variable(stage, 0, self._stages - 1), wraps
