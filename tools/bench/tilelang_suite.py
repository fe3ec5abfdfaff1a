"""TileLang's own examples, unmodified, under both compilers.

A process can have only one `tilelang`, so the contenders live in processes of their own. Those compile side
by side, and then take their turns on the GPU one at a time.
"""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor, wait
from functools import partial
from pathlib import Path

import example
import numpy as np
import timing
import torch
from checks import WrongResult
from options import Options
from report import Report
from tilelang_cases import CASES, EXPLICIT_CASES
from tilelang_extern_cases import EXTERN_CASES
from tilelang_sparse_cases import SPARSE_CASES

import tilec.compat

COMPILERS = ("tilec", "TileLang")
#: The two results may differ by a rounding of each to bf16.
TOLERANCE = 2**-7
#: About this many elements of each result are compared, evenly spread.
_SAMPLES = 2**18

#: In a contender's process, what times each case that it has prepared.
_turns: dict[str, Callable[[], float]] = {}


def tilelang(options: Options) -> Report:
    return _race(Report("TileLang's examples, microseconds"), list(CASES), options)


def tilelang_explicit(options: Options) -> Report:
    return _race(Report("TileLang's explicit examples, microseconds"), list(EXPLICIT_CASES), options)


def tilelang_extended(options: Options) -> Report:
    names = [*EXTERN_CASES, *SPARSE_CASES]
    return _race(Report("TileLang's examples with C++ or sparse gemms, microseconds"), names, options)


def _race(report: Report, names: list[str], options: Options) -> Report:
    assert options.tilelang_examples is not None
    with contextlib.ExitStack() as stack:
        start = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"), _choose_compiler)
        pairs = [
            {compiler: stack.enter_context(start((compiler,))) for compiler in COMPILERS}
            for _ in range(min(max((os.cpu_count() or 1) // 2, 1), len(names)))
        ]
        homes = dict(zip(names, itertools.cycle(pairs)))
        results = {
            name: [process.submit(_prepare, options.tilelang_examples, name) for process in pair.values()]
            for name, pair in homes.items()
        }
        wait(itertools.chain(*results.values()))
        for name, pair in homes.items():
            try:
                difference = _difference(*(result.result() for result in results[name]))
            except (RuntimeError, WrongResult) as error:
                report.failures[name] = str(error)
                continue
            turns = {compiler: partial(_turn_in, process, name) for compiler, process in pair.items()}
            times = timing.take_turns(turns, options.rounds)
            report.add_race({"example": name}, times, difference=difference)
    return report.with_ratios()


def _difference(ours: list[np.ndarray], theirs: list[np.ndarray]) -> float:
    errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(ours, theirs, strict=True)]
    if not (error := float(np.max(errors))) <= TOLERANCE:
        raise WrongResult(f"the compilers' results differ by {error:.2e} of their norm")
    return error


def _turn_in(process: Executor, name: str) -> float:
    return process.submit(_turn, name).result()


# The rest runs in the contenders' processes.


def _choose_compiler(compiler: str) -> None:
    if compiler == "tilec":
        tilec.compat.install()


def _prepare(examples: Path, name: str) -> list[np.ndarray]:
    """Compiles a case, and returns samples of its results."""
    case = (CASES | EXPLICIT_CASES | EXTERN_CASES | SPARSE_CASES)[name]
    try:
        kernel = case.build(example.load_file(examples / case.file))
        torch.manual_seed(0)
        inputs = case.inputs()
        for _ in range(case.calls):
            returned = kernel(*inputs)
    except Exception as error:
        # A compiler's own exception may not survive pickling.
        raise RuntimeError(f"{type(error).__module__}.{type(error).__name__}: {error}") from None
    _turns[name] = timing.Turn(partial(kernel, *inputs))
    outputs = (
        inputs[-case.written :] if case.written else [returned] if torch.is_tensor(returned) else returned
    )
    return [each.flatten()[:: each.numel() // _SAMPLES | 1].double().cpu().numpy() for each in outputs]


def _turn(name: str) -> float:
    return _turns[name]()
