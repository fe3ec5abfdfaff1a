"""The `roofline` suite: plainly written memory-bound programs, against a device copy of as many bytes.

Each program has two spellings and two sizes, since speed should depend on neither. None is tuned: a slow
one is a fault of the compiler's, to be mended there.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import roofline_columns  # noqa: F401 (each of these fills PROBLEMS)
import roofline_elements  # noqa: F401
import roofline_quantisation  # noqa: F401
import roofline_rows  # noqa: F401
import torch
from checks import BF16_TOLERANCE, WrongResult, check_rows
from options import Options
from report import Report
from roofline_problems import PROBLEMS, Problem
from timing import compare

import tilec

SPELLINGS = {"tiles": True, "loops": False}
SIZES = ("aligned", "odd")
#: Of a row's norm. Narrow results may be rounded the other way, and float32 sums are added in another order.
TOLERANCES = {torch.float32: 2**-16, torch.bfloat16: BF16_TOLERANCE, torch.float8_e4m3fn: 2**-4}
#: A call takes under 200 microseconds, so short turns are enough.
TURN_MS, PAUSE_S = 2, 0.002


def roofline(options: Options) -> Report:
    report = Report("Memory-bound programs, GB/s read and written")
    cases = list(itertools.product(PROBLEMS, SIZES))
    programs = {
        (name, size, spelling): PROBLEMS[name].function.get_tir(*inputs, tiles)
        for name, size in cases
        for inputs in [_inputs(PROBLEMS[name], size)]
        for spelling, tiles in SPELLINGS.items()
    }
    kernels = dict(zip(programs, tilec.par_compile(programs.values(), ignore_error=True), strict=True))
    for name, size in cases:
        problem, inputs = PROBLEMS[name], _inputs(PROBLEMS[name], size)
        expected = _as_tuple(problem.reference(*inputs))
        size_bytes = sum(tensor.nbytes for tensor in (*inputs, *expected))
        source = torch.empty(size_bytes // 32 * 16, dtype=torch.uint8, device="cuda")
        peers = {"copy": partial(torch.empty_like(source).copy_, source)}
        if options.with_torch_compile:
            peers["torch.compile"] = partial(torch.compile(problem.reference, dynamic=False), *inputs)

        ours = {}
        for spelling in SPELLINGS:
            try:
                kernel = kernels[name, size, spelling] or tilec.compile(programs[name, size, spelling])
                check_outputs(name, _as_tuple(kernel(*inputs)), expected)
                ours[spelling] = partial(kernel, *inputs)
            except (WrongResult, tilec.TilecError) as error:
                report.failures[f"{name}, {size}, {spelling}"] = str(error)
        times = compare(ours | peers, options.rounds, TURN_MS, PAUSE_S)
        for spelling in ours:
            race = {"tilec": times[spelling], **{peer: times[peer] for peer in peers}}
            report.add_race({"program": name, "size": size, "spelling": spelling}, race, size_bytes / 1e9)
    return report.with_ratios()


def check_outputs(name: str, actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> None:
    """Raises WrongResult unless they agree. Spoils `actual`, whose memory the next outputs may get."""
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if theirs.is_floating_point():
            check_rows(f"output {number} of {name}", ours, theirs.float(), TOLERANCES[theirs.dtype])
        elif not torch.equal(ours, theirs):
            raise WrongResult(f"output {number} of {name} differs in {int((ours != theirs).sum())} elements")
        ours.view(torch.uint8).fill_(0xFF)


def _inputs(problem: Problem, size: str) -> tuple[torch.Tensor, ...]:
    torch.manual_seed(0)
    with torch.device("cuda"):
        return problem.inputs(*getattr(problem, size))


def _as_tuple(outputs: Any) -> tuple[torch.Tensor, ...]:
    return (outputs,) if isinstance(outputs, torch.Tensor) else tuple(outputs)
