"""The time to tune the GEMM example in a new process, first with no cache and no record, then with both."""

from __future__ import annotations

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import example
from options import Options
from report import Report

SIZE = 4096
CHOICES = {
    "block_m": (64, 128),
    "block_n": (64, 128, 192, 256),
    "block_k": (32, 64),
    "stages": (3, 4),
    "threads": (128, 256),
}
CONFIGS = [dict(zip(CHOICES, values, strict=True)) for values in itertools.product(*CHOICES.values())]


def autotune(options: Options) -> Report:
    report = Report(f"Tuning {len(CONFIGS)} configurations of a {SIZE}^3 GEMM, each checked against PyTorch")
    with tempfile.TemporaryDirectory() as folder:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TILE")}
        for case in ("cold", "recorded"):
            output = subprocess.check_output(
                [sys.executable, __file__], env={**environment, "TILEC_CACHE_DIR": folder}
            )
            run = json.loads(output.splitlines()[-1])
            report.failures |= run.pop("failures")
            report.summary["best"] = run.pop("best")
            report.rows.append({"case": case, **run})
    return report


def _measure(size: int) -> dict[str, Any]:
    """The clock starts after the imports, and before the process has a context on the GPU."""
    import torch

    import tilec

    def reference(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.relu(a @ b.T)

    matmul = tilec.autotune(configs=CONFIGS, ref_prog=reference)(example.load("gemm", "matmul"))
    started = time.perf_counter()
    result = matmul.tune(size, size, size)
    seconds = time.perf_counter() - started
    result.kernel.get_profiler().assert_allclose(reference)
    return {
        "seconds": seconds,
        "trials run": 0 if result.is_recalled else len(result.trials),
        "best ms": result.latency,
        "PyTorch ms": result.ref_latency,
        "best": result.config,
        "failures": {str(config): trial.reason for config, trial in result.failures},
    }


if __name__ == "__main__":
    print(json.dumps(_measure(int(sys.argv[1]) if sys.argv[1:] else SIZE)))
