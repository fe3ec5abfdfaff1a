"""Moves gemms to an MMA warp, one lane of which issues them ahead of the consumer.

A gemm can go if the producer loads all its operands. Its accumulator in tensor memory becomes a ring, so that
the MMA warp works on the next sum while the consumer reads the last:

    MMA warp                                          consumer
      acquire, before a sum's first gemm                receive, before the first statement that uses the sum
      receive and release the operands                  release, after the last
      send, after its last gemm

The roles still follow the program's order, so they cannot deadlock, as `specialize_warps` argues.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import accesses, own_accesses
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import adds_in_order
from tilec.analysis.lookahead import Scope, prerequisites
from tilec.analysis.shared_memory import CHANNEL_SLOT_BYTES, place
from tilec.analysis.tensor_memory import columns_of, columns_used, is_issued, starts_sum, tmem_buffers
from tilec.analysis.views import accessors, base_of, chain, label_of, statements_using
from tilec.ir import build
from tilec.ir.partitions import CONSUMER, MMA, PRODUCER, add_partition, with_role
from tilec.ir.walk import (
    block_of,
    body,
    is_produced_by,
    set_integer_attribute,
    statement_in,
    statements,
    threads_of,
    users,
    walk,
)
from tilec.layout.shared import round_up
from tilec.passes.rewiring import redirect
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import WARP, limits_of

_MOST_STAGES = 2


@dataclass(frozen=True)
class _Sum:
    """The statements that make one sum, and the later ones of their block that use it."""

    gemms: list[ir.OpView]
    uses: list[ir.OpView]


@dataclass(frozen=True)
class _Plan:
    accumulator: ir.Value
    sums: list[_Sum]
    #: What the MMA warp has to run for these gemms.
    needed: set[ir.OpView]


def split_mma_warp(kernel: ir.OpView, settings: Settings) -> None:
    if not settings.options.issuer or (consumer := with_role(kernel, CONSUMER)) is None:
        return
    plans = []
    for buffer in tmem_buffers(kernel):
        if gemms := _gemms_into(buffer):
            try:
                plans.append(_plan(buffer, kernel))
            except Declined as reason:
                build.remark(gemms[0], f"the kernel's own threads start this gemm, because {reason}")
    if not plans:
        return
    channel_bytes = len(plans) * _MOST_STAGES * CHANNEL_SLOT_BYTES
    if place(kernel, repeats=True).total_bytes + channel_bytes > settings.target.shared_bytes:
        build.remark(
            kernel, "the kernel has no MMA warp, because its other buffers need its pipeline's memory"
        )
        return

    for plan in plans:
        has_room = columns_used(kernel) + columns_of(plan.accumulator) <= limits_of(settings).tmem_columns
        set_integer_attribute(plan.accumulator.owner, "stages", _MOST_STAGES if has_room else 1)
    _split_off(consumer, plans)


def _gemms_into(buffer: ir.Value) -> list[ir.OpView]:
    return [op for op in accessors(buffer, "tile.gemm") if base_of(op.c) == buffer]


def _issued_for(accumulator: ir.Value) -> list[ir.OpView]:
    """Its gemms, and the copies of their scales."""
    gemms = _gemms_into(accumulator)
    scales = (each for gemm in gemms for each in (gemm.scale_a, gemm.scale_b) if each is not None)
    return [*dict.fromkeys(gemms + [op for each in scales for op in accessors(each)])]


def _plan(accumulator: ir.Value, kernel: ir.OpView) -> _Plan:
    gemms, channels = _issued_for(accumulator), dict[ir.Value, None]()
    for op in gemms:
        if not is_issued(op):
            raise Declined("the kernel writes the cells of its scales in other ways")
        if op.name == "tile.gemm" and not (op.c == accumulator and adds_in_order(op, gemms[0])):
            raise Declined(f"the gemms into `{label_of(accumulator)}` are not all whole and alike")
        for view in (op.a, op.b) if op.name == "tile.gemm" else (op.source,):
            stages = [each.stage for each in chain(view) if each.name == "tile.slot"]
            if not stages or not is_produced_by(stages[0], "tile.receive"):
                raise Declined(f"`{label_of(view)}` does not come from the producer")
            channels[stages[0].owner.channel] = None
    handling = [op for channel in channels for op in users(channel, "tile.receive", "tile.release")]
    rings = {access.base for op in gemms + handling for access in own_accesses(op)}
    sums = _sums(accumulator, gemms)
    scope = Scope(kernel)
    needed = set().union(*(prerequisites(op, accumulator, scope, given=rings) for op in gemms + handling))
    if any(op.name in ("tile.thread_id", "tile.parallel") for op in needed):
        raise Declined("it takes more than one thread to decide whether it runs")
    # The MMA warp frees a slot through the end of its gemms, which orders no other read.
    for op in needed.difference(gemms, handling):
        if read := [access.base for access in own_accesses(op) if access.base in rings]:
            raise Declined(f"it depends on an element of `{label_of(read[0])}`")
    return _Plan(accumulator, sums, needed)


def _sums(accumulator: ir.Value, gemms: list[ir.OpView]) -> list[_Sum]:
    """Splits the statements that touch the accumulator, in the innermost block that has them all."""
    ops = accessors(accumulator)
    holder = ops[0]
    while any(statement_in(block_of(holder), op) is None for op in ops):
        holder = holder.parent.opview

    def multiplies(statement: ir.OpView) -> bool:
        inside = {access.op in gemms for access in accesses(statement) if access.base == accumulator}
        if len(inside) > 1:
            raise Declined(f"the work on `{label_of(accumulator)}` is mixed with its gemms")
        return inside.pop()

    groups = [
        [*group]
        for _, group in itertools.groupby(statements_using(block_of(holder), accumulator), multiplies)
    ]
    if len(groups) % 2 or not all(starts_sum(group[0], accumulator) for group in groups[::2]):
        raise Declined(f"it adds to what other statements put in `{label_of(accumulator)}`")
    return [_Sum(*pair) for pair in zip(groups[::2], groups[1::2], strict=True)]


def _split_off(partition: ir.OpView, plans: list[_Plan]) -> None:
    roles, consumer = partition.parent.opview, body(partition)
    keep = set().union(*(plan.needed for plan in plans))
    gemms = [gemm for plan in plans for gemm in _issued_for(plan.accumulator)]
    # Redirecting an op changes its hash, so the set would not outlast the next step.
    kept = [op for op in walk(roles) if op in keep]
    issuing: list[ir.OpView] = []
    for plan in plans:
        plan.accumulator.owner.move_before(roles)
        with build.before(roles):
            channel = tile.ChannelOp(plan.accumulator.owner.stages).result
        for each in plan.sums:
            issuing += _hand_over(channel, plan.accumulator, each)
    first = round_up(threads_of(with_role(roles, PRODUCER)).stop, WARP)
    with ir.InsertionPoint.at_block_terminator(body(add_partition(roles, range(first, first + 1), MMA))):
        build.clone_only(statements(consumer), {*kept, *issuing}, {})
    for op in gemms + issuing[::-1]:
        op.erase()
    _leave_unused_channels(consumer)


def _hand_over(channel: ir.Value, accumulator: ir.Value, found: _Sum) -> list[ir.OpView]:
    """Inserts both sides of the protocol for one sum, and returns the ops that are the MMA warp's."""
    with build.before(found.gemms[0]):
        free = tile.AcquireOp(channel)
        slot = tile.SlotOp(accumulator, free.result)
    for statement in found.gemms:
        redirect(statement, accumulator, slot.result)
    with build.after(found.gemms[-1]):
        send = tile.SendOp(channel, free.result)

    with build.before(found.uses[0]):
        full = tile.SlotOp(accumulator, tile.ReceiveOp(channel).result).result
    for statement in found.uses:
        redirect(statement, accumulator, full)
    with build.after(found.uses[-1]):
        tile.ReleaseOp(channel, [accumulator])
    return [free, slot, send]


def _leave_unused_channels(consumer: ir.Block) -> None:
    """The consumer need not wait for the rings that only the MMA warp now reads."""
    ops = [op for statement in statements(consumer) for op in walk(statement)]
    read = {access.base for op in ops if op.name != "tile.release" for access in own_accesses(op)}
    unused = {op.channel for op in ops if op.name == "tile.release" and read.isdisjoint(op.buffers)}
    for op in [op for op in ops if op.name in ("tile.receive", "tile.release") and op.channel in unused]:
        _erase_with_users(op)


def _erase_with_users(op: ir.OpView) -> None:
    for result in op.results:
        while remaining := users(result):
            _erase_with_users(remaining[0])
    op.erase()
