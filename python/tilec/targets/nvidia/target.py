"""Answers the passes' questions for an NVIDIA GPU."""

from __future__ import annotations

from collections.abc import Callable

from tilec._mlir import ir
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import must_stay_exact
from tilec.analysis.indices import Indices
from tilec.analysis.layout_costs import Prices
from tilec.analysis.tensor_memory import is_tmem_gemm
from tilec.analysis.views import label_of
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.context import source_line
from tilec.ir.walk import integer_attribute
from tilec.layout.shared import round_up
from tilec.passes.expand.kernel import Kernel
from tilec.passes.target import GemmPlan, Target
from tilec.targets.nvidia import occupancy, rules  # noqa: F401 (they register themselves)
from tilec.targets.nvidia.instructions import NvidiaInstructions
from tilec.targets.nvidia.limits import LIMITS, RESERVED_SHARED_BYTES, WARP
from tilec.targets.nvidia.passes import PASSES
from tilec.targets.nvidia.tmem import tcgen05
from tilec.targets.nvidia.warp import mma
from tilec.targets.nvidia.wgmma import mma_async


class Nvidia(Target):
    warp_size, passes = WARP, PASSES
    # A multiprocessor issues four instructions in a cycle, in which it makes one pass over its banks, moves
    # 64 bytes from the L2 cache, and gets about 13 from an H100's memory.
    prices = Prices(
        slow_op=8, access=4, wavefront=4, loaded_sector=2, stored_sector=4, memory_sector=10,
        memory_latency=200, least_async_bits=32,
        shuffle=6, shuffle_latency=8, barrier=60, register_file=2048, most_registers=255,
    )  # fmt: skip

    def __init__(self, name: str, require: Callable[[ir.OpView], None]) -> None:
        super().__init__(name, require)
        self.limits = LIMITS[name]
        self.shared_bytes = self.limits.shared_bytes_per_sm - RESERVED_SHARED_BYTES
        self.processors, self.can_persist = self.limits.processors, self.limits.has_tma
        if self.limits.tmem_columns:
            # A wider accumulator would leave tensor memory in parts, and here it has to leave whole.
            self.most_shared_sums = 64
        self.moves_matrices = (self.limits.has_tma, True)

    def plan_gemm(self, gemm: ir.OpView, policy: str, indices: Indices) -> GemmPlan:
        if is_tmem_gemm(gemm):
            try:
                return tcgen05.plan(gemm, indices)
            except Declined as reason:
                raise CompileError(
                    f"this gemm cannot add to tensor memory, because {reason}; with C in a fragment, "
                    "T.gemm takes any tile",
                    source_line(gemm.location),
                ) from None
        if self.limits.has_wgmma:
            try:
                plan = mma_async.plan(gemm, indices)
                if must_stay_exact(gemm, gemm.a):
                    text = f"`{label_of(gemm.a)}` has other uses, so it is rounded to TF32 in registers"
                    build.remark(gemm, text)
                return plan
            except Declined as reason:
                if "manual" in gemm.attributes:
                    raise CompileError(
                        f"T.wgmma_gemm cannot use wgmma, because {reason}; T.gemm takes any tile",
                        source_line(gemm.location),
                    ) from None
                build.remark(gemm, f"this gemm does not use wgmma, because {reason}")
        return mma.plan(gemm, policy)

    def check_sparse_gemm(self, gemm: ir.OpView) -> None:
        if is_tmem_gemm(gemm):
            raise Declined("tilec has no sparse form of tcgen05.mma")
        mma.check_sparse(gemm)

    def least_shared_bytes(self, kernel: ir.OpView) -> int:
        """The hardware starts a block without regard to tensor memory, and the block then waits for it."""
        if not (columns := integer_attribute(kernel, "tmem_columns")):
            return 0
        too_many = self.limits.tmem_columns // columns + 1
        return round_up(self.limits.shared_bytes_per_sm // too_many + 1 - RESERVED_SHARED_BYTES, 128)

    def idle_registers(self, kernel: ir.OpView) -> int:
        return occupancy.idle_registers(kernel, self.limits)

    def atomic_lanes(self, element: ir.Type) -> int:
        if self.limits.has_tma and str(element) in ("f32", "f16", "bf16"):
            return 128 // int(element.width)
        return 2 if str(element) == "f16" else 1

    def instructions(self, kernel: Kernel) -> NvidiaInstructions:
        return NvidiaInstructions(kernel, self.limits)
