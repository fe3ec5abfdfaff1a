"""A seeded sample of what `python -m tools.drop_barriers` does in full."""

import random

import pytest
from tools.drop_barriers import CASES, Subject

#: The survivors on these targets, which docs/simulator.md explains.
REDUNDANT = {("sm_90a", "gemm", "nv.wgmma_fence"), ("sm_120", "causal attention", "nvvm.barrier")}


@pytest.mark.parametrize(
    ("target", "name"),
    [("sm_80", "attention"), ("sm_90a", "gemm"), ("sm_120", "causal attention"), ("gfx942", "softmax")],
)
def test_the_sanitizer_notices_a_missing_barrier_wait_or_fence(target, name):
    subject = Subject(next(case for case in CASES if case.name == name), target)
    numbers = random.Random(1).sample(range(subject.count), min(subject.count, 4))
    outcomes = [subject.without(number) for number in numbers]
    survivors = [outcome for outcome in outcomes if outcome.report is None]
    assert len(survivors) < len(outcomes)
    assert {(target, name, outcome.op) for outcome in survivors} <= REDUNDANT, survivors
