"""Passes a computed operand between the warpgroups of a consumer through a channel, in place of two barriers.

    barrier;  p = f(s);  barrier;  gemm(p)     =>     acquire;  p = f(s);  send;  receive;  gemm(p);  release

A warp signals as early as it can, and waits as late. So the warpgroups can drift apart, and one's gemms run
during the other's arithmetic. Every warp follows the program's order, so they cannot deadlock.
"""

from __future__ import annotations

from tilec._mlir import ir, native
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import accesses
from tilec.analysis.gemms import is_async_gemm
from tilec.analysis.indices import Indices
from tilec.analysis.loads import Lifetime, lifetimes
from tilec.analysis.shared_memory import place, shared_buffers
from tilec.analysis.views import accessors, label_of
from tilec.ir import build
from tilec.ir.buffers import GLOBAL
from tilec.ir.partitions import CONSUMER, replicas_of, with_role
from tilec.ir.walk import COUNTED_LOOPS, following, set_integer_attribute, thread_count, threads_of, walk
from tilec.passes.rewiring import redirect
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import WARPGROUP
from tilec.targets.nvidia.wgmma.motion import gemms_to_schedule


def hand_over_operands(kernel: ir.OpView, settings: Settings) -> None:
    consumer = with_role(kernel, CONSUMER)
    if not gemms_to_schedule(kernel, settings) or consumer is None or replicas_of(consumer) > 1:
        return
    if thread_count(consumer) <= WARPGROUP:
        return
    operands = {each for gemm in walk(consumer, "tile.gemm") for each in (gemm.a, gemm.b)}
    for buffer in [each for each in shared_buffers(kernel) if each in operands]:
        if (lifetime := _computed_for_gemms(buffer, consumer, kernel)) is None:
            continue
        if place(kernel, {buffer: 1}, repeats=kernel.persistent).total_bytes <= settings.target.shared_bytes:
            _hand_over(buffer, lifetime, consumer.parent.opview)


def _computed_for_gemms(buffer: ir.Value, consumer: ir.OpView, kernel: ir.OpView) -> Lifetime | None:
    """The buffer's only lifetime, if each step of a loop stores it, and then only wgmmas there read it."""
    if "stages" in buffer.owner.attributes or len(found := lifetimes(buffer, Indices(kernel)) or []) != 1:
        return None
    fill, readers = found[0].fills[0], found[0].statements
    # A loop that reads a tensor may yet become asynchronous copies, which a send would not wait for.
    if (
        not found[0].is_simple
        or fill.name != "tile.parallel"
        or any(a.scope == GLOBAL for a in accesses(fill))
    ):
        return None
    is_consumers = all(threads_of(op) == threads_of(consumer) for op in accessors(buffer))
    is_in_steps = fill.parent.name in COUNTED_LOOPS
    return found[0] if is_consumers and is_in_steps and readers and all(map(is_async_gemm, readers)) else None


def _takes_no_time(op: ir.OpView) -> bool:
    return is_async_gemm(op) or op.name == "tile.release" or native.is_pure(op)


def _hand_over(buffer: ir.Value, lifetime: Lifetime, roles: ir.OpView) -> None:
    fill, readers = lifetime.fills[0], lifetime.statements
    build.remark(fill, f"the warpgroups pass `{label_of(buffer)}` to each other through a channel")
    set_integer_attribute(buffer.owner, "stages", 1)
    buffer.owner.move_before(roles)
    with build.before(roles):
        channel = tile.ChannelOp(1).result
    with build.before(fill):
        free = tile.AcquireOp(channel).result
        slot = tile.slot(buffer, free)
    redirect(fill, buffer, slot)
    # The fence takes long, so the gemms that are ready start first.
    with build.before(next(op for op in following(fill) if op in readers or not _takes_no_time(op))):
        tile.FenceOp([])
        tile.SendOp(channel, free)
    with build.before(readers[0]):
        slot = tile.slot(buffer, tile.ReceiveOp(channel).result)
    for gemm in readers:
        redirect(gemm, buffer, slot)
    with build.after(readers[-1]):
        tile.ReleaseOp(channel, [buffer])
