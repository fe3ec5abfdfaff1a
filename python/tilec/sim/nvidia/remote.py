"""Pointers to the mbarriers of a cluster's other blocks.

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
from tilec.sim.execution.block import Strand
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.ops.access import Place, pointer_place

_CASTS = ("llvm.addrspacecast", "llvm.inttoptr", "llvm.ptrtoint")
_SIGNALS = ("nvvm.mbarrier.arrive", "nvvm.mbarrier.arrive.expect_tx", "nvvm.mbarrier.expect_tx")
_BULK_LOAD = "nvvm.cp.async.bulk.tensor.shared.cluster.global"
_ODD_BLOCK = 1 << 24


def _uncast(value: ir.Value) -> ir.Value:
    while isinstance(value, ir.OpResult) and value.owner.name in _CASTS:
        value = value.owner.operands[0]
    return value


def cluster_place(builder: Builder, pointer: ir.Value) -> tuple[Place, Callable[[Strand], Value]]:
    """Where the mbarrier is in a block, and what finds the rank of that block."""
    if isinstance(origin := _uncast(pointer), ir.OpResult):
        name, operands = origin.owner.name, origin.owner.operands
        if name == "nvvm.mapa":
            rank = builder.slot(operands[1])
            return pointer_place(builder, operands[0]), lambda strand: strand.values[rank]
        if name == "arith.andi" and constant_value(operands[1]) == ~_ODD_BLOCK:
            place = pointer_place(builder, _uncast(operands[0]))
            return place, lambda strand: np.int32(strand.block.rank & ~1)
    return pointer_place(builder, pointer), lambda strand: np.int32(strand.block.rank)


def _is_barrier(use: ir.OpOperand) -> bool:
    user = use.owner
    if user.name in _CASTS:
        return all(map(_is_barrier, user.results[0].uses))
    return user.name in _SIGNALS or (user.name == _BULK_LOAD and use.operand_number > 0)


@instruction("nvvm.mapa")
def _address_in_block(builder: Builder, op: ir.Operation) -> None:
    if not all(map(_is_barrier, op.result.uses)):
        raise InternalError("the simulator knows another block's addresses only as barriers to signal")
    builder.compute(op.result, identity, [op.operands[0]])
