"""The time to compile an example in a process that has compiled nothing. It needs no GPU."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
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
    report = Report("Compiles for sm_90a in a new process, median seconds")
    for name in CASES:
        runs = [_run_processes(name) for _ in range(options.rounds)]
        medians = {stage: statistics.median(run[stage] for run in runs) for stage in runs[0]}
        report.rows.append({"example": name, **medians})
    return report


def _run_processes(name: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:

        def run(measurement: str, is_cached: bool) -> dict[str, float]:
            variables = {"TILEC_CACHE_DIR": folder, "TILELANG_DISABLE_CACHE": str(int(not is_cached))}
            command = [sys.executable, __file__, measurement, name]
            return json.loads(subprocess.check_output(command, env=os.environ | variables).splitlines()[-1])

        cold = run("stages", is_cached=False)
        cold["trace to cubin"] = sum(seconds for stage, seconds in cold.items() if "import" not in stage)
        run("whole", is_cached=True)
        return {**cold, "cache hit": run("whole", is_cached=True)["seconds"]}


def _measure_whole(name: str) -> dict[str, float]:
    """From calling the example's function, which traces it, to having all that the driver is given."""
    os.environ["TILEC_TARGET"] = "sm_90a"
    function_name, arguments = CASES[name]
    function = example.load(name, function_name)
    start = time.perf_counter()
    variant = function.compile(**arguments).variant
    if not (variant.host.plan and all(each.ptx and each.cubin for each in variant.lowered.kernels.values())):
        sys.exit("there is no ptxas to time")
    return {"seconds": time.perf_counter() - start}


def _measure_stages(name: str) -> dict[str, float]:
    seconds: dict[str, float] = {}
    previous = time.perf_counter()

    def finished(stage: str) -> None:
        nonlocal previous
        now = time.perf_counter()
        seconds[stage], previous = now - previous, now

    import tilec

    finished("import tilec")
    import tilec.language
    import tilec.runtime.jit

    finished("import T, jit")
    import tilec.compiler.stages

    finished("import passes")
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
    print(json.dumps({"stages": _measure_stages, "whole": _measure_whole}[sys.argv[1]](sys.argv[2])))
