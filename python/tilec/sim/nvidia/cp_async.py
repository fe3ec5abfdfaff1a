"""`cp.async`: each thread copies 4, 8 or 16 bytes from global to shared memory."""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec.errors import SimulationError
from tilec.sim.arithmetic.values import GARBAGE_BYTE, Value, attribute, type_of
from tilec.sim.execution.block import Strand
from tilec.sim.execution.buffers import Buffer
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.execution.queues import Queue
from tilec.sim.hardware.lanes import Lanes, lanes_of, mask_of
from tilec.sim.ops.access import element_place

_TOKEN = np.False_


class Copies(Queue):
    pass


@instruction("nvgpu.device_async_copy")
def _copy(builder: Builder, op: ir.Operation) -> None:
    view, count = op.opview, attribute(op, "dstElements")
    target_place = element_place(builder, view.dst, list(view.dstIndices))
    source_place = element_place(builder, view.src, list(view.srcIndices))
    element_bytes, source_count = (
        type_of(view.dst).size_bytes,
        builder.slot_or(view.srcElements, np.int64(count)),
    )
    size = count * element_bytes
    builder.define(op.result, _TOKEN)

    def step(strand: Strand) -> None:
        block, lanes = strand.block, strand.lanes
        data = _read(strand, *source_place(strand), strand.values[source_count] * element_bytes, size)
        target, offset = target_place(strand)
        addresses = target.locate(lanes, offset, size, size, "writes")
        strand.use_banks(lanes, addresses, size, size, "write")
        time = (
            block.sanitizer.start_copy(strand, lanes.numbers, target, addresses, size)
            if block.sanitizer
            else 0
        )
        # The old bytes may go at once, and the new ones may come as late as the wait.
        block.shared.write(addresses, np.full_like(data, GARBAGE_BYTE), size)

        def complete(threads: int) -> None:
            done = (
                slice(None) if threads == lanes.mask else lanes.take(lanes_of(threads, block.threads).flags)
            )
            block.shared.write(addresses[done], data[done], size)
            if block.sanitizer:
                block.sanitizer.finish_copy(threads, time)

        block.unit(Copies).start(strand.active, complete)

    builder.emit(step)


def _read(strand: Strand, source: Buffer, offset: Value, source_bytes: Value, size: int) -> np.ndarray:
    """`size` bytes for each active thread, of which those past its `source_bytes` are zero."""
    lanes = strand.lanes

    def read(readers: Lanes, count: int) -> np.ndarray:
        addresses = source.locate(readers, offset, count, size, "reads")
        if strand.block.sanitizer:
            strand.block.sanitizer.start_copy(strand, readers.numbers, source, addresses, count)
        return source.memory.read(addresses, count, size)

    if not strand.active & mask_of(source_bytes != size):
        return read(lanes, size)
    if strand.active & mask_of((source_bytes < 0) | (source_bytes > size)):
        raise SimulationError(
            f"an asynchronous copy of {size} bytes reads 0 to {size} bytes of {source.name}"
        )
    data = np.zeros((lanes.total, size), np.uint8)
    for threads, (count,) in lanes.by_value(source_bytes):
        if count:
            readers = lanes_of(threads, lanes.total)
            data[readers.selector, :count] = read(readers, count)
    return data[lanes.selector]


@instruction("nvgpu.device_async_create_group", "nvvm.cp.async.commit.group")
def _commit(builder: Builder, op: ir.Operation) -> None:
    for token in op.results:
        builder.define(token, _TOKEN)
    builder.emit(lambda strand: strand.block.unit(Copies).commit(strand.active))


@instruction("nvgpu.device_async_wait", "nvvm.cp.async.wait.group")
def _wait(builder: Builder, op: ir.Operation) -> None:
    pending = attribute(op, "numGroups") or attribute(op, "n", 0)
    builder.emit(lambda strand: strand.block.unit(Copies).wait(strand.active, pending))
