"""Expands the ops that reach tensor memory, each in the threads that have to run it."""

from __future__ import annotations

from collections.abc import Callable

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, nvvm
from tilec.analysis.tensor_memory import is_in_issuer
from tilec.ir.walk import threads_of
from tilec.layout.index import ALWAYS, guard
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame, Kernel
from tilec.targets.nvidia import mbarriers, multicast, tcgen05, tmem
from tilec.targets.nvidia.launches import LaunchInstructions


class TmemInstructions(LaunchInstructions):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._tmem = tmem.TensorMemory(kernel) if "tmem_columns" in kernel.op.attributes else None

    @property
    def _tensor_memory(self) -> tmem.TensorMemory:
        assert self._tmem is not None
        return self._tmem

    def _copy_op(self, op: ir.OpView, frame: Frame) -> None:
        self._tensor_memory.copy(op, frame, self._warp_index())

    def _await_tmem_gemms(self, op: ir.OpView) -> None:
        memory, threads = self._tensor_memory, threads_of(op)
        first = threads.stop if is_in_issuer(op) else threads.start
        with self._in_one_thread(op):
            memory.signal_self(first)
        with self.builder.when(ALWAYS if is_in_issuer(op) else guard([-self._warp_index()])):
            memory.wait_for_signal(first)

    def _arrive_after_gemms_op(self, op: ir.OpView, frame: Frame) -> None:
        with self._in_one_thread(op):
            receivers = None
            if "pair" in op.attributes:
                pair = multicast.receivers([2], [0], multicast.own_rank(self.kernel))
                receivers = multicast.mask(self.kernel, pair)
            self._tensor_memory.commit(mbarriers.barrier_of(op, frame), receivers)

    def _expect_for_pair(self, barrier: ir.Value, size_bytes: int) -> ir.Value:
        """The even block expects that much from each of the two. Returns its barrier, as both address it."""
        builder, rank = self.builder, multicast.own_rank(self.kernel)
        with builder.when(guard([-(rank % 2)])):
            nvvm.MBarrierExpectTxOp(barrier, builder.i32(2 * size_bytes))
        # The load takes an address in the cluster, but its op has only the type of one in the block.
        address = llvm.PtrToIntOp(integer_type(32), mbarriers.in_block(barrier, builder.i32(rank - rank % 2)))
        return llvm.IntToPtrOp(barrier.type, address.result).result

    def _multiply_into_tmem(self, op: ir.OpView, frame: Frame) -> None:
        self._issue(tcgen05.expand, op, frame)

    def _copy_scales_op(self, op: ir.OpView, frame: Frame) -> None:
        self._issue(tcgen05.copy_scales, op, frame)

    def _issue(self, emit: Callable[..., None], op: ir.OpView, frame: Frame) -> None:
        with self._in_one_thread(op):
            emit(self._tensor_memory, op, frame)
            if "manual" in op.attributes:
                # Its author may have another thread start what follows it, with no commit between.
                tmem.fence("before")
