"""TMA stores for a role that hands its tile on, or stores to a tensor more than once.

In a kernel whose author orders the groups, such a store cannot simply finish late. So it is awaited as the
author would: for its reads before the next signal, and for its writes before the group's next store to the
tensor. That still beats a copy by the few threads that such a role has.
"""

from __future__ import annotations

import dataclasses
import functools

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import accesses, holds_ordered
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.views import base_of, box_of
from tilec.ir import build
from tilec.ir.buffers import enum_attribute, storage_bits
from tilec.ir.layouts import shared_layout
from tilec.ir.scalars import constant
from tilec.ir.walk import block_of, enclosing, following, is_produced_by, terminator, threads_of
from tilec.layout.index import Index, Variable
from tilec.layout.shared import CHUNK_BYTES
from tilec.passes.rewiring import is_full, unclipped
from tilec.targets.nvidia.tma import tensor_maps


def check(copy: ir.OpView, kernel: ir.OpView, indices: Indices) -> None:
    """Where the tile starts in the tensor is checked when the kernel runs."""
    tensor, shared = box_of(copy.target, indices), box_of(copy.source, indices)
    if tensor is None or shared is None or not is_produced_by(copy.target, "tile.slice"):
        raise Declined("the copy is not between a box of a tensor and one of a buffer")
    if is_produced_by(copy.target.owner.source, "tile.slice"):
        raise Declined("its target is a slice of a slice")
    others = (access for access in accesses(kernel) if access.may_alias(tensor.base))
    if not all(
        a.writes and a.op.name != "tile.atomic" and threads_of(a.op) == threads_of(copy) for a in others
    ):
        raise Declined("the kernel may depend on when the store finishes")
    anywhere = Index.of(Variable("start", 0, 1 << 20)) * _unit(copy)
    origin = (*(start if start.low >= 0 else anywhere for start in tensor.origin[:-1]), anywhere)
    tensor_maps.check(
        dataclasses.replace(tensor, origin=origin), shared_layout(shared.base), indices, True, shared
    )


def _unit(copy: ir.OpView) -> int:
    """How many elements the start of a row must be a multiple of."""
    return 8 * CHUNK_BYTES // storage_bits(copy.target.type.element_type)


def replace(copies: list[ir.OpView], kernel: ir.OpView) -> None:
    """Each copy stays, for the tiles that TMA cannot store."""
    tensors = [base_of(copy.target) for copy in copies]
    writers = (a.op for a in accesses(kernel) if any(map(a.may_alias, tensors)))
    for writer in dict.fromkeys(enclosing(op, "tile.parallel") or op for op in writers):
        with build.before(writer):
            tile.AwaitOp(enum_attribute("queue", "store"), 0, [], written=True)
    indices = Indices(kernel)
    for copy in copies:
        with build.before(_first_to_need_source(copy), copy.location):
            build.wait_for("store", 0)
        with build.before(copy):
            branch = build.branch(_suits_tma(copy, indices))
        with build.before(terminator(branch.then_block), copy.location):
            tile.BulkStoreOp(copy.source, unclipped(copy.target), manual=True, eviction=copy.eviction)
        build.move_to_end([copy], branch.else_block)
        with build.after(copy):
            # Here it is rare, and it spares every later fence the cost of covering the tensor.
            tile.FenceOp([])


def _first_to_need_source(copy: ir.OpView) -> ir.OpView:
    """The next statement that may signal or overwrite it, or else the end of the block."""
    source = base_of(copy.source)

    def needs(op: ir.OpView) -> bool:
        return holds_ordered(op) or any(access.writes and access.base == source for access in accesses(op))

    return next(filter(needs, following(copy)), terminator(block_of(copy)))


def _suits_tma(copy: ir.OpView, indices: Indices) -> ir.Value:
    """Builds the test that the tile is whole, and starts within the tensor at a multiple of 16 bytes."""
    origin, tests = list(copy.target.owner.origin), [is_full(copy.target)]
    for start in origin:
        if indices.exact(start).low < 0:
            tests.append(arith.cmpi(arith.CmpIPredicate.sge, start, constant(0, start.type)))
    if not indices.of(last := origin[-1]).is_multiple_of(_unit(copy)):
        spare = arith.andi(last, constant(_unit(copy) - 1, last.type))
        tests.append(arith.cmpi(arith.CmpIPredicate.eq, spare, constant(0, last.type)))
    return functools.reduce(arith.andi, tests)
