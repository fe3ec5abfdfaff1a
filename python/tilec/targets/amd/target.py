"""Answers the passes' questions for an AMD GPU."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.views import Box
from tilec.layout.shared import SharedLayout
from tilec.passes.expand.kernel import Kernel
from tilec.passes.settings import GemmPlan, Target
from tilec.targets import availability
from tilec.targets.amd import barriers, mfma
from tilec.targets.amd.chips import CHIPS, WAVE
from tilec.targets.amd.instructions import AmdInstructions


class Amd(Target):
    warp_size = WAVE
    has_bulk_copies = has_async_copies = False

    def __init__(self, name: str) -> None:
        self.name, self.chip = name, CHIPS[name]
        self.shared_bytes, self.processors = self.chip.lds_bytes, self.chip.processors

    def require(self, op: ir.OpView) -> None:
        availability.require(op, self.name)

    def plan_gemm(self, gemm: ir.OpView, policy: str, indices: Indices) -> GemmPlan:
        return mfma.plan(gemm, policy, self.chip)

    def reserved_shared_bytes(self, kernel: ir.OpView) -> int:
        return barriers.counter_bytes(kernel)

    def atomic_lanes(self, element: ir.Type) -> int:
        return 2 if str(element) == "f16" else 1

    def check_bulk_copy(
        self, box: Box, layout: SharedLayout, indices: Indices, is_store: bool, part: Box | None = None
    ) -> None:
        raise Declined(f"{self.name} has no copy engine")

    def check_roles(self, kernel: ir.OpView) -> None:
        raise Declined(f"{self.name} has no barriers between roles")

    def instructions(self, kernel: Kernel) -> AmdInstructions:
        return AmdInstructions(kernel, self.chip)
