"""Barriers, mbarriers, fences, and waits for asynchronous work."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import nv, nvgpu, nvvm
from tilec.analysis.tensor_memory import is_in_mma_warp
from tilec.ir.buffers import enum_case
from tilec.ir.walk import integer_attribute, thread_count, threads_of
from tilec.layout.index import ALWAYS, guard
from tilec.passes.expand.kernel import Frame
from tilec.targets.nvidia import mbarriers
from tilec.targets.nvidia.cluster import multicast
from tilec.targets.nvidia.instructions import NvidiaInstructions, rule


@rule.per_frame("tile.barrier")
def _barrier(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    i32 = gpu.builder.i32
    if "warp" in op.attributes:
        gpu.warp_barrier()
    elif "id" in op.attributes:
        count = i32(integer_attribute(op, "count")) if "count" in op.attributes else None
        nvvm.BarrierOp(None, barrierId=i32(integer_attribute(op, "id")), numberOfThreads=count)
    else:
        gpu.barrier()


@rule.per_frame("tile.barrier_arrive")
def _barrier_arrive(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    number, count = (gpu.builder.i32(integer_attribute(op, name)) for name in ("id", "count"))
    nvvm.BarrierArriveOp(count, barrierId=number)


@rule.per_frame("tile.mbarriers")
def _mbarriers(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    """`NvidiaInstructions.start` has initialised them."""


@rule.per_frame("tile.wait")
def _wait(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    mbarriers.wait(gpu.builder, mbarriers.barrier_of(op, frame), frame.value(op.parity))


@rule.per_frame("tile.expect")
def _expect(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    nvvm.MBarrierExpectTxOp(mbarriers.barrier_of(op, frame), frame.value(op.bytes))


@rule.per_frame("tile.arrive")
def _arrive(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    barrier = mbarriers.barrier_of(op, frame)
    if op.bytes is None:
        nvvm.MBarrierArriveOp(None, barrier)
    else:
        nvvm.MBarrierArriveExpectTxOp(None, barrier, frame.value(op.bytes))


@rule.per_frame("tile.arrive_after_loads")
def _arrive_after_loads(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    """The `noinc` form alone would not release ordinary stores, which some copies fall back to.

    This form adds to the count what it later takes off, so the two instructions make one arrival.
    """
    barrier = mbarriers.barrier_of(op, frame)
    nvvm.CpAsyncMBarrierArriveOp(barrier)
    if not op.uncounted:
        nvvm.MBarrierArriveOp(None, barrier)


@rule.per_frame("tile.arrive_after_gemms")
def _arrive_after_gemms(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    with gpu.in_one_thread(op):
        receivers = None
        if "pair" in op.attributes:
            pair = multicast.receivers([2], [0], multicast.own_rank(gpu.kernel))
            receivers = multicast.mask(gpu.kernel, pair)
        gpu.tensor_memory.commit(mbarriers.barrier_of(op, frame), receivers)


@rule.per_frame("tile.commit")
def _commit(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    nvgpu.DeviceAsyncCreateGroupOp([])


@rule.per_frame("tile.commit_group")
def _commit_group(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    (nvvm.WgmmaGroupSyncAlignedOp if enum_case(op.queue) == "gemm" else nvvm.CpAsyncBulkCommitGroupOp)()


@rule.per_frame("tile.await")
def _await(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    queue, pending = enum_case(op.queue), integer_attribute(op, "pending")
    if queue == "gemm":
        nv.WgmmaWaitOp(pending, [frame.value(buffer) for buffer in op.buffers])
    elif queue == "tmem":
        _await_tmem_gemms(gpu, op)
    elif queue == "load":
        # The op waits by count, but insists on a token.
        token = ir.Operation.create("ub.poison", [ir.Type.parse("!nvgpu.device.async.token")]).result
        nvgpu.DeviceAsyncWaitOp(token, numGroups=pending)
    else:
        nvvm.CpAsyncBulkWaitGroupOp(pending, read="written" not in op.attributes)


def _await_tmem_gemms(gpu: NvidiaInstructions, op: ir.OpView) -> None:
    threads = threads_of(op)
    first = thread_count(gpu.kernel.op) if is_in_mma_warp(op) else threads.start
    with gpu.in_one_thread(op):
        gpu.tensor_memory.signal_self(first)
    with gpu.builder.when(ALWAYS if is_in_mma_warp(op) else guard([-gpu.warp_index()])):
        gpu.tensor_memory.wait_for_signal(first)


@rule.per_frame("tile.fence")
def _fence(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    if op.accumulators:
        nv.WgmmaFenceOp([frame.value(accumulator) for accumulator in op.accumulators])
    elif gpu.tensor_fences.include(op):
        nvvm.FenceProxyOp(ir.Attribute.parse("#nvvm.proxy_kind<async>"))
    else:
        kind, space = "#nvvm.proxy_kind<async.shared>", "#nvvm.shared_space<cta>"
        nvvm.FenceProxyOp(ir.Attribute.parse(kind), space=ir.Attribute.parse(space))
