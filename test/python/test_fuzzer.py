"""A sample of the fuzzer's programs passes, and the fuzzer finds and shrinks the faults that it is given."""

import math
import os
import runpy
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from tools.fuzz.campaign import Campaign, Examiner
from tools.fuzz.checking import Checker, Trial, Verdict
from tools.fuzz.generator import generate, generate_scalars
from tools.fuzz.harness import GUARD, Tensor, difference
from tools.fuzz.program import Parameter, Program, Statement
from tools.fuzz.shrinking import shrink

import tilec.language as T
from tilec.passes import pipeline
from tilec.passes.normalize import decompose
from tilec.runtime.target import current_gpu
from tilec.targets import NAMES

#: Two for each target. The kernel of seed 14 has long serial loops, which take seconds to simulate.
SEEDS = [*range(14), 29, 15, 16, 17]


@pytest.mark.parametrize(
    "write", [generate, lambda seed, _: generate_scalars(seed)], ids=["tiles", "scalars"]
)
def test_sample(tmp_path, write):
    gpu, trials = current_gpu(), []
    for seed, target in zip(SEEDS, NAMES * 2, strict=True):
        uses_gpu = gpu is not None and gpu.runs(target)
        trials.append((seed, Trial(write(seed, target), target, seed % 4 == 0, uses_gpu)))
    campaign = Campaign(tmp_path, limit_seconds=300, shrink_seconds=0)
    campaign.run(trials, jobs=1)
    assert campaign.verdicts == {(target, Verdict.OK): 2 for target in NAMES}


@pytest.fixture(scope="module")
def trial():
    """A reversed scan amid other work, some of which needs barriers."""
    steps = [
        Statement('tile = T.alloc_fragment((8, 8), "float32")', is_needed=True),
        Statement('other = T.alloc_shared((8, 8), "float32")', is_needed=True),
        Statement("T.copy(X, other)", defines="other"),
        Statement("T.copy(X, tile)", defines="tile"),
        Statement("T.transpose(other, Z)"),
        Statement("for i, j in T.Parallel(8, 8):", (Statement("tile[i, j] += other[j, i]"),)),
        Statement("T.cumsum(tile, dim=1, reverse=True)"),
        Statement("T.copy(tile, Y)"),
    ]
    parameters = {
        name: Parameter('T.Tensor((8, 8), "float32")', Tensor("float32", (8, 8), (8, 1), 3, seed))
        for seed, name in enumerate("XYZ")
    }
    kernel = Statement("with T.Kernel(1, threads=64):", tuple(steps))
    return Trial(Program(parameters, (), kernel), "sm_80")


def kernel_of(script):
    kernel = script.read_text().partition("with T.Kernel")[2].partition("\n\n")[0]
    return [line.strip() for line in kernel.splitlines()[1:] if "T.alloc" not in line]


def scan_forwards(scan, in_place=decompose._scan_in_place):
    if "reverse" in scan.attributes:
        del scan.attributes["reverse"]
    in_place(scan)


class IgnoresReverse(Checker):
    def __init__(self):
        decompose._scan_in_place = scan_forwards


def test_a_long_body_shrinks_in_a_few_attempts():
    steps = [Statement(f"v{n} = X[{n}]", defines=f"v{n}") for n in range(128)]
    stores = [Statement(f"Y[{n}] = v{n}") for n in range(128)]
    program, attempts = Program({}, (), Statement("with T.Kernel(1):", (*steps, *stores))), []

    def still_fails(candidate):
        attempts.append(candidate)
        return "Y[105] = v105" in candidate.source

    smallest = shrink(program, still_fails)
    assert smallest.kernel.body == (steps[105], stores[105])
    assert attempts.index(smallest) < 3 * math.log2(len(stores))


def test_wrong_result_is_found_shrunk_and_saved(trial, tmp_path, monkeypatch):
    campaign = Campaign(tmp_path, limit_seconds=300, shrink_seconds=300, kind=IgnoresReverse)
    campaign.run([(7, trial)], jobs=1)
    assert campaign.verdicts == {("sm_80", Verdict.WRONG): 1} and campaign.failures == 1

    script = tmp_path / "7_sm_80.py"
    assert kernel_of(script) == ["T.copy(X, tile)", "T.cumsum(tile, dim=1, reverse=True)", "T.copy(tile, Y)"]

    monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    monkeypatch.setenv("TILEC_SANITIZE", "1")
    runpy.run_path(str(script), run_name="__main__")
    monkeypatch.setattr(decompose, "_scan_in_place", scan_forwards)
    with pytest.raises(AssertionError, match="wrong elements"):
        runpy.run_path(str(script), run_name="__main__")


def trace_forwards(*operands, reverse, cumsum=T.cumsum, **options):
    cumsum(*operands, **options)


class TracesNoReverse(Checker):
    """The reference interpreter and the simulator agree on the wrong program that this traces."""

    def __init__(self):
        T.cumsum = trace_forwards


def test_fault_in_the_front_end_is_found_by_numpy_alone(trial, tmp_path, monkeypatch):
    campaign = Campaign(tmp_path, limit_seconds=300, shrink_seconds=300, kind=TracesNoReverse)
    campaign.run([(7, trial)], jobs=1)
    script = tmp_path / "7_sm_80.py"
    assert script.read_text().startswith("# wrong result (reference): Y has")
    assert kernel_of(script) == ["T.copy(X, tile)", "T.cumsum(tile, dim=1, reverse=True)", "T.copy(tile, Y)"]

    monkeypatch.setenv("TILEC_SANITIZE", "1")
    runpy.run_path(str(script), run_name="__main__")
    monkeypatch.setattr(T, "cumsum", trace_forwards)
    with pytest.raises(AssertionError, match="in the reference interpreter, Y has"):
        runpy.run_path(str(script), run_name="__main__")
    saved = runpy.run_path(str(script))
    saved["replay"](saved["main"], saved["ARGUMENTS"], meant={}, on_gpu=False, target="sm_80")


def test_the_meaning_imports_nothing_of_tilec():
    code = "import sys, tools.fuzz.meaning; sys.exit('tilec' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


def test_nans_are_compared(trial):
    trial = replace(trial, program=trial.program.with_nans())
    tensor = trial.program.arguments["X"]
    memory = tensor.memory()
    assert 0 < np.isnan(tensor.view(memory)).sum() < 8 and np.isnan(memory[:GUARD]).all()
    assert "is 0, not nan" in difference({"X": np.nan_to_num(memory)}, {"X": memory})
    examiner = Examiner(300, Checker)
    assert examiner.check(trial).verdict == Verdict.OK
    examiner.close()


def test_extreme_tensors_reach_the_edges():
    integers, floats = (
        Tensor(each, (256,), (1,), 1, 0, is_extreme=True).memory() for each in ("int16", "float16")
    )
    assert {-32768, -1, 0, 16, 32767} <= {*integers.tolist()}
    assert {"nan", "inf", "-inf", "-0.0", "2.5"} <= {*map(str, floats.tolist())}


class DropsBarriers(Checker):
    def __init__(self):
        passes_for, dropped = pipeline.passes_for, ("tile-insert-barriers", "tile-verify-sync")
        pipeline.passes_for = lambda target: [step for step in passes_for(target) if step.name not in dropped]


def test_missing_barrier_is_a_sanitiser_report(trial):
    examiner = Examiner(300, DropsBarriers)
    outcome = examiner.check(trial)
    examiner.close()
    assert outcome.verdict == Verdict.REPORT and "race" in outcome.message


class FailsByTarget(Checker):
    def _simulator(self):
        if self._trial.target == "sm_86":
            os._exit(3)
        if self._trial.target == "sm_89":
            time.sleep(3600)


def test_crash_and_hang_are_their_programs_and_the_run_goes_on(trial):
    examiner = Examiner(300, FailsByTarget)
    crash = examiner.check(replace(trial, target="sm_86"))
    assert (crash.verdict, crash.stage) == (Verdict.INTERNAL, "simulator") and "status 3" in crash.message
    assert examiner.check(trial).verdict == Verdict.OK
    examiner.limit_seconds = 1
    assert examiner.check(replace(trial, target="sm_89")).verdict == Verdict.HANG
