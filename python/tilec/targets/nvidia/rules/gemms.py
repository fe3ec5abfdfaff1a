"""Matrix instructions: `mma.sync`, `mma.sp`, wgmma and `tcgen05.mma`."""

from __future__ import annotations

from collections.abc import Callable

from tilec._mlir import ir
from tilec._mlir.dialects import nvvm
from tilec.passes.expand.kernel import Frame
from tilec.targets.nvidia.instructions import NvidiaInstructions, rule
from tilec.targets.nvidia.tmem import tcgen05
from tilec.targets.nvidia.tmem.memory import fence
from tilec.targets.nvidia.warp import explicit, mma
from tilec.targets.nvidia.warp_specialization import ping_pong
from tilec.targets.nvidia.wgmma import mma_async


@rule.per_frame("tile.gemm")
def _gemm(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    if op.instruction.value == mma_async.INSTRUCTION:
        if "ping_pong_wait" in op.attributes and gpu.uses_ping_pong:
            ping_pong.wait(gpu.kernel, gpu.warpgroup_index())
        mma_async.expand(gpu.kernel, op, frame, gpu.warp_index())
        if "ping_pong_signal" in op.attributes and gpu.uses_ping_pong:
            ping_pong.signal(gpu.kernel, gpu.warpgroup_index())
    elif op.instruction.value == tcgen05.INSTRUCTION:
        _issue(gpu, tcgen05.expand, op, frame)
    else:
        mma.expand(gpu.kernel, op, frame)


@rule.per_frame("tile.schedule_barrier")
def _schedule_barrier(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    """PTX has no such statement, but ptxas moves nothing past a `pmevent`. This one triggers no event."""
    nvvm.PMEventOp(maskedEventId=0)


@rule.per_frame("tile.mma")
def _mma(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    explicit.multiply(gpu.kernel, op, frame)


@rule.per_frame("tile.copy_scales")
def _copy_scales(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    _issue(gpu, tcgen05.copy_scales, op, frame)


def _issue(gpu: NvidiaInstructions, emit: Callable[..., None], op: ir.OpView, frame: Frame) -> None:
    with gpu.in_one_thread(op):
        emit(gpu.tensor_memory, op, frame)
        if "manual" in op.attributes:
            # Its author may have another thread start what follows it, with no commit between.
            fence("before")
