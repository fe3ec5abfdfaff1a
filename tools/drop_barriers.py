"""Removes each barrier, wait and fence in turn from the lowered examples, and runs the rest sanitised.

Only a report counts as catching one. A wrong result does not, since a user would not know that it was wrong.
"""

from __future__ import annotations

import argparse
import runpy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tilec
from tilec.ir.context import parse, source_line
from tilec.ir.walk import walk
from tilec.sim import Simulator
from tilec.targets import NAMES

TARGETS = ("sm_80", "sm_90a", "sm_100a", "sm_120", "gfx942")

# Arrivals and commits are left out: without one, its wait hangs or is idle, which would flatter the count.
REMOVED = (
    "nvvm.barrier", "nvvm.bar.warp.sync", "nvvm.cluster.wait", "rocdl.barrier", "llvm.amdgcn.wave.barrier",
    "nvvm.mbarrier.try_wait.parity", "nvgpu.device_async_wait", "nvvm.cp.async.bulk.wait_group",
    "nv.wgmma_wait", "nvvm.tcgen05.wait",
    "llvm.fence", "nvvm.fence.proxy", "nvvm.fence.mbarrier.init", "nv.wgmma_fence", "nvvm.tcgen05.fence",
)  # fmt: skip

_EXAMPLES = Path(__file__).parents[1] / "examples"


@dataclass(frozen=True)
class Case:
    """An example, at a size that goes round each ring and gives a persistent block several tiles."""

    name: str
    file: str
    function: str
    arguments: tuple[Any, ...]
    inputs: tuple[tuple[int, ...], ...]
    #: For the targets with less shared memory than the example's tiles need.
    smaller: dict[str, int] = field(default_factory=dict)


def _attention(name: str, heads: int, length: int, causal: bool) -> Case:
    shape = (1, heads, length, 64)
    return Case(name, "flash_attention", "attention", (*shape, causal), (shape,) * 3, {"block_n": 64})


CASES = (
    Case("gemm", "gemm", "matmul", (896, 256, 384), ((896, 384), (256, 384)), {"block_n": 128, "stages": 2}),
    _attention("attention", 2, 512, False),
    _attention("causal attention", 1, 600, True),
    Case("softmax", "softmax", "softmax", (2, 3000), ((2, 3000),)),
    Case("rms_norm", "rms_norm", "rms_norm", (2, 4096), ((2, 4096), (4096,))),
)


class Outcome(NamedTuple):
    op: str
    where: str
    #: What the sanitizer said, if anything.
    report: str | None


class Subject:
    """A case, compiled for a target. Unchanged, it must give no report."""

    def __init__(self, case: Case, target: str) -> None:
        options = {} if target in ("sm_90a", "sm_100a") else case.smaller
        function = runpy.run_path(str(_EXAMPLES / f"{case.file}.py"))[case.function]
        program = function.get_tir(*case.arguments, **options)
        self._kernel = tilec.compile(
            program, **function.options | {"target": target, "execution_backend": "sim"}
        )
        random = np.random.default_rng(0)
        self._inputs = [random.standard_normal(shape).astype(np.float16) for shape in case.inputs]
        self.text = self._kernel.asm["gpu"]
        self.count = len(walk(parse(self.text).operation, *REMOVED))
        self._run(self.text)

    def _run(self, text: str) -> None:
        simulator = self._kernel.variant.simulator = Simulator(text, sanitize=True)
        self._kernel(*self._inputs)
        assert simulator.bank_cycles, "the call took another variant"

    def without(self, number: int) -> Outcome:
        module = parse(self.text)
        op = walk(module.operation, *REMOVED)[number]
        name, line = op.name, source_line(op.location)
        op.erase()
        where = f"{Path(line.file).name}:{line.line}" if line else "an unknown line"
        try:
            self._run(module.operation.get_asm(enable_debug_info=True))
        except tilec.SimulationError as error:
            return Outcome(name, where, error.message)
        return Outcome(name, where, None)


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.drop_barriers", description=__doc__)
    parser.add_argument("--target", action="append", choices=NAMES, help=f"default: {', '.join(TARGETS)}")
    parser.add_argument("--case", action="append", choices=[case.name for case in CASES], help="default: all")
    parser.add_argument("--verbose", action="store_true", help="also print the reports")
    arguments = parser.parse_args()
    totals: list[Outcome] = []
    for target in arguments.target or TARGETS:
        outcomes: list[Outcome] = []
        for case in (case for case in CASES if case.name in (arguments.case or [case.name])):
            subject = Subject(case, target)
            for number in range(subject.count):
                outcomes.append(outcome := subject.without(number))
                if outcome.report is None or arguments.verbose:
                    verdict = outcome.report.splitlines()[0] if outcome.report else "survives"
                    print(
                        f"  {case.name} without {number}, {outcome.op} at {outcome.where}: {verdict}",
                        flush=True,
                    )
        print(f"{target}: {_score(outcomes)}", flush=True)
        totals += outcomes
    print(f"in all: {_score(totals)}")


def _score(outcomes: list[Outcome]) -> str:
    caught = sum(outcome.report is not None for outcome in outcomes)
    return f"{caught} of {len(outcomes)} caught ({caught / len(outcomes):.1%})"


if __name__ == "__main__":
    main()
