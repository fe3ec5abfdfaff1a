"""Answers the passes' questions for an AMD GPU."""

from __future__ import annotations

from collections.abc import Callable

from tilec._mlir import ir
from tilec.analysis.indices import Indices
from tilec.analysis.layout_costs import Prices
from tilec.passes.base import CLEAN_UP, kernel_pass
from tilec.passes.expand.kernel import Kernel
from tilec.passes.target import GemmPlan, Target, TargetPasses
from tilec.targets.amd import barriers, mfma, rules  # noqa: F401 (it registers its rules)
from tilec.targets.amd.chips import CHIPS, WAVE
from tilec.targets.amd.drop_calls import drop_calls
from tilec.targets.amd.instructions import AmdInstructions
from tilec.targets.amd.prefetch_registers import prefetch_registers


class Amd(Target):
    warp_size = WAVE
    passes = TargetPasses(
        after_groups=(kernel_pass("drop-calls", drop_calls, "leave of each call of C++ only its meaning"),),
        overlap=(
            kernel_pass(
                "prefetch-registers", prefetch_registers, "software-pipeline loads through registers"
            ),
            CLEAN_UP,
        ),
    )

    # A compute unit issues one instruction of a wave in a cycle. These are from AMD's rates, not measured.
    prices = Prices(
        slow_op=6, access=3, wavefront=1, loaded_sector=0.5, stored_sector=1, memory_sector=4,
        memory_latency=100, least_async_bits=0,
        shuffle=4, shuffle_latency=8, barrier=40, register_file=2048, most_registers=256,
    )  # fmt: skip

    def __init__(self, name: str, require: Callable[[ir.OpView], None]) -> None:
        super().__init__(name, require)
        self.chip = CHIPS[name]
        self.shared_bytes, self.processors = self.chip.lds_bytes, self.chip.compute_units

    def plan_gemm(self, gemm: ir.OpView, policy: str, indices: Indices) -> GemmPlan:
        return mfma.plan(gemm, policy, self.chip)

    def reserved_shared_bytes(self, kernel: ir.OpView) -> int:
        return barriers.counter_bytes(kernel)

    def atomic_lanes(self, element: ir.Type) -> int:
        return 2 if str(element) == "f16" else 1

    def instructions(self, kernel: Kernel) -> AmdInstructions:
        return AmdInstructions(kernel, self.chip)
