"""Inserts both sides of a channel's protocol around the lifetimes of the rings that share it.

If TMA makes all the loads of a slot, the acquire announces their bytes. Otherwise each load announces its
own, and the slot is full only after every thread of the producer has sent it.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.loads import Lifetime
from tilec.analysis.lookahead import DEPTH
from tilec.analysis.views import is_clipped
from tilec.ir import build
from tilec.ir.buffers import shape_of, storage_bits
from tilec.ir.scalars import constant
from tilec.ir.walk import in_program_order, preceding
from tilec.passes.rewiring import is_before_clips, is_full, rebased, redirect, unclipped
from tilec.passes.schedule.lower_copies import lower_copy
from tilec.targets.nvidia.warp_specialization.rings import Ring, Transfer


def hand_over(channel: ir.Value, rings: Sequence[Ring]) -> list[ir.OpView]:
    """Returns the new statements that are the producer's, each after those that it uses."""
    is_sent, producing = any(ring.needs_threads for ring in rings), list[ir.OpView]()
    for number in range(len(rings[0].lifetimes)):
        lifetimes = [ring.lifetimes[number] for ring in rings]
        fills = in_program_order(fill for lifetime in lifetimes for fill in lifetime.fills)
        size_bytes = (
            None
            if is_sent
            else sum(_bytes_of(ring, lifetime) for ring, lifetime in zip(rings, lifetimes, strict=True))
        )
        with _recorded(fills[0], producing):
            free = tile.AcquireOp(channel, bytes=size_bytes).result
        for ring in rings:
            for transfer in ring.transfers[number]:
                with _recorded(transfer.part, producing):
                    _Loader(transfer, ring.buffer, channel, free, is_sent).start()
        if is_sent:
            with build.after(fills[-1]):
                producing.append(tile.SendLoadsOp(channel, free))
        _receive(channel, rings, number)
    return producing


@contextlib.contextmanager
def _recorded(op: ir.OpView, found: list[ir.OpView]) -> Iterator[None]:
    """Builds before `op`, and appends the new statements to `found`."""
    last = next(preceding(op), None)
    with build.before(op):
        yield
    found += [*itertools.takewhile(lambda each: last is None or each != last, preceding(op))][::-1]


def _bytes_of(ring: Ring, lifetime: Lifetime) -> int:
    return lifetime.elements * storage_bits(ring.buffer.type.element_type) // 8


class _Loader:
    """Builds the producer's version of one part."""

    def __init__(
        self, transfer: Transfer, buffer: ir.Value, channel: ir.Value, stage: ir.Value, announces: bool
    ) -> None:
        self._transfer, self._buffer, self._channel, self._stage = transfer, buffer, channel, stage
        self._announces, self._slot = announces, tile.SlotOp(buffer, stage).result

    def start(self) -> None:
        transfer = self._transfer
        if transfer.obstacle:
            return self._by_threads()
        if not transfer.may_be_cut:
            return self._by_tma()
        branch = build.branch(transfer.pages.is_full() if transfer.pages else is_full(transfer.part.source))
        with ir.InsertionPoint.at_block_terminator(branch.then_block):
            self._by_tma()
        with ir.InsertionPoint.at_block_terminator(branch.else_block):
            self._by_threads()
            # Finishing here spares all the other steps a fence in the consumer.
            tile.CommitOp()
            build.wait_for("load", 0)
            tile.FenceOp([])

    def _by_threads(self) -> None:
        loop = build.clone(self._transfer.part, {})
        redirect(loop, self._buffer, self._slot)
        loop = loop if loop.name == "tile.parallel" else lower_copy(loop)
        assert loop is not None
        loop.attributes["async"] = ir.UnitAttr.get()

    def _by_tma(self) -> None:
        part, pages = self._transfer.part, self._transfer.pages
        if self._announces:
            elements = (
                math.prod(pages.shape) * len(pages.starts) if pages else math.prod(shape_of(part.target))
            )
            size_bytes = elements * storage_bits(self._buffer.type.element_type) // 8
            tile.ExpectLoadsOp(self._channel, self._stage, size_bytes)
        eviction = pages.move.load.eviction if pages else part.eviction

        def copy(source: ir.Value, target: ir.Value) -> None:
            load = tile.BulkLoadOp(
                source, rebased(target, self._slot), self._channel, self._stage, eviction=eviction
            )
            if DEPTH in part.attributes:
                load.attributes[DEPTH] = part.attributes[DEPTH]

        if pages:
            pages.copy_each(copy)
        else:
            copy(unclipped(part.source), part.target)


def _receive(channel: ir.Value, rings: Sequence[Ring], number: int) -> None:
    first = rings[0].lifetimes[number]
    with build.before(first.statements[0], first.parts[0].location):
        full = tile.ReceiveOp(channel).result
        slots = [tile.SlotOp(ring.buffer, full).result for ring in rings]
        for ring, slot in zip(rings, slots, strict=True):
            for transfer in ring.transfers[number]:
                if not (transfer.pages or transfer.needs_threads) and is_clipped(transfer.part.source):
                    _clear_past_clips(transfer.part, slot)
    for ring, slot in zip(rings, slots, strict=True):
        for statement in ring.lifetimes[number].statements:
            redirect(statement, ring.buffer, slot)
    with build.after(first.statements[-1]):
        tile.ReleaseOp(channel, [ring.buffer for ring in rings])


def _clear_past_clips(copy: ir.OpView, slot: ir.Value) -> None:
    """TMA knows only the tensor's own edges, so in a partial tile the consumer clears what is too much."""
    target = rebased(copy.target, slot)
    with ir.InsertionPoint.at_block_terminator(build.branch(is_full(copy.source)).else_block):
        # Barriers of its own keep those that it needs out of the steps with full tiles.
        tile.BarrierOp()
        with build.parallel(shape_of(target)) as (_, element):
            is_kept = is_before_clips(copy.source, element)
            with ir.InsertionPoint.at_block_terminator(build.branch(is_kept).else_block):
                tile.StoreOp(constant(0, target.type.element_type), target, element)
        tile.BarrierOp()
