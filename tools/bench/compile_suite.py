"""The time to compile an example in a process that has compiled nothing. It needs no GPU."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import time

import example
from options import Options
from report import Report

#: For each example, its function and that function's arguments.
CASES = {
    "gemm": ("matmul", {"M": 4096, "N": 4096, "K": 4096, "dtype": "bfloat16"}),
    "flash_attention": ("attention", {"batch": 4, "heads": 16, "length": 4096, "dim": 128, "causal": True}),
}


def compile_time(options: Options) -> Report:
    report = Report("Cold compiles for sm_90a, median seconds")
    for name in CASES:
        command = [sys.executable, __file__, name]
        runs = [json.loads(subprocess.check_output(command).splitlines()[-1]) for _ in range(options.rounds)]
        for run in runs:
            run["trace to cubin"] = sum(seconds for stage, seconds in run.items() if stage != "import")
        medians = {stage: statistics.median(run[stage] for run in runs) for stage in runs[0]}
        report.rows.append({"example": name, **medians})
    return report


def _measure(name: str) -> dict[str, float]:
    seconds: dict[str, float] = {}
    previous = time.perf_counter()

    def finished(stage: str) -> None:
        nonlocal previous
        now = time.perf_counter()
        seconds[stage], previous = now - previous, now

    import tilec.runtime.jit

    finished("import")
    # The example's own imports, such as PyTorch, are no part of compiling.
    function_name, arguments = CASES[name]
    function = example.load(name, function_name)
    previous = time.perf_counter()

    program = function.get_tir(**arguments)
    finished("trace")
    kernel = tilec.compile(program, **{**function.options, "target": "sm_90a"})
    finished("passes")
    if not kernel.asm["ptx"]:
        sys.exit("the compiler gave no PTX")
    finished("LLVM")
    if not kernel.asm["cubin"]:
        sys.exit("there is no ptxas to time")
    finished("ptxas")
    return seconds


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1])))
