"""The compiler's work grows with a kernel's length. Calls are counted, because time is not repeatable."""

import cProfile
import pstats
import runpy
from pathlib import Path
from unittest import mock

import pytest

import tilec
from tilec.analysis import rivals
from tilec.compiler import Assumptions, stages
from tilec.passes import prefetch_loads
from tilec.passes.options import Options
from tilec.passes.specialize_warps import _MOST_RINGS

KINDS = runpy.run_path(str(Path(__file__).parents[3] / "tools/bench/scaling_programs.py"))["KINDS"]
#: On sm_90a, what a step of these costs rises and falls with the number of steps.
UNEVEN = ("chained gemms", "rows of one buffer")


def lowered(kind, steps, target="sm_90a"):
    return stages.run_passes(KINDS[kind][1](steps).text, target, Options(), Assumptions({"A": 16, "B": 16}))[
        "gpu"
    ]


def calls(*arguments):
    profile = cProfile.Profile()
    profile.runcall(lowered, *arguments)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize(
    ("kind", "gpu", "first"),
    [
        *((kind, "sm_90a", 2) for kind in KINDS if kind not in UNEVEN),
        *((kind, "sm_100a", 2) for kind in ("one accumulator", "chained gemms", "gemms in pipelines")),
        ("pipelined body", "sm_80", 2),
        ("pipelined body", "gfx942", 2),
        # Threads make the loads that the producer has no room for, and such a step has a cost of its own.
        ("pipelined body", "sm_90a", _MOST_RINGS + 2),
    ],
)
def test_later_steps_cost_no_more_than_earlier_ones(kind, gpu, first, monkeypatch):
    monkeypatch.setattr(rivals, "_FEW", 0)
    lowered(kind, first, gpu)
    short, middle, long = (calls(kind, steps, gpu) for steps in (first, first + 2, first + 14))
    assert (long - middle) / 12 < 1.1 * (middle - short) / 2


@pytest.mark.parametrize("kind", KINDS)
def test_the_index_of_accesses_misses_no_hazard(kind, monkeypatch):
    monkeypatch.setattr(rivals, "_FEW", 10**9)
    by_every_pair = lowered(kind, 3)
    monkeypatch.setattr(rivals, "_FEW", 0)
    monkeypatch.setattr(rivals, "_LOOKUPS", 10**9)
    assert lowered(kind, 3) == by_every_pair


def test_loops_that_share_a_buffer_share_its_analysis():
    with mock.patch.object(prefetch_loads, "lifetimes", wraps=prefetch_loads.lifetimes) as analysis:
        assert lowered("gemms in pipelines", 5, "sm_80").count(b"nvgpu.device_async_wait") >= 5
    assert analysis.call_count == 1


def test_dozens_of_pipelines_carry_their_accumulator_once_each():
    steps, elements = 40, 32
    kernel = tilec.compile(KINDS["gemms in pipelines"][1](steps), target="sm_90a")
    assert kernel.asm["llir"].count("phi float") == steps * elements
