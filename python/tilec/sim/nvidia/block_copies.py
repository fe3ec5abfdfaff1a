"""`cp.async.bulk` from a block's shared memory to that of another block of its cluster."""

from __future__ import annotations

import functools

import numpy as np

from tilec._mlir import ir
from tilec.errors import SimulationError
from tilec.sim.arithmetic.values import GARBAGE_BYTE
from tilec.sim.execution.block import Block, Strand
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.lanes import lanes_of
from tilec.sim.nvidia.mbarrier import MBarriers, Transfer, barrier_addresses
from tilec.sim.nvidia.remote import cluster_place
from tilec.sim.nvidia.swizzle import CHUNK_BYTES
from tilec.sim.ops.access import Place, pointer_place
from tilec.sim.sanitizer import join


@instruction("nvvm.cp.async.bulk.shared.cluster.shared.cta")
def _copy(builder: Builder, op: ir.Operation) -> None:
    view = op.opview
    (target, receiver), (signal, owner) = (cluster_place(builder, each) for each in (view.dstMem, view.mbar))
    source, size = pointer_place(builder, view.srcMem), builder.slot(view.size)
    line = functools.partial(builder.program.line, len(builder.program.steps))

    def chunks(strand: Strand, thread: int, place: Place, count: int, verb: str) -> tuple[np.ndarray, str]:
        buffer, offset = place(strand)
        first = buffer.locate(lanes_of(thread, strand.block.threads), offset, count, CHUNK_BYTES, verb)[0]
        return first + np.arange(0, count, CHUNK_BYTES), buffer.name

    def start(strand: Strand, thread: int, other: Block, address: int, count: int) -> None:
        block, clock = strand.block, None
        barrier = other.unit(MBarriers).at(address, block, thread)
        here, name = chunks(strand, thread, source, count, "reads")
        there, other_name = chunks(strand, thread, target, count, "writes")
        if block.sanitizer and other.sanitizer:
            reader, writer = (
                each.engine("a copy between blocks", barrier) for each in (block.sanitizer, other.sanitizer)
            )
            clock = block.sanitizer.engine_read(strand, thread, reader, here, buffer=name)
            clock = join(
                clock, other.sanitizer.engine_write(strand, thread, writer, there, buffer=other_name)
            )
        data = block.shared.read(here, CHUNK_BYTES, CHUNK_BYTES)
        # The old bytes may go at once, and the new ones may come as late as the wait.
        other.shared.write(there, np.full_like(data, GARBAGE_BYTE), CHUNK_BYTES)

        def complete() -> None:
            if not block.alive:
                raise SimulationError(f"the block ends while this copy may still be reading {name}", line())
            if block.shared.read(here, CHUNK_BYTES, CHUNK_BYTES).tobytes() != data.tobytes():
                raise SimulationError(f"{name} is overwritten before this copy of it has landed", line())
            other.shared.write(there, data, CHUNK_BYTES)

        barrier.transfers.append(Transfer(count, complete, clock, line))

    def step(strand: Strand) -> None:
        addresses = barrier_addresses(strand, strand.active, signal)
        for threads, (address, rank, home, count) in strand.lanes.by_value(
            addresses, receiver(strand), owner(strand), strand.values[size]
        ):
            if rank != home:
                raise SimulationError(f"a copy to block {rank} signals a barrier there, not in block {home}")
            if count <= 0 or count % CHUNK_BYTES:
                raise SimulationError(f"a bulk copy moves a multiple of {CHUNK_BYTES} bytes, not {count}")
            for thread in lanes_of(threads, strand.block.threads).numbers:
                start(strand, 1 << int(thread), strand.block.peer(rank), address, count)

    builder.emit(step)
