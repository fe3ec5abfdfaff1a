"""`wgmma`: a warpgroup multiplies matrices that descriptors find in shared memory.

The product is taken when the instruction issues. Until the wait that covers it, it is an error to
touch the accumulator or to change the operands, so the result is that of any legal timing.
"""

from __future__ import annotations

import functools
import weakref

import numpy as np

from tilec._mlir import ir
from tilec.errors import SimulationError
from tilec.ir.scalars import constant_value
from tilec.sim.arithmetic.scalars import Function, function, identity
from tilec.sim.arithmetic.values import attribute
from tilec.sim.execution.block import Block, Strand
from tilec.sim.execution.buffers import Claim, Registers
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.execution.queues import Queue
from tilec.sim.hardware.lanes import describe, groups, lanes_of, lowest
from tilec.sim.hardware.memory import SharedMemory, as_bytes
from tilec.sim.nvidia import fragments, sparsity
from tilec.sim.nvidia.chips import HOPPER, require_target
from tilec.sim.nvidia.operands import COMMON_FIELDS, Operand, place
from tilec.sim.nvidia.warps import WARP, WARPGROUP, require_whole_warpgroups

_M, _K_BYTES = 64, 32
_SWIZZLE_BYTES = (0, 128, 64, 32)


def _operand(
    shared: SharedMemory, descriptor: int, extent: int, is_transposed: bool, k_bytes: int = _K_BYTES
) -> Operand:
    descriptor %= 2**64
    if descriptor & ~(COMMON_FIELDS | 3 << 62):
        raise SimulationError(f"the matrix descriptor {descriptor:#018x} sets reserved bits")
    shape = (k_bytes // 2, extent * 2) if is_transposed else (extent, k_bytes)
    return Operand(
        "wgmma", shared, place(descriptor, *shape, is_transposed, _SWIZZLE_BYTES[descriptor >> 62])
    )


def _matrix(operand: Operand, format: str, is_transposed: bool) -> np.ndarray:
    """M or N rows of K numbers."""
    numbers = fragments.decode(operand.rows, format)
    return numbers.T if is_transposed else numbers


class _Multiplies(Queue):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        #: The threads that have passed a `wgmma.fence`.
        self.fenced = 0
        #: Every fence covers the loads from these, whether or not it names them.
        self.accumulators: weakref.WeakSet[Registers] = weakref.WeakSet()

    def finish(self) -> None:
        self.drain()


@instruction("nv.wgmma")
def _wgmma(builder: Builder, op: ir.Operation) -> None:
    require_target(op, HOPPER)
    builder.program.group_width = WARPGROUP
    a, b, accumulator, keep, *metadata = builder.slots(op.operands)
    selector = attribute(op, "selector") if "selector" in op.attributes else 0
    n, first, a_format, b_format = (attribute(op, name) for name in ("n", "first", "a_type", "b_type"))
    transposes_a, transposes_b = "transpose_a" in op.attributes, "transpose_b" in op.attributes
    uniform = [b, keep] if isinstance(op.operands[0].type, ir.VectorType) else [b, keep, a]
    line = functools.partial(builder.program.line, len(builder.program.steps))
    # Such an instruction gets fresh registers, so earlier writes do not concern it.
    replaces = constant_value(op.operands[3]) == 0

    def issue(strand: Strand, threads: int, registers: Registers) -> None:
        block, values = strand.block, strand.values
        lanes = lanes_of(threads, block.threads)
        same, (b_descriptor, keeps, *a_descriptor) = next(lanes.by_value(*(values[slot] for slot in uniform)))
        if same != threads:
            raise SimulationError(f"wgmma's descriptors and scale differ in {describe(threads & ~same)}")

        operands = [_operand(block.shared, b_descriptor, n, transposes_b, _K_BYTES * (2 if metadata else 1))]
        if a_descriptor:
            operands.append(_operand(block.shared, a_descriptor[0], _M, transposes_a))
        clock = None
        if block.sanitizer:
            engine = block.sanitizer.engine("a wgmma", lowest(threads) // WARPGROUP)
            chunks = np.concatenate([operand.chunks.ravel() for operand in operands])
            clock = block.sanitizer.engine_read(strand, threads, engine, chunks)
        if registers.unset:
            if keeps:
                registers.unset.read(strand, threads, range(first, first + n // 2))
            registers.unset.write(threads, range(first, first + n // 2))

        if a_descriptor:
            warps = lanes.numbers[::WARP] % WARPGROUP // WARP
            left = _matrix(operands[1], a_format, transposes_a).reshape(4, 16, -1)[warps]
        else:
            left = fragments.input_matrices(as_bytes(lanes.take(values[a])), a_format, 16)
        if metadata:
            left = sparsity.spread(left, lanes.take(values[metadata[0]]), selector, a_format)
        products = fragments.accumulator_registers(left @ _matrix(operands[0], b_format, transposes_b).T)
        part = slice(first, first + n // 2), lanes.selector
        old = registers.data[part] if keeps else np.zeros((), registers.data.dtype)
        registers.data[part] = fragments.accumulate(old, products)

        def complete(finished: int) -> None:
            if not block.alive:
                raise SimulationError("the block ends with no wait for this wgmma", line())
            for operand in operands:
                if fault := operand.change():
                    raise SimulationError(fault, line())
            # One warp's wait shows that the warpgroup has finished with shared memory.
            operands.clear()
            claim.threads &= ~finished
            registers.claims = [claim for claim in registers.claims if claim.threads]
            if block.sanitizer:
                block.sanitizer.acquire(finished, clock)

        claim = Claim(threads, first, first + n // 2)
        registers.claims.append(claim)
        block.unit(_Multiplies).start(threads, complete)

    def step(strand: Strand) -> None:
        require_whole_warpgroups(strand, "wgmma")
        unit, registers = strand.block.unit(_Multiplies), strand.values[accumulator]
        if replaces:
            registers.written &= ~strand.active
        if strand.active & (registers.written | ~unit.fenced):
            raise SimulationError(f"wgmma needs a fence after the last write to {registers.name}")
        if registers not in unit.accumulators:
            unit.accumulators.add(registers)
            registers.loaded = 0
        if strand.active & registers.loaded:
            raise SimulationError(f"wgmma needs a fence after the last read of {registers.name}")
        for warpgroup in groups(strand.active, WARPGROUP):
            issue(strand, warpgroup & strand.active, registers)

    builder.emit(step)


@instruction("nv.wgmma_fence")
def _fence(builder: Builder, op: ir.Operation) -> None:
    accumulators = builder.slots(op.operands)

    def step(strand: Strand) -> None:
        require_whole_warpgroups(strand, "wgmma.fence")
        unit = strand.block.unit(_Multiplies)
        unit.fenced |= strand.active
        for registers in unit.accumulators:
            registers.loaded &= ~strand.active
        for slot in accumulators:
            registers = strand.values[slot]
            registers.check_idle(strand.active, 0, len(registers.data))
            registers.written &= ~strand.active

    builder.emit(step)


@instruction("nvvm.wgmma.commit.group.sync.aligned")
def _commit(builder: Builder, op: ir.Operation) -> None:
    def step(strand: Strand) -> None:
        require_whole_warpgroups(strand, "wgmma.commit_group")
        strand.block.unit(_Multiplies).commit(strand.active)

    builder.emit(step)


@instruction("nv.wgmma_wait")
def _wait(builder: Builder, op: ir.Operation) -> None:
    pending = attribute(op, "pending")

    def step(strand: Strand) -> None:
        require_whole_warpgroups(strand, "wgmma.wait_group")
        strand.block.unit(_Multiplies).wait(strand.active, pending)

    builder.emit(step)


@function("nv.pin")
def _pin(op: ir.Operation) -> Function:
    return identity
