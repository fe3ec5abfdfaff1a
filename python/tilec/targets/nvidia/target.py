"""Answers the passes' questions for an NVIDIA GPU."""

from __future__ import annotations

from collections.abc import Sequence

from tilec._mlir import ir
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.tensor_memory import is_tmem_gemm
from tilec.analysis.views import Box
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.context import source_line
from tilec.ir.walk import integer_attribute, thread_count
from tilec.layout.distributed import Distributed
from tilec.layout.shared import SharedLayout, round_up
from tilec.passes.expand.kernel import Kernel
from tilec.passes.settings import GemmPlan, Target
from tilec.targets import availability
from tilec.targets.nvidia import mma, occupancy, tcgen05, tma, tmem, wgmma
from tilec.targets.nvidia.instructions import NvidiaInstructions
from tilec.targets.nvidia.limits import LIMITS, MAX_THREADS, RESERVED_SHARED_BYTES, WARP, WARPGROUP


class Nvidia(Target):
    warp_size = WARP

    def __init__(self, name: str) -> None:
        self.name, self.limits = name, LIMITS[name]
        self.shared_bytes = self.limits.shared_bytes_per_sm - RESERVED_SHARED_BYTES
        self.processors = self.limits.processors
        self.has_multicast = self.limits.has_multicast
        self.tmem_columns = self.limits.tmem_columns
        self.has_bulk_copies = self.limits.has_tma

    def require(self, op: ir.OpView) -> None:
        availability.require(op, self.name)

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
                return wgmma.plan(gemm, indices)
            except Declined as reason:
                if "manual" in gemm.attributes:
                    raise CompileError(
                        f"T.wgmma_gemm cannot use wgmma, because {reason}; T.gemm takes any tile",
                        source_line(gemm.location),
                    ) from None
                build.remark(gemm, f"this gemm does not use wgmma, because {reason}")
        return mma.plan(gemm, policy)

    def check_tmem_gemm(self, gemm: ir.OpView, indices: Indices) -> None:
        tcgen05.plan(gemm, indices)

    def layouts_for_tmem_copy(self, copy: ir.OpView, columns: int, indices: Indices) -> list[Distributed]:
        return [transfer.layout() for transfer in tmem.plan_copy(copy, columns, indices)]

    def least_shared_bytes(self, kernel: ir.OpView) -> int:
        """The hardware starts a block without regard to tensor memory, and the block then waits for it."""
        if not (columns := integer_attribute(kernel, "tmem_columns")):
            return 0
        too_many = self.tmem_columns // columns + 1
        return round_up(self.limits.shared_bytes_per_sm // too_many + 1 - RESERVED_SHARED_BYTES, 128)

    def register_limit(self, threads: int) -> int:
        return occupancy.share_registers(threads, blocks=1, producer=occupancy.FEWEST_REGISTERS).consumer

    def registers_for_roles(
        self, kernel: ir.OpView, groups: Sequence[ir.OpView], loader: ir.OpView
    ) -> tuple[int, int] | None:
        are_whole = thread_count(loader) == WARPGROUP and not any(thread_count(g) % WARPGROUP for g in groups)
        if not self.limits.has_tma or not are_whole:
            return None
        plan = occupancy.plan_registers(kernel, self.limits, thread_count(kernel) - WARPGROUP)
        return (plan.producer, plan.consumer) if plan.moves_registers else None

    def atomic_lanes(self, element: ir.Type) -> int:
        if self.limits.has_tma and str(element) in ("f32", "f16", "bf16"):
            return 128 // int(element.width)
        return 2 if str(element) == "f16" else 1

    def check_bulk_copy(
        self, box: Box, layout: SharedLayout, indices: Indices, is_store: bool, part: Box | None = None
    ) -> None:
        tma.check(box, layout, indices, is_store, part)

    def check_roles(self, kernel: ir.OpView) -> None:
        threads = thread_count(kernel)
        if threads % WARPGROUP or threads + WARPGROUP > MAX_THREADS:
            raise Declined(
                f"its {threads} threads are not 1 to {MAX_THREADS // WARPGROUP - 1} whole warpgroups"
            )

    def instructions(self, kernel: Kernel) -> NvidiaInstructions:
        return NvidiaInstructions(kernel, self.limits)
