"""Allocating and freeing columns of tensor memory, which a warp does for its block or for a pair."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilec._mlir import ir
from tilec.errors import SimulationError
from tilec.sim.arithmetic.values import scalar_type
from tilec.sim.execution.block import Block, Step, Strand, Unit
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.lanes import describe, span
from tilec.sim.nvidia.chips import group_of
from tilec.sim.nvidia.tcgen05.layouts import COLUMNS
from tilec.sim.nvidia.tcgen05.memory import (
    ALL_LANES,
    GARBAGE,
    Region,
    TensorMemory,
    blocks_of,
    describe_columns,
)
from tilec.sim.nvidia.tcgen05.ordering import DEALLOC, Accesses, Use, Work
from tilec.sim.nvidia.warps import WARP, require_whole_warps
from tilec.sim.ops.access import pointer_place

_SIZES = (32, 64, 128, 256, 512)


class _Requests(Unit):
    """A block's instructions of this family, which must be those of the other block of its pair."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.made: list[str] = []
        self.last_address = 0
        #: The most columns that it may still ask for at once.
        self.permit = COLUMNS

    def finish(self) -> None:
        # Work in flight needs no check of its own, as it keeps its columns from being freed.
        if self.made and (left := list(self.block.unit(TensorMemory).allocations.values())):
            raise SimulationError(
                f"the block ends without freeing {describe_columns(left[0])} of tensor memory"
            )


class _Wait:
    """The first block of a pair may or may not wait for the other. If it always does, a hang shows."""

    polls_memory = False

    def __init__(self, threads: int, requests: list[str], peer: Block) -> None:
        self._threads, self._number, self._request, self._peer = threads, len(requests), requests[-1], peer

    def held(self) -> int:
        return self._threads if len(self._peer.unit(_Requests).made) < self._number else 0

    def reason(self) -> str:
        return f"for block {self._peer.index} to take part in `{self._request}`"


def _collective(
    builder: Builder, op: ir.Operation, operands: list[ir.Value], apply: Callable[..., None]
) -> Step:
    """The step of `op`. The first block to come to it calls `apply(block, *operands)` for each one."""
    name, group, slots = op.name.removeprefix("nvvm."), group_of(op), builder.slots(operands)

    def step(strand: Strand) -> bool:
        require_whole_warps(strand, name)
        if strand.active.bit_count() != WARP:
            raise SimulationError(f"{name} is for one warp, but is run by {describe(strand.active)}")
        same, values = next(strand.lanes.by_value(*(strand.values[slot] for slot in slots)))
        if same != strand.active:
            raise SimulationError(f"the operands of {name} differ in {describe(strand.active & ~same)}")
        block, blocks = strand.block, blocks_of(strand.block, group)
        peer = blocks[(block.rank + 1) % group]
        own, others = block.unit(_Requests).made, peer.unit(_Requests).made
        request = f"{name} {', '.join(map(str, values))}".strip()
        if len(others) <= len(own):
            for each in blocks:
                apply(each, *values)
        elif (other := others[len(own)]) != request:
            raise SimulationError(f"this is `{request}`, but the other block of the pair has `{other}`")
        own.append(request)
        return strand.pause(_Wait(strand.active, own, peer))

    return step


def _allocate(block: Block, count: int) -> None:
    memory, requests = block.unit(TensorMemory), block.unit(_Requests)
    if count not in _SIZES:
        raise SimulationError(f"tcgen05.alloc takes a power of two from 32 to 512 columns, not {count}")
    if not requests.permit:
        raise SimulationError("tcgen05.alloc comes after tcgen05.relinquish_alloc_permit")
    if count > requests.permit:
        raise SimulationError(f"tcgen05.alloc asks for {count} columns after only {requests.permit}")
    # From the top down, so that code which takes the address to be zero fails.
    taken = sum(memory.allocations.values())
    free = [first for first in range(0, COLUMNS, count) if not span(first, count) & taken]
    if not free:
        raise SimulationError(
            f"tcgen05.alloc has no room for {count} columns: {taken.bit_count()} of {COLUMNS} are taken"
        )
    requests.permit, requests.last_address = count, (first := free[-1])
    memory.allocations[first] = span(first, count)
    memory.cells[:, first : first + count] = GARBAGE
    if memory.unset:
        memory.unset.reset(range(first, first + count))
    block.unit(Accesses).forget(Region(ALL_LANES, span(first, count)))


@instruction("nvvm.tcgen05.alloc")
def _alloc(builder: Builder, op: ir.Operation) -> None:
    place = pointer_place(builder, op.opview.addr)

    def store_address(strand: Strand) -> None:
        block, (buffer, offset) = strand.block, place(strand)
        if not buffer.is_shared:
            raise SimulationError(f"tcgen05.alloc writes its address to shared memory, not to {buffer.name}")
        buffer.store(strand, offset, scalar_type("i32"), 4, np.int32(block.unit(_Requests).last_address))
        if block.sanitizer:
            block.sanitizer.converge(strand.active)

    builder.emit(_collective(builder, op, [op.opview.nCols], _allocate))
    builder.emit(store_address)


@instruction("nvvm.tcgen05.dealloc")
def _dealloc(builder: Builder, op: ir.Operation) -> None:
    group, slots = group_of(op), builder.slots(op.operands)

    def free(block: Block, address: int, count: int) -> None:
        if count not in _SIZES or block.unit(TensorMemory).allocations.pop(address, 0).bit_count() != count:
            raise SimulationError(f"tcgen05.dealloc finds no allocation of {count} columns at {address:#x}")

    def check_idle(strand: Strand) -> None:
        _, (address, count) = next(strand.lanes.by_value(*(strand.values[slot] for slot in slots)))
        if 0 <= address < COLUMNS and count in _SIZES:
            work, region = Work.of(DEALLOC, strand, strand.active), Region(ALL_LANES, span(address, count))
            for block in blocks_of(strand.block, group):
                block.unit(Accesses).check(work, Use.WRITES, region)

    builder.emit(check_idle)
    builder.emit(_collective(builder, op, list(op.operands), free))


@instruction("nvvm.tcgen05.relinquish_alloc_permit")
def _relinquish(builder: Builder, op: ir.Operation) -> None:
    def relinquish(block: Block) -> None:
        block.unit(_Requests).permit = 0

    builder.emit(_collective(builder, op, [], relinquish))
