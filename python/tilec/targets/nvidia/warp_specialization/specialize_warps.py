"""Warp specialization: moves loads to a producer warp, which runs ahead of the kernel and uses TMA.

The producer is the kernel cut down to the chosen copies and what they depend on. Each buffer that it fills
becomes a ring of stages, handed over through a channel:

    producer                              consumer
      acquire, then start the copy          receive, before the first statement that reads the buffer
                                            release, after the last

This cannot deadlock. Both roles follow the program's order; a receive comes after its copy in that order, and
a release before the next copy into the same buffer. So the earliest operation not yet done can proceed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import own_accesses
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.lookahead import Lifetime, Scope, depth_of, lifetimes, prerequisites
from tilec.analysis.shared_memory import place, shared_buffers
from tilec.analysis.threads import has_own_protocol
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import accessors, base_of, chain, is_clipped, label_of
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, scope_of, shape_of, storage_bits
from tilec.ir.partitions import CONSUMER, PRODUCER, add_partition, warp_specialize
from tilec.ir.scalars import constant
from tilec.ir.walk import (
    body,
    in_program_order,
    integer_attribute,
    set_integer_attribute,
    statements,
    thread_count,
    walk,
)
from tilec.passes.rewiring import is_before_clips, is_full, rebased, redirect, unclipped
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import MAX_THREADS, WARPGROUP, limits_of
from tilec.targets.nvidia.tma.select_stores import check_bulk_copy
from tilec.targets.nvidia.warp_specialization.profitability import check_producer_pays
from tilec.targets.nvidia.wgmma.manual_gemms import leave_waits_to_compiler

#: Every thread keeps its place in each ring. With many more they spill, and ptxas takes minutes.
_MOST_RINGS = 16
#: Barrier 0 would wait for the producer too.
_CONSUMER_BARRIER = 1


@dataclass(frozen=True)
class _Ring:
    buffer: ir.Value
    stages: int
    lifetimes: list[Lifetime]
    prerequisites: set[ir.OpView]


def specialize_warps(kernel: ir.OpView, settings: Settings) -> None:
    options, target = settings.options, settings.target
    if not (options.warp_specialization and options.bulk_copies and limits_of(settings).has_tma):
        return
    if not any(_is_load(copy) and depth_of(copy) for copy in walk(kernel, "tile.copy")):
        return

    _drop_barrier_numbers(kernel)
    indices, scope, rings = Indices(kernel), Scope(kernel), list[_Ring]()
    for buffer in shared_buffers(kernel):
        if loads := [op for op in accessors(buffer) if _is_load(op)]:
            try:
                if len(rings) == _MOST_RINGS:
                    raise Declined(f"the producer has registers for only {_MOST_RINGS} buffers")
                rings.append(_plan_ring(buffer, scope, indices))
            except Declined as reason:
                build.remark(loads[-1], f"`{label_of(buffer)}` is not loaded by TMA, because {reason}")
    if not any(depth_of(ring.lifetimes[0].fill) for ring in rings):
        return

    try:
        if (threads := thread_count(kernel)) % WARPGROUP or threads + WARPGROUP > MAX_THREADS:
            raise Declined(
                f"its {threads} threads are not 1 to {MAX_THREADS // WARPGROUP - 1} whole warpgroups"
            )
        if walk(kernel, "tile.exit"):
            raise Declined("it ends threads early")
        if walk(kernel, "tile.partition", "tile.set_registers") or has_own_protocol(kernel):
            raise Declined("it has its own groups of threads or its own barriers")
        if walk(kernel, "tile.cluster_arrive"):
            raise Declined("the cluster's barrier would wait for the producer too")
        check_producer_pays(kernel, {ring.buffer: [each.fill for each in ring.lifetimes] for ring in rings})
        if place(kernel, {ring.buffer: ring.stages for ring in rings}).total_bytes > target.shared_bytes:
            raise Declined("the producer's buffers would not fit in shared memory")
    except Declined as reason:
        build.remark(kernel, f"the kernel has no producer warp, because {reason}")
        return
    _split_into_roles(kernel, rings)
    leave_waits_to_compiler(kernel)


def _drop_barrier_numbers(kernel: ir.OpView) -> None:
    """Numbered barriers that all the threads reach together are plain, and meant to omit a producer."""
    numbered = [op for op in walk(kernel, "tile.barrier") if "id" in op.attributes]
    if not numbered or walk(
        kernel, "tile.barrier_arrive", "tile.partition", "tile.exit", "tile.inlined_call"
    ):
        return
    uniformity, threads = Uniformity(kernel), thread_count(kernel)
    if all(
        integer_attribute(op, "count", threads) == threads and not uniformity.is_divergent(op)
        for op in numbered
    ):
        for op in numbered:
            with build.before(op):
                tile.BarrierOp()
            op.erase()


def _is_load(op: ir.OpView) -> bool:
    return bool(op.name == "tile.copy" and scope_of(op.source) == GLOBAL)


def _plan_ring(buffer: ir.Value, scope: Scope, indices: Indices) -> _Ring:
    found = lifetimes(buffer, indices)
    if not found or not all(lifetime.statements for lifetime in found):
        raise Declined("it is not loaded whole before each use")
    copies = [lifetime.fill for lifetime in found]
    writers = [op for op in accessors(buffer) if any(a.writes and a.base == buffer for a in own_accesses(op))]
    if not all(op in copies and _is_load(op) for op in writers):
        raise Declined("the kernel also writes it in other ways")

    needed: set[ir.OpView] = set()
    for copy in copies:
        check_bulk_copy(copy, indices)
        needed |= prerequisites(copy, buffer, scope) - {copy}
    if any(op.name in ("tile.thread_id", "tile.parallel") for op in needed):
        raise Declined("its address takes more than one thread to compute")
    return _Ring(buffer, max(1, *map(depth_of, copies)), found, needed)


def _share_channels(rings: list[_Ring]) -> list[list[_Ring]]:
    """Groups the rings that are always needed together, so that the consumer waits once for them."""
    groups: dict[object, list[_Ring]] = {}
    for ring in rings:
        uses = ring.lifetimes[0].statements
        key = (ring.stages, uses[0], uses[-1]) if len(ring.lifetimes) == 1 else ring.buffer
        groups.setdefault(key, []).append(ring)
    return list(groups.values())


def _split_into_roles(kernel: ir.OpView, rings: list[_Ring]) -> None:
    with ir.InsertionPoint.at_block_begin(body(kernel)), kernel.location:
        roles, threads = warp_specialize(), thread_count(kernel)
    producer = body(add_partition(roles, range(threads, threads + 1), PRODUCER))
    consumer = body(add_partition(roles, range(threads), CONSUMER, barrier=_CONSUMER_BARRIER))
    build.move_to_end(statements(body(kernel))[1:], consumer)

    producing: list[ir.OpView] = []
    for group in _share_channels(rings):
        for ring in group:
            set_integer_attribute(ring.buffer.owner, "stages", ring.stages)
            ring.buffer.owner.move_before(roles)
        with build.before(roles):
            channel = tile.ChannelOp(group[0].stages).result
        for together in zip(*(ring.lifetimes for ring in group), strict=True):
            producing += _hand_over(channel, list(together))

    keep = set(producing).union(*(ring.prerequisites for ring in rings))
    with ir.InsertionPoint.at_block_terminator(producer):
        build.clone_only(statements(consumer), keep, {})
    for load in walk(roles, "tile.bulk_load"):
        with build.before(load):
            load.operands[0] = unclipped(load.source)
    copies = [lifetime.fill for ring in rings for lifetime in ring.lifetimes]
    for op in reversed(copies + producing):
        op.erase()


def _hand_over(channel: ir.Value, together: list[Lifetime]) -> list[ir.OpView]:
    """Inserts both sides of the protocol for one slot, and returns the ops that are the producer's."""
    copies = in_program_order(lifetime.fill for lifetime in together)
    buffers = [base_of(lifetime.fill.target) for lifetime in together]
    bits = sum(math.prod(shape_of(buffer)) * storage_bits(buffer.type.element_type) for buffer in buffers)
    with build.before(copies[0]):
        free = tile.AcquireOp(channel, bytes=bits // 8).result
    producing = [free.owner]
    for copy in copies:
        with build.before(copy):
            slot = tile.SlotOp(base_of(copy.target), free).result
            target = rebased(copy.target, slot)
            load = tile.BulkLoadOp(copy.source, target, channel, free, eviction=copy.eviction)
        producing += [*reversed(chain(target)), load]

    with build.before(together[0].statements[0], copies[0].location):
        full = tile.ReceiveOp(channel).result
        slots = [tile.SlotOp(buffer, full).result for buffer in buffers]
        for lifetime, slot in zip(together, slots, strict=True):
            if is_clipped(lifetime.fill.source):
                _clear_past_clips(lifetime.fill, slot)
    for lifetime, buffer, slot in zip(together, buffers, slots, strict=True):
        for statement in lifetime.statements:
            redirect(statement, buffer, slot)
    with build.after(together[0].statements[-1]):
        tile.ReleaseOp(channel, buffers)
    return producing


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
