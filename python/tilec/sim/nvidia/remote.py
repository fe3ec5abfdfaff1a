"""Pointers to the shared memory of a cluster's other blocks.

The hardware keeps a block's rank in a shared address, from bit 24 up. Here all blocks have the same
addresses, so the rank is found from how the pointer was made: by `mapa`, or by clearing bit 24, which
leads to the even block of a pair.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError
from tilec.ir.scalars import constant_value
from tilec.sim.arithmetic.scalars import identity
from tilec.sim.arithmetic.values import Value
from tilec.sim.execution.block import Block, Strand
from tilec.sim.execution.buffers import Buffer
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.lanes import Lanes
from tilec.sim.ops.access import Place, pointer_place

_CASTS = ("llvm.addrspacecast", "llvm.inttoptr", "llvm.ptrtoint")
_SIGNALS = ("nvvm.mbarrier.arrive", "nvvm.mbarrier.arrive.expect_tx", "nvvm.mbarrier.expect_tx")
_BULK_LOAD = "nvvm.cp.async.bulk.tensor.shared.cluster.global"
_BULK_COPY = "nvvm.cp.async.bulk.shared.cluster.shared.cta"
_ODD_BLOCK = 1 << 24


def _uncast(value: ir.Value) -> ir.Value:
    while isinstance(value, ir.OpResult) and value.owner.name in _CASTS:
        value = value.owner.operands[0]
    return value


def cluster_place(builder: Builder, pointer: ir.Value) -> tuple[Place, Callable[[Strand], Value]]:
    """Where the pointer leads in a block, and what finds the rank of that block."""
    if isinstance(origin := _uncast(pointer), ir.OpResult):
        name, operands = origin.owner.name, origin.owner.operands
        if name == "nvvm.mapa":
            rank = builder.slot(operands[1])
            return pointer_place(builder, operands[0]), lambda strand: strand.values[rank]
        if name == "arith.andi" and constant_value(operands[1]) == ~_ODD_BLOCK:
            place = pointer_place(builder, _uncast(operands[0]))
            return place, lambda strand: np.int32(strand.block.rank & ~1)
    return pointer_place(builder, pointer), lambda strand: np.int32(strand.block.rank)


def _finds_its_rank(use: ir.OpOperand) -> bool:
    """Whether the user asks `cluster_place` about this pointer."""
    user = use.owner
    if user.name in _CASTS:
        return all(map(_finds_its_rank, user.results[0].uses))
    return user.name in (*_SIGNALS, _BULK_COPY) or (user.name == _BULK_LOAD and use.operand_number > 0)


class _OtherBuffer(Buffer):
    """Shared memory from some address on, in another block. Threads only store to it."""

    def __init__(self, owner: Block, address: Value) -> None:
        super().__init__(
            "another block's shared memory", owner.shared, address, owner.shared.room(address), 1
        )
        self._rank = owner.rank

    def write(
        self, strand: Strand, lanes: Lanes, addresses: np.ndarray, rows: np.ndarray, alignment: int
    ) -> None:
        if sanitizer := strand.block.peer(self._rank).sanitizer:
            sanitizer.write(strand, lanes.numbers, self, addresses, rows)
        self.memory.write(addresses, rows, alignment)


@instruction("nvvm.mapa")
def _address_in_block(builder: Builder, op: ir.Operation) -> None:
    if all(map(_finds_its_rank, op.result.uses)):
        return builder.compute(op.result, identity, [op.operands[0]])
    memrefs = [use.owner for use in op.result.uses]
    if not all(each.name == "tile.memref_at" for each in memrefs) or not all(
        use.owner.name in ("memref.store", "vector.store") for each in memrefs for use in each.results[0].uses
    ):
        raise InternalError("the simulator can only signal, store to and copy to another block's addresses")
    (address, rank), result = builder.slots(op.operands), builder.define(op.result)

    def step(strand: Strand) -> None:
        ranks = np.unique(strand.lanes.take(strand.values[rank]))
        if len(ranks) > 1:
            raise InternalError("the simulator stores to only one other block at a time")
        strand.values[result] = _OtherBuffer(strand.block.peer(int(ranks[0])), strand.values[address])

    builder.emit(step)
