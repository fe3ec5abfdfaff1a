"""Warp specialization: the roles of a block, the channels between them, and their registers."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import nvvm
from tilec.analysis.tensor_memory import is_in_mma_warp
from tilec.ir.walk import body, integer_attribute
from tilec.layout.index import guard
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame
from tilec.targets.nvidia import mbarriers
from tilec.targets.nvidia.cluster import multicast
from tilec.targets.nvidia.instructions import NvidiaInstructions, rule
from tilec.targets.nvidia.limits import WARP, WARPGROUP
from tilec.targets.nvidia.warp_specialization import channels, ping_pong


@rule.per_frame("tile.roles")
def _roles(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    """The producer and the MMA warp use one lane each, of a warpgroup after the kernel's own threads."""
    kernel, builder, plan = gpu.kernel, gpu.builder, gpu.role_registers
    assert plan is not None
    with gpu.setting_up():
        for channel in gpu.channels.values():
            channel.initialize()
    # Blocks that share loads start and end together, since they use each other's barriers.
    if shares_loads := any(channel.peers() for channel in gpu.channels.values()):
        gpu.cluster_barrier(releases=False)

    def produce() -> list[ir.Value]:
        if plan.moves_registers:
            _setmaxnreg(plan.producer, is_increase=False)
        for warp, role in enumerate([*op.producer.blocks, *op.mma_warp.blocks], kernel.threads // WARP):
            is_its_warp = builder.compare("eq", gpu.warp, warp)
            with builder.when(is_its_warp), builder.when(nvvm.ElectSyncOp(integer_type(1)).result):
                kernel.run(role, [frame.child({})])
        return []

    def consume() -> list[ir.Value]:
        if plan.moves_registers:
            _setmaxnreg(plan.consumer, is_increase=True)
        if gpu.uses_ping_pong:
            with builder.when(builder.compare("uge", gpu.warp, (kernel.threads - WARPGROUP) // WARP)):
                ping_pong.signal(kernel, gpu.warp_index())
        kernel.run(body(op, 1), [frame.child({})])
        return []

    builder.choose(builder.compare("uge", gpu.warp, kernel.threads // WARP), [], produce, consume)
    if shares_loads:
        gpu.cluster_barrier(releases=True)


@rule.per_frame("tile.set_registers")
def _set_registers(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    if (budget := gpu.register_budget) and op in budget.increases:
        _setmaxnreg(integer_attribute(op, "count"), budget.increases[op])


def _setmaxnreg(count: int, is_increase: bool) -> None:
    action = "increase" if is_increase else "decrease"
    nvvm.SetMaxRegisterOp(count, ir.Attribute.parse(f"#nvvm<action {action}>"))


@rule.per_frame("tile.channel")
def _channel(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    gpu.channels[op.result] = channels.Channel(gpu.kernel, op)


@rule.per_frame("tile.acquire")
def _acquire(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    channel, size_bytes = gpu.channels[op.channel], integer_attribute(op, "bytes")
    frame.bind(op.result, channel.acquire(size_bytes, waits="skip_empty_wait" not in op.attributes))


@rule.per_frame("tile.send")
def _send(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    stage = frame.index(gpu.kernel.indices.of(op.stage))
    gpu.tensor_memory.commit(gpu.channels[op.channel].full(stage))


@rule.per_frame("tile.receive")
def _receive(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    frame.bind(op.result, gpu.channels[op.channel].receive())


@rule.per_frame("tile.release")
def _release(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    """One lane of each warp arrives. A commit stands in for the warp that starts the gemms."""
    channel, builder = gpu.channels[op.channel], gpu.builder
    barrier, peers, arriving = channel.next_to_free(), channel.peers(), [-(gpu.kernel.thread % WARP)]
    if "after_gemms" in op.attributes:
        with gpu.in_one_thread(op):
            gpu.tensor_memory.commit(barrier, multicast.mask(gpu.kernel, peers) if peers else None)
        arriving.append(gpu.warp_index() - 1)
    elif "skip_warp_barrier" not in op.attributes:
        gpu.warp_barrier()
    if not is_in_mma_warp(op):
        with builder.when(guard(arriving)):
            for rank in peers:
                mbarriers.arrive_in_block(barrier, builder.i32(rank))
            if not peers:
                nvvm.MBarrierArriveOp(None, barrier)
