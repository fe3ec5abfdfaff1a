"""The time to compile an example in a new process, without the disk cache and from it. It needs no GPU."""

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
#: It runs in an interpreter that has imported nothing else.
_IMPORTS = """
from time import perf_counter as now
start = now()
import tilec
middle = now()
import tilec.language, tilec.runtime.jit.decorator
print(f'{{"import tilec": {middle - start}, "then T and jit": {now() - middle}}}')
"""


def compile_time(options: Options) -> Report:
    report = Report("Compiles for sm_90a in a new process, median seconds")
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has bytecode, whether or not this checkout may write it.
        variables = {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": "", "TILEC_CACHE_DIR": folder}

        def run(*arguments: str, is_cached: bool = False) -> dict[str, float]:
            environment = {**os.environ, **variables, "TILELANG_DISABLE_CACHE": str(int(not is_cached))}
            output = subprocess.check_output([sys.executable, *arguments], env=environment)
            return json.loads(output.splitlines()[-1])

        for name in CASES:
            run(__file__, "whole", name, is_cached=True)
            runs = []
            for _ in range(options.rounds):
                cold, hit = run(__file__, "stages", name), run(__file__, "whole", name, is_cached=True)
                totals = {"trace to cubin": sum(cold.values()), "cache hit": hit["seconds"]}
                runs.append({**run("-c", _IMPORTS), **cold, **totals})
            medians = {stage: statistics.median(each[stage] for each in runs) for stage in runs[0]}
            report.rows.append({"example": name, **medians})
    return report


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

    # The example's own imports, such as PyTorch, are no part of compiling.
    function_name, arguments = CASES[name]
    function = example.load(name, function_name)
    previous = time.perf_counter()

    program = function.get_tir(**arguments)
    finished("trace")
    kernel = tilec.compile(program, **{**function.options, "target": "sm_90a"})
    finished("passes")  # This includes loading them, which a hit in the cache does not.
    if not kernel.asm["ptx"]:
        sys.exit("the compiler gave no PTX")
    finished("LLVM")
    if not kernel.asm["cubin"]:
        sys.exit("there is no ptxas to time")
    finished("ptxas")
    return seconds


if __name__ == "__main__":
    print(json.dumps({"stages": _measure_stages, "whole": _measure_whole}[sys.argv[1]](sys.argv[2])))
