"""The mmas and copies that a thread has issued, and `tcgen05.commit`, by which an mbarrier tracks them.

They complete only when a thread waits for that mbarrier.
"""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tilec._mlir import ir
from tilec.errors import SimulationError
from tilec.sim.arithmetic.values import Value
from tilec.sim.execution.block import Block, Strand, Unit
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.lanes import groups
from tilec.sim.nvidia.chips import group_of
from tilec.sim.nvidia.clusters import receivers
from tilec.sim.nvidia.mbarrier import MBarrier, MBarriers, barrier_addresses
from tilec.sim.nvidia.operands import Operand, Placement
from tilec.sim.nvidia.tcgen05.memory import Region, TensorMemory, blocks_of
from tilec.sim.nvidia.tcgen05.ordering import MMA, Accesses, Fences, Use, Work
from tilec.sim.ops.access import pointer_place
from tilec.sim.sanitizer import Clock, join


@dataclass
class _Pipeline:
    in_flight: deque[Issue] = field(default_factory=deque)
    issued: int = 0
    multiplies: int = 0
    #: For the sanitizer, the completion of all that has been issued.
    clock: Clock | None = None

    def complete(self, count: int) -> None:
        """Completes the first `count` instructions that were ever issued."""
        while self.issued - len(self.in_flight) < count:
            issue = self.in_flight.popleft()
            issue.work.is_in_flight = False
            for operand in issue.operands:
                if fault := operand.change():
                    raise SimulationError(fault, issue.work.line)


class _Pipelines(Unit):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.of: defaultdict[int, _Pipeline] = defaultdict(_Pipeline)


class Issue:
    """An mma or a copy, which reads shared memory and uses tensor memory in each of its `blocks`."""

    def __init__(self, name: str, strand: Strand, thread: int, group: int) -> None:
        block = strand.block
        self.blocks = [block.peer(each.rank) for each in blocks_of(block, group)]
        self.work = Work.of(name, strand, thread)
        self.operands: list[Operand] = []
        self._pipeline = pipeline = block.unit(_Pipelines).of[thread]
        self.work.epoch = pipeline.multiplies
        pipeline.in_flight.append(self)
        pipeline.issued += 1
        pipeline.multiplies += name == MMA
        self._strand = strand
        if block.sanitizer:
            block.unit(Fences).unfenced[self.work.warp].append(self.work)

    def read_shared(self, source: Block, placement: Placement) -> np.ndarray:
        """The bytes of each row."""
        strand, block, thread = self._strand, self.work.block, self.work.threads
        operand = Operand(self.work.name, source.shared, placement)
        self.operands.append(operand)
        if block.sanitizer and source.sanitizer:
            engine = source.sanitizer.engine("the tensor cores", (block.rank, thread))
            clock = source.sanitizer.engine_read(strand, thread, engine, operand.chunks)
            self._pipeline.clock = join(clock, self._pipeline.clock)
            if source is block:
                self.work.completed = clock
        return operand.rows

    def cells(self, block: Block, use: Use, region: Region, keeps: bool = False) -> np.ndarray:
        """All the cells of `block`, of which those in `region` may now be used."""
        memory = block.unit(TensorMemory)
        memory.check_allocated(self.work.name, region.columns)
        block.unit(Accesses).add(self.work, use, region, keeps)
        return memory.cells


def issuers(strand: Strand, *operands: Value) -> Iterator[tuple[int, list[int]]]:
    """Each active thread, which runs an instruction of its own, and its `operands`."""
    for thread in groups(strand.active, 1):
        number = thread.bit_length() - 1
        yield thread, [int(value[number] if value.ndim else value) for value in operands]


@instruction("nvvm.tcgen05.commit")
def _commit(builder: Builder, op: ir.Operation) -> None:
    group, place = group_of(op), pointer_place(builder, op.opview.addr)
    is_multicast, mask = (
        op.opview.multicastMask is not None,
        builder.slot_or(op.opview.multicastMask, np.int16(0)),
    )
    line = functools.partial(builder.program.line, len(builder.program.steps))

    def arrive(pipeline: _Pipeline, count: int, barrier: MBarrier, clock: Clock | None) -> None:
        pipeline.complete(count)
        barrier.gather(clock)
        barrier.arrive(1, 0, line)

    def step(strand: Strand) -> bool:
        block = strand.block
        blocks_of(block, group)
        addresses = barrier_addresses(strand, strand.active, place)
        for thread, (address, ranks) in issuers(strand, addresses, strand.values[mask]):
            pipeline, clock = block.unit(_Pipelines).of[thread], None
            if block.sanitizer:
                block.unit(Fences).before(thread)
                clock = block.sanitizer.release(thread, pipeline.clock)
            for peer in receivers(block, ranks) if is_multicast else [block]:
                barrier = peer.unit(MBarriers).at(address, block, thread)
                barrier.late_arrivals.append(
                    functools.partial(arrive, pipeline, pipeline.issued, barrier, clock)
                )
        return True

    builder.emit(step)
