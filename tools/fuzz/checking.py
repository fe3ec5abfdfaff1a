"""Takes one program through each way of running it, and says what went wrong."""

from __future__ import annotations

import enum
import functools
import gc
import re
import runpy
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tools.fuzz import harness, meaning
from tools.fuzz.program import Program

import tilec
from tilec.runtime.launch.kernel import deferring_compiles

#: What shows, in the `gpu` stage, that a program has reached each fast path.
FAST_PATHS = {
    "mma.sync": r"nvgpu\.mma\.sync|llvm\.nvvm\.mma",
    "wgmma": r"nv\.wgmma\b",
    "tcgen05": r"tcgen05.mma",
    "MFMA": r"amdgpu\.mfma",
    "ldmatrix": r"nvgpu\.ldmatrix",
    "stmatrix": r"nvvm\.stmatrix",
    "cp.async": r"nvgpu\.device_async_copy",
    "producer warp": r"bulk\.tensor\.shared",
    "TMA pages": r"by TMA, in \d+ pages",
    "cp.async in a producer": r"the producer loads `[^`]*` by [^\"]*cp\.async",
    "TMA store": r"bulk\.tensor\.global",
    "multicast": r"multicast_mask",
    "persistence": r"\bpersistent, shared_bytes",
    "stream-K": r"stream-K scheduler|split-K:",
    "ping-pong": r"ping-pong: ",
    "rotation": r"runs during the next step",
    "swapped operands": r"operands are swapped",
    "product in pieces": r"at a time, to fit in registers",
    "narrow gemm": r"one warpgroup runs this gemm",
    "early gemm": r"starts early",
    "forwarded operand": r"from the registers that stored it",
    "prefetched scale": r"loads the next one's elements",
    "skipped mask": r"only in the steps that need it",
    "deferred sum": r"only after the loop",
    "shuffled layout": r"` is shuffled",
    "staged layout": r"passes through shared memory( within warps)?, since (this|the)",
    "redux": r"nvvm\.redux",
    "added threads": r"registers for its fragments",
}
#: How many wrong elements of each tensor a saved script knows the right values of.
_MOST_MEANT = 8


class Verdict(enum.StrEnum):
    OK = "ok"
    WRONG = "wrong result"
    REPORT = "sanitizer report"
    HANG = "hang"
    INTERNAL = "internal error"
    REFUSAL = "refusal"


@dataclass(frozen=True)
class Trial:
    program: Program
    target: str
    #: Whether to go on from the simulator, through LLVM and the assembler, and to the GPU.
    assembles: bool = False
    uses_gpu: bool = False


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    #: The last thing that was started.
    stage: str
    message: str = ""
    fast_paths: tuple[str, ...] = ()
    #: What NumPy computed for some elements that the reference interpreter got wrong.
    meant: harness.Elements = field(default_factory=dict)


class Checker:
    """Its stages are separate calls, so that whoever has to kill its process knows which one hung."""

    def __init__(self) -> None:
        # Compiling makes many objects and few cycles, so the default of 700 costs more than it frees.
        gc.set_threshold(50_000)

    def start(self, trial: Trial) -> Outcome:
        self._trial, self._fast_paths = trial, tuple[str, ...]()
        self._meant: harness.Elements = {}
        return self.attempt("meaning")

    def attempt(self, stage: str) -> Outcome:
        try:
            problem = getattr(self, f"_{stage}")()
            verdict, message = Verdict.WRONG if problem else Verdict.OK, problem or ""
        except Exception as error:
            verdict = _verdict_on(error, stage)
            message = error.message if isinstance(error, tilec.TilecError) else repr(error)
        return Outcome(verdict, stage, message, self._fast_paths, self._meant)

    def _meaning(self) -> None:
        program = self._trial.program
        self._expected = harness.run(functools.partial(meaning.evaluate, program.source), program.arguments)

    def _reference(self) -> str | None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "program.py")
            path.write_text(self._trial.program.source)
            self._traced = runpy.run_path(str(path))["main"]
        actual = harness.run(self._compile("reference"), self._trial.program.arguments)
        self._meant = {
            name: {int(at) - harness.GUARD: float(self._expected[name][at]) for at in wrong[:_MOST_MEANT]}
            for name, wrong in harness.mismatches(actual, self._expected)
        }
        return harness.difference(actual, self._expected)

    def _simulator(self) -> str | None:
        self._kernel = self._compile("sim")
        actual = harness.run(self._kernel, self._trial.program.arguments)
        code = self._kernel.asm["gpu"]
        self._fast_paths = tuple(name for name, sign in FAST_PATHS.items() if re.search(sign, code))
        return harness.difference(actual, self._expected)

    def _assembler(self) -> None:
        if any(kernel.binary is None for kernel in self._kernel.variant.lowered.kernels.values()):
            raise RuntimeError(f"there is no assembler for {self._trial.target}")

    def _gpu(self) -> str | None:
        actual = harness.run(self._compile("auto"), self._trial.program.arguments, on_gpu=True)
        return harness.difference(actual, self._expected)

    def _compile(self, backend: str) -> Any:
        """Only the variant for the program's arguments is compiled, and by the call."""
        options: dict[str, Any] = {
            "target": self._trial.target,
            "pass_configs": self._trial.program.pass_configs,
        }
        with deferring_compiles():
            return tilec.compile(self._traced, execution_backend=backend, **options)


def later_stages(trial: Trial) -> list[str]:
    return ["reference", "simulator", *["assembler"] * trial.assembles, *["gpu"] * trial.uses_gpu]


def _verdict_on(error: Exception, stage: str) -> Verdict:
    if isinstance(error, tilec.CompileError):
        return Verdict.REFUSAL
    if isinstance(error, tilec.SimulationError) and stage == "simulator":
        return Verdict.HANG if "deadlock" in error.message else Verdict.REPORT
    return Verdict.INTERNAL
