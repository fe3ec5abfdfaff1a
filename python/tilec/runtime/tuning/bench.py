"""One trial: runs a configuration, checks its results and times it. This normally happens in a worker."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilec.compiler import Options
from tilec.errors import SimulationError
from tilec.frontend.program import Program
from tilec.runtime import driver
from tilec.runtime.compile.cache import Steps
from tilec.runtime.jit.kernel import JITKernel
from tilec.runtime.launch.kernel import deferring_compiles
from tilec.runtime.profiling import timing
from tilec.runtime.profiling.checking import Harness, assert_results_close, first_omission
from tilec.runtime.profiling.comparison import assert_outputs_close
from tilec.runtime.profiling.profiler import Profiler
from tilec.runtime.profiling.supply import TensorSupplyType
from tilec.runtime.tuning.options import TrialOptions
from tilec.runtime.tuning.packing import Packed, pack
from tilec.runtime.tuning.results import Status, Trial


@dataclass(frozen=True)
class Recipe:
    """What another process needs to make the same kernel."""

    program: Program
    out_idx: Sequence[int] | None
    execution_backend: str
    target: str
    options: Options

    @classmethod
    def of(cls, kernel: JITKernel) -> Recipe:
        program = Program(kernel.signature.name, kernel.prim_func.text)
        out_idx = None if kernel.signature.outputs else kernel.out_idx
        return cls(program, out_idx, kernel.execution_backend, kernel.target, kernel.options)

    def prepare(self, steps: Steps | None = None) -> JITKernel:
        with deferring_compiles():
            kernel = JITKernel(self.program, self.out_idx, self.execution_backend, self.target)
        kernel.options, kernel.steps = self.options, steps
        return kernel


@dataclass(frozen=True, eq=False)
class Problem:
    """What candidates with the same parameters run on. Its arrays are packed."""

    #: None if nothing outside the bench needs to see them, in which case it makes up its own.
    inputs: Sequence[Any] | None
    #: None if the bench is not to compare.
    expected: Sequence[Any] | None = None
    #: As in `Expected`.
    kept: Sequence[Any] = ()
    supply_type: TensorSupplyType = TensorSupplyType.Auto
    #: The scalars and dynamic sizes of made-up inputs.
    known: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    steps: Steps
    #: Without the user's functions, which stay with the user.
    options: TrialOptions
    #: Whether the results go back, for the user's own check.
    returns_results: bool
    #: A first estimate above this ends the timing.
    give_up_ms: float | None


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    results: Sequence[Any] = ()
    #: Whether the GPU's context or the bench's data are lost.
    is_fatal: bool = False
    #: What it leaves unwritten, if the bench had no reference by which to judge that.
    omission: str | None = None


class Bench:
    def __init__(self) -> None:
        self._device = "cpu"
        self._inputs: list[Any] = []
        self._expected: list[Any] | None = None
        self._kept: list[Any] = []
        #: The memory of each unpacked array, and its checksum.
        self._guarded: list[tuple[Any, int]] = []

    def open(self, gpu: int | None) -> None:
        """Does what is slow the first time, so that no candidate's time limit pays for it."""
        self._device = "cpu" if gpu is None else f"cuda:{gpu}"
        importlib.import_module("tilec.ir.host.reading")
        if gpu is None:
            importlib.import_module("tilec.sim")
            return
        import torch

        torch.cuda.set_device(gpu)
        driver.device(gpu)
        probe = torch.zeros(8, device=self._device)
        assert_outputs_close([probe], [probe], 0, 0, 0)
        timing.time_with_events(probe.zero_, timing.cache_flusher(), 1)

    def load(self, problem: Problem, recipe: Recipe) -> None:
        self.clear()
        if problem.inputs is None:
            profiler = Profiler(recipe.prepare(), problem.supply_type)
            self._inputs = profiler.make_inputs(False, problem.known, self._device)
        else:
            self._inputs = list(map(self._unpack, problem.inputs))
        self._kept = list(map(self._unpack, problem.kept))
        if problem.expected is not None:
            importlib.import_module("torch")  # It compares.
            self._expected = list(map(self._unpack, problem.expected))

    def clear(self) -> None:
        self._inputs, self._expected, self._kept, self._guarded = [], None, [], []

    def close(self) -> None:
        """Gives the GPU's memory back."""
        self.clear()
        if self._device != "cpu":
            importlib.import_module("torch").cuda.empty_cache()

    def run(self, job: Job) -> Outcome:
        try:
            outcome = self._try(job)
        except SimulationError as error:
            outcome = Outcome(Trial.failed(Status.FAULT, error))
        except Exception as error:
            outcome = Outcome(Trial.failed(Status.LAUNCH, error))

        try:
            if self._device != "cpu":
                importlib.import_module("torch").cuda.synchronize()
            is_intact = all(int(words.sum()) == checksum for words, checksum in self._guarded)
        except RuntimeError as error:
            # The rest of PyTorch's message is advice on debugging PyTorch.
            return Outcome(Trial(Status.FAULT, reason=str(error).partition("\n")[0]), is_fatal=True)
        if not is_intact:
            return Outcome(Trial(Status.FAULT, reason="it wrote outside its own tensors"), is_fatal=True)
        return outcome

    def _try(self, job: Job) -> Outcome:
        options, harness = job.options, Harness(job.recipe.prepare(job.steps))
        results = [] if options.skip_check else harness.run(self._inputs, self._kept, self._device)
        omission = None
        if self._expected is None:
            omission = first_omission(results)
        else:
            tolerances = options.atol, options.rtol, options.max_mismatched_ratio
            try:
                assert_results_close(results if self._expected else [], self._expected, *tolerances)
            except AssertionError as error:
                return Outcome(Trial(Status.MISMATCH, reason=str(error)))
        packed = [pack(result.values[0]) for result in results] if job.returns_results else []
        del results

        call, _ = harness.prepare(self._inputs, self._device)
        latency = measure(call, options, self._device, job.give_up_ms)
        return Outcome(Trial(Status.OK, latency), packed, omission=omission)

    def _unpack(self, value: Any) -> Any:
        if not isinstance(value, Packed):
            return value
        array, words = value.unpack(self._device)
        self._guarded.append((words, int(words.sum())))
        return array


def measure(call: Callable[[], Any], options: TrialOptions, device: str, give_up_ms: float | None) -> float:
    if device == "cpu":
        return min(timing.time_on_host(call, options.rep))
    return float(
        timing.do_bench(
            call, options.warmup, options.rep, backend=options.backend, early_stop_baseline=give_up_ms
        )
    )


def portable(options: TrialOptions) -> TrialOptions:
    return dataclasses.replace(options, supply_prog=None, ref_prog=None, manual_check_prog=None)
