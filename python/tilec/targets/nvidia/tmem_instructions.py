"""Expands the ops that reach tensor memory, each in the threads that have to run it."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.tensor_memory import is_in_issuer
from tilec.ir.walk import threads_of
from tilec.layout.index import ALWAYS, guard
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

    def _multiply_into_tmem(self, op: ir.OpView, frame: Frame) -> None:
        with self._in_one_thread(op):
            tcgen05.expand(self._tensor_memory, op, frame)

    def _copy_scales_op(self, op: ir.OpView, frame: Frame) -> None:
        with self._in_one_thread(op):
            tcgen05.copy_scales(self._tensor_memory, op, frame)
