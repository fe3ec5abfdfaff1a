"""Warp specialization: the channels between partitions, and their registers."""

from __future__ import annotations

import contextlib

from tilec._mlir import ir
from tilec._mlir.dialects import nvvm
from tilec.analysis.loads import has_loads_in_flight
from tilec.analysis.tensor_memory import is_in_mma_warp
from tilec.ir.walk import integer_attribute
from tilec.layout.index import guard
from tilec.passes.expand.kernel import Frame
from tilec.targets.nvidia import mbarriers
from tilec.targets.nvidia.cluster import multicast
from tilec.targets.nvidia.instructions import NvidiaInstructions, rule
from tilec.targets.nvidia.limits import WARP
from tilec.targets.nvidia.warp_specialization import ping_pong


@rule.per_frame("tile.set_registers")
def _set_registers(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    action = "increase" if "increase" in op.attributes else "decrease"
    nvvm.SetMaxRegisterOp(integer_attribute(op, "count"), ir.Attribute.parse(f"#nvvm<action {action}>"))


@rule.per_frame("tile.channel")
def _channel(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    """It was made ready when the kernel started."""


@rule.per_frame("tile.acquire")
def _acquire(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    channel, size_bytes = gpu.channels[op.channel], integer_attribute(op, "bytes")
    threads = gpu.in_one_thread(op) if size_bytes else contextlib.nullcontext()
    frame.bind(op.result, channel.acquire(size_bytes, "skip_empty_wait" not in op.attributes, threads))


@rule.per_frame("tile.expect_loads")
def _expect_loads(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    barrier = gpu.channels[op.channel].full(frame.index(gpu.kernel.indices.of(op.stage)))
    with gpu.in_one_thread(op):
        nvvm.MBarrierExpectTxOp(barrier, gpu.builder.i32(integer_attribute(op, "bytes")))


@rule.per_frame("tile.send_loads")
def _send_loads(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    """Each lane holds the phase open until its copies land. One arrives for the warp's other stores."""
    barrier = gpu.channels[op.channel].full(frame.index(gpu.kernel.indices.of(op.stage)))
    if has_loads_in_flight(op):
        nvvm.CpAsyncMBarrierArriveOp(barrier)
    _arrive_for_warp(gpu, barrier)


def _arrive_for_warp(gpu: NvidiaInstructions, barrier: ir.Value) -> None:
    gpu.warp_barrier()
    with gpu.builder.when(guard([-(gpu.kernel.thread % WARP)])):
        nvvm.MBarrierArriveOp(None, barrier)


@rule.per_frame("tile.send")
def _send(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    barrier = gpu.channels[op.channel].full(frame.index(gpu.kernel.indices.of(op.stage)))
    if is_in_mma_warp(op):
        gpu.tensor_memory.commit(barrier)
    else:
        _arrive_for_warp(gpu, barrier)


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


@rule.per_frame("tile.take_turn")
def _take_turn(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    ping_pong.wait(gpu.kernel, gpu.kernel.replica(), integer_attribute(op, "barrier"))
    for channel in op.channels:
        gpu.channels[channel].take_place()


@rule.per_frame("tile.pass_turn")
def _pass_turn(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    replica = gpu.kernel.replica()
    with gpu.in_one_thread(op):
        for channel in op.channels:
            gpu.channels[channel].leave_place(ping_pong.following(gpu.kernel, replica))
    ping_pong.signal(gpu.kernel, replica, integer_attribute(op, "barrier"))
