"""Warp specialization: moves loads to a producer, which runs ahead of the kernel.

The producer is the kernel cut down to the chosen loads and what they depend on. It is one thread if TMA makes
them all, and otherwise has threads for `cp.async`. Each buffer that it fills becomes a ring of stages, handed
over through a channel:

    producer                              consumer
      acquire, then start the loads         receive, before the first statement that reads the buffer
      send, if its threads made some        release, after the last

This cannot deadlock. Both roles follow the program's order; a receive comes after its loads in that order,
and a release before the next load into the same buffer. So the earliest step not yet done can proceed.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.loads import check_room, is_load, unit_of
from tilec.analysis.lookahead import Scope, depth_of
from tilec.analysis.shared_memory import place, shared_buffers
from tilec.analysis.tensor_memory import tmem_buffers
from tilec.analysis.threads import has_own_protocol
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import accessors, label_of
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, scope_of
from tilec.ir.partitions import CONSUMER, PRODUCER, add_partition, warp_specialize
from tilec.ir.walk import body, integer_attribute, set_integer_attribute, statements, thread_count, walk
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import MAX_THREADS, WARPGROUP, limits_of
from tilec.targets.nvidia.warp_specialization.hand_over import hand_over
from tilec.targets.nvidia.warp_specialization.profitability import check_producer_pays, do_threads_pay
from tilec.targets.nvidia.warp_specialization.rings import Ring, plan_ring
from tilec.targets.nvidia.wgmma.manual_gemms import leave_waits_to_compiler

#: Every thread keeps its place in each ring. With many more they spill, and ptxas takes minutes.
_MOST_RINGS = 16
#: Barrier 0 would wait for both roles.
_CONSUMER_BARRIER, _PRODUCER_BARRIER = 1, 15


def specialize_warps(kernel: ir.OpView, settings: Settings) -> None:
    options, target = settings.options, settings.target
    if not (options.warp_specialization and options.bulk_copies and limits_of(settings).has_tma):
        return
    if not any(depth_of(op) and _is_load(op) for op in walk(kernel, "tile.copy", "tile.parallel")):
        return

    _drop_barrier_numbers(kernel)
    rings = _choose_rings(kernel, target.shared_bytes)
    if not any(ring.lifetimes[0].depth for ring in rings):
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
        check_producer_pays(
            kernel, {ring.buffer: [each.part for each in ring.all_transfers] for ring in rings}
        )
        if place(kernel, {ring.buffer: ring.stages for ring in rings}).total_bytes > target.shared_bytes:
            raise Declined("the producer's buffers would not fit in shared memory")
    except Declined as reason:
        build.remark(kernel, f"the kernel has no producer warp, because {reason}")
        return
    for ring in rings:
        _explain(ring)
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


def _is_load(unit: ir.OpView) -> bool:
    """Whether it is a copy from a tensor, or a parallel loop of a pipeline that loads."""
    if unit.name == "tile.copy":
        return scope_of(unit.source) == GLOBAL
    return is_load(unit) and depth_of(unit) > 0


def _choose_rings(kernel: ir.OpView, shared_bytes: int) -> list[Ring]:
    indices, scope, rings = Indices(kernel), Scope(kernel), list[Ring]()
    #: For each buffer, its last load and why TMA cannot make that.
    obstacles: dict[ir.Value, tuple[ir.OpView, str | None]] = {}
    for buffer in shared_buffers(kernel):
        if loads := [*filter(_is_load, map(unit_of, accessors(buffer)))]:
            try:
                if len(rings) == _MOST_RINGS:
                    raise Declined(f"the producer has registers for only {_MOST_RINGS} buffers")
                ring = plan_ring(buffer, scope, indices)
                if not all(lifetime.is_simple for lifetime in ring.lifetimes):
                    check_room(kernel, shared_bytes)
                rings.append(ring)
                obstacles[buffer] = loads[-1], ring.obstacle
            except Declined as reason:
                obstacles[buffer] = loads[-1], str(reason)
    if not do_threads_pay(kernel, rings):
        rings = [ring for ring in rings if not ring.obstacle]
    for buffer, (load, obstacle) in obstacles.items():
        if not any(ring.buffer == buffer for ring in rings):
            build.remark(load, f"`{label_of(buffer)}` is not loaded by TMA, because {obstacle}")
    return rings


def _explain(ring: Ring) -> None:
    for transfer in ring.all_transfers:
        count = len(transfer.pages.starts) if transfer.pages else 1
        how = "by TMA" + (f", in {count} pages" if count > 1 else "")
        if transfer.obstacle:
            how = f"by cp.async, because {transfer.obstacle}"
        elif transfer.may_be_cut:
            how += ", or by cp.async in a step where a mask cuts it"
        if transfer.pages or transfer.needs_threads or not all(each.is_simple for each in ring.lifetimes):
            build.remark(transfer.part, f"the producer loads `{label_of(ring.buffer)}` {how}")


def _share_channels(rings: list[Ring]) -> list[list[Ring]]:
    """Groups the rings that are always needed together, so that the consumer waits once for them."""
    groups: dict[object, list[Ring]] = {}
    for ring in rings:
        uses = ring.lifetimes[0].statements
        key = (ring.stages, uses[0], uses[-1]) if len(ring.lifetimes) == 1 else ring.buffer
        groups.setdefault(key, []).append(ring)
    return list(groups.values())


def _producer_threads(kernel: ir.OpView, rings: list[Ring]) -> int:
    """An MMA warp has to fit in the same warpgroup."""
    if not any(ring.needs_threads for ring in rings):
        return 1
    return WARPGROUP // 2 if tmem_buffers(kernel) else WARPGROUP


def _split_into_roles(kernel: ir.OpView, rings: list[Ring]) -> None:
    threads, helpers = thread_count(kernel), _producer_threads(kernel, rings)
    with ir.InsertionPoint.at_block_begin(body(kernel)), kernel.location:
        roles = warp_specialize()
    barrier = _PRODUCER_BARRIER if helpers > 1 else None
    producer = body(add_partition(roles, range(threads, threads + helpers), PRODUCER, barrier))
    consumer = body(add_partition(roles, range(threads), CONSUMER, barrier=_CONSUMER_BARRIER))
    build.move_to_end(statements(body(kernel))[1:], consumer)

    producing: list[ir.OpView] = []
    for group in _share_channels(rings):
        for ring in group:
            set_integer_attribute(ring.buffer.owner, "stages", ring.stages)
            ring.buffer.owner.move_before(roles)
        with build.before(roles):
            channel = tile.ChannelOp(group[0].stages).result
        producing += hand_over(channel, group)

    keep = {inner for op in producing for inner in walk(op)}.union(*(ring.prerequisites for ring in rings))
    with ir.InsertionPoint.at_block_terminator(producer), kernel.location:
        build.clone_only(statements(consumer), keep, {})
    for op in [each.part for ring in rings for each in ring.all_transfers] + producing[::-1]:
        op.erase()
