"""The time to compile the GEMM example in a process that has compiled nothing. It needs no GPU."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import time

import example
from options import Options
from report import Report

SIZE = 4096


def compile_time(options: Options) -> Report:
    command = [sys.executable, __file__]
    runs = [json.loads(subprocess.check_output(command).splitlines()[-1]) for _ in range(options.rounds)]
    report = Report(f"Cold compile of the {SIZE}-cubed bf16 GEMM for sm_90a, seconds")
    for stage in runs[0]:
        times = [run[stage] for run in runs]
        report.rows.append({"stage": stage, "median": statistics.median(times), "highest": max(times)})
    totals = [sum(seconds for stage, seconds in run.items() if stage != "import") for run in runs]
    report.summary = {"trace to cubin": statistics.median(totals)}
    return report


def _measure() -> dict[str, float]:
    seconds: dict[str, float] = {}
    previous = time.perf_counter()

    def finished(stage: str) -> None:
        nonlocal previous
        now = time.perf_counter()
        seconds[stage], previous = now - previous, now

    import tilec.runtime.jit

    finished("import")
    # The example's own imports, such as PyTorch, are no part of compiling.
    matmul = example.load("gemm", "matmul")
    previous = time.perf_counter()

    program = matmul.get_tir(SIZE, SIZE, SIZE, dtype="bfloat16")
    finished("trace")
    kernel = tilec.compile(program, **{**matmul.options, "target": "sm_90a"})
    finished("passes")
    if not kernel.asm["ptx"]:
        sys.exit("the compiler gave no PTX")
    finished("LLVM")
    if not kernel.asm["cubin"]:
        sys.exit("there is no ptxas to time")
    finished("ptxas")
    return seconds


if __name__ == "__main__":
    print(json.dumps(_measure()))
