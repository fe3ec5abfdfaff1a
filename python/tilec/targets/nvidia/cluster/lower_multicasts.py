"""Rewrites each `tile.multicast` into a plain copy, or into a TMA multicast between two mbarriers.

If the blocks of the mask provably name the same tile, then a copy in each means the same. It can go to a
producer warp, which multicasts it by itself. Otherwise the lowest block loads for them all:

    each block      barrier; one thread arrives at `free` in the lowest block
    the lowest      waits for `free`, and starts the multicast
    each block      waits for its own `full`
"""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import accesses, is_ordered, is_written
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.threads import has_own_protocol
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import base_of
from tilec.errors import UnsupportedError
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, LOCAL, scope_of
from tilec.ir.context import source_line
from tilec.ir.scalars import i32
from tilec.ir.walk import body, enclosing, producer, threads_of, walk
from tilec.passes.settings import Settings

_FREE, _FULL = range(2)


def lower_multicasts(kernel: ir.OpView, settings: Settings) -> None:
    for op in walk(kernel, "tile.multicast"):
        ranks = [rank for rank in range(op.mask.value.bit_length()) if op.mask.value >> rank & 1]
        with build.before(op):
            if _is_same_in(ranks, op, kernel):
                tile.CopyOp(op.source, op.target, eviction=op.eviction)
            else:
                _check(op, kernel)
                settings.target.require(_load_for(ranks, op, kernel))
        op.erase()


def _is_same_in(ranks: list[int], op: ir.OpView, kernel: ir.OpView) -> bool:
    """Whether the source is computed only from what those blocks have in common."""
    if len(ranks) == 1:
        return True
    inputs, everything = inputs_of([op.source], kernel), accesses(kernel)
    if enclosing(op, "scf.while") or is_written(base_of(op.source), everything):
        return False
    for source in filter(None, map(producer, inputs)):
        if source.name in ("tile.cluster_rank", "tile.inline_asm", "tile.atomic") or is_ordered(source):
            return False
        if source.name == "tile.load" and (
            scope_of(source.buffer) != GLOBAL or is_written(base_of(source.buffer), everything)
        ):
            return False
    places = np.unravel_index(ranks, list(kernel.cluster), order="F")
    return all(
        len(set(at)) == 1 or index not in inputs
        for index, at in zip(body(kernel).arguments, places, strict=False)
    )


def _check(op: ir.OpView, kernel: ir.OpView) -> None:
    uniformity, reason = Uniformity(kernel), "the blocks in `cluster_mask` may name different tiles"
    if uniformity.is_divergent(op):
        raise UnsupportedError(f"{reason}, so whole warps must run this copy", source_line(op.location))
    # The new mbarriers would leave the order of the groups to the author.
    if walk(kernel, "tile.partition") and not has_own_protocol(kernel):
        raise UnsupportedError(
            f"{reason}, which in a kernel with groups of threads needs T.tma_copy and barriers of your own",
            source_line(op.location),
        )


def _load_for(ranks: list[int], op: ir.OpView, kernel: ir.OpView) -> ir.OpView:
    """Builds the protocol, and returns its copy."""
    word = ir.IntegerType.get_signless(32)
    with ir.InsertionPoint.at_block_begin(body(kernel)):
        barriers = tile.MBarriersOp("multicast", [len(ranks), 1]).result
        phase = build.alloc("phase of multicast", [], word, LOCAL)
        tile.StoreOp(i32(0), phase, [])

    def equal(value: ir.Value, number: int) -> ir.Value:
        return arith.cmpi(arith.CmpIPredicate.eq, value, i32(number))

    parity, rank, mask = build.load(phase, []), tile.cluster_rank(), i32(op.mask.value)
    is_first = equal(tile.thread_id(), threads_of(op).start)
    is_receiver = equal(arith.andi(arith.shrui(mask, rank), i32(1)), 1)
    tile.BarrierOp()
    with build.when(arith.andi(is_first, is_receiver)):
        tile.ArriveInBlockOp(barriers, i32(_FREE), i32(ranks[0]))
    with build.when(equal(rank, ranks[0])):
        tile.WaitOp(barriers, i32(_FREE), parity)
    fetch = tile.BulkFetchOp(op.source, op.target, barriers, i32(_FULL), multicast=mask, eviction=op.eviction)
    tile.BarrierOp()
    with build.when(is_first):
        tile.ArriveOp(barriers, i32(_FULL))
    tile.WaitOp(barriers, i32(_FULL), parity)
    tile.StoreOp(arith.xori(parity, i32(1)), phase, [])
    return fetch
