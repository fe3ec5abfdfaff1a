"""Cluster launch control. A request succeeds while the launch has a cluster that has not started."""

from __future__ import annotations

import functools

import numpy as np

from tilec._mlir import ir
from tilec.sim.arithmetic.scalars import Function, function
from tilec.sim.arithmetic.values import GARBAGE_BYTE, case_of
from tilec.sim.execution.block import Block, Strand
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.lanes import lanes_of
from tilec.sim.nvidia.mbarrier import MBarriers, Transfer, barrier_addresses
from tilec.sim.ops.access import pointer_place

#: The answer's format is opaque. Here it is a word for each of these.
_FIELDS = ("get_first_cta_id_x", "get_first_cta_id_y", "get_first_cta_id_z", "is_canceled")
_BYTES = 16


@instruction("nvvm.clusterlaunchcontrol.try.cancel")
def _try_cancel(builder: Builder, op: ir.Operation) -> None:
    target, barrier_place = (pointer_place(builder, pointer) for pointer in op.operands)
    line = functools.partial(builder.program.line, len(builder.program.steps))

    def deliver(
        strand: Strand, thread: int, block: Block, chunk: np.ndarray, at: int, data: np.ndarray
    ) -> None:
        barrier, clock = block.unit(MBarriers).at(at, strand.block, thread), None
        if sanitizer := block.sanitizer:
            clock = sanitizer.engine_write(strand, thread, sanitizer.engine("a cancellation", barrier), chunk)
        block.shared.write(chunk, np.full_like(data, GARBAGE_BYTE), _BYTES)
        complete = functools.partial(block.shared.write, chunk, data, _BYTES)
        barrier.transfers.append(Transfer(_BYTES, complete, clock, line))

    def step(strand: Strand) -> None:
        block, (buffer, offset) = strand.block, target(strand)
        for number in strand.lanes.numbers:
            lanes = lanes_of(1 << int(number), block.threads)
            chunk = buffer.locate(lanes, offset, _BYTES, _BYTES, "writes")
            at = int(lanes.take(barrier_addresses(strand, lanes.mask, barrier_place))[0])
            corner = next(block.launch.unstarted, None)
            words = np.array([[-1, -1, -1, 0] if corner is None else [*corner, 1]], np.int32)
            for receiver in block.cluster if "multicast" in op.attributes else [block]:
                deliver(strand, lanes.mask, receiver, chunk, at, words.view(np.uint8))

    builder.emit(step)


@function("nvvm.clusterlaunchcontrol.query.cancel")
def _query(op: ir.Operation) -> Function:
    field = case_of(op.attributes["query_type"])

    def read(answer: np.ndarray) -> np.ndarray:
        words = np.ascontiguousarray(answer).view(np.int32)[:, _FIELDS.index(field)]
        words = words[0] if len(words) == 1 else words
        return words != 0 if field == "is_canceled" else words

    return read
