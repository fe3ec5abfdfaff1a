"""The suites that need a GPU."""

from __future__ import annotations

import statistics
from functools import partial
from typing import Any

import example
import torch
from checks import check
from options import Options
from report import Report
from timing import compare, host_microseconds

import tilec
import tilec.language as T

GEMM_SHAPES = [
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (8192, 8192, 1024),
    (4096, 14336, 4096),
]
ROWS, COLUMNS = 16384, 8192
EPSILON = 1e-6


def gemm(options: Options) -> Report:
    matmul = example.load("gemm", "matmul")
    report = Report("GEMM in bf16, TFLOP/s: tilec computes relu(a @ b.T), and cuBLAS a @ b.T")
    for M, N, K in GEMM_SHAPES:
        shape, a, b = f"{M}x{N}x{K}", _random(M, K), _random(N, K)
        kernel = matmul(M, N, K, dtype="bfloat16")
        error = check(f"gemm {shape}", partial(kernel, a, b), torch.relu(a.double() @ b.double().T))
        times = compare(
            {"tilec": partial(kernel, a, b), "cuBLAS": partial(torch.matmul, a, b.T)}, options.rounds
        )
        rates = {name: 2 * M * N * K / time.median_ms / 1e9 for name, time in times.items()}
        spread = max(time.spread for time in times.values())
        figures = {"ratio": rates["tilec"] / rates["cuBLAS"], "spread": spread, "error": error}
        report.rows.append({"M x N x K": shape, **rates, **figures, **_resources(kernel)})
    ratios = [row["ratio"] for row in report.rows]
    report.summary = {"geometric mean": statistics.geometric_mean(ratios), "lowest": min(ratios)}
    return report


def bandwidth(options: Options) -> Report:
    x, weight = _random(ROWS, COLUMNS), _random(COLUMNS)
    rms_norm = example.load("rms_norm", "rms_norm")(ROWS, COLUMNS, "bfloat16")
    softmax = example.load("softmax", "softmax")(ROWS, COLUMNS, "bfloat16")
    cases = {
        "rms_norm": (
            rms_norm,
            (x, weight),
            lambda x, w: torch.nn.functional.rms_norm(x, (COLUMNS,), w, EPSILON),
        ),
        "softmax": (softmax, (x,), lambda x: torch.softmax(x, dim=-1)),
    }
    copy = partial(torch.empty_like(x).copy_, x)
    report = Report(f"{ROWS}x{COLUMNS} in bf16, GB/s read and written")
    for name, (kernel, inputs, peer) in cases.items():
        error = check(name, partial(kernel, *inputs), peer(*(tensor.double() for tensor in inputs)))
        times = compare(
            {"tilec": partial(kernel, *inputs), "PyTorch": partial(peer, *inputs), "copy": copy},
            options.rounds,
        )
        rates = {contender: 2 * x.nbytes / time.median_ms / 1e6 for contender, time in times.items()}
        spread = max(time.spread for time in times.values())
        figures = {"of copy": rates["tilec"] / rates["copy"], "spread": spread, "error": error}
        report.rows.append({"kernel": name, **rates, **figures, **_resources(kernel)})
    return report


def launch(options: Options) -> Report:
    size = 1024

    @T.prim_func
    def add(
        A: T.Tensor((size,), "bfloat16"), B: T.Tensor((size,), "bfloat16"), C: T.Tensor((size,), "bfloat16")
    ):
        with T.Kernel(1):
            for i in T.Parallel(size):
                C[i] = A[i] + B[i]

    a, b, c = _random(size), _random(size), _random(size)
    in_place, allocating = tilec.compile(add), tilec.compile(add, out_idx=-1)
    check("add", partial(allocating, a, b), a.double() + b.double())
    cases = {
        "given": (partial(in_place, a, b, c), partial(torch.add, a, b, out=c)),
        "allocated": (partial(allocating, a, b), partial(torch.add, a, b)),
    }
    report = Report("Host time to launch a kernel of three tensors, microseconds")
    for output, functions in cases.items():
        ours, theirs = (host_microseconds(function, rounds=options.rounds) for function in functions)
        report.rows.append({"output": output, "tilec": ours, "torch.add": theirs})
    return report


def _random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def _resources(kernel: tilec.JITKernel) -> dict[str, Any]:
    """What ptxas says of the program's kernels."""
    assemblies = [each.assembly for each in kernel.variant.lowered.kernels.values() if each.assembly]
    if not assemblies:
        return {}
    return {
        "registers": max(assembly.registers for assembly in assemblies),
        "spill bytes": sum(assembly.spill_store_bytes for assembly in assemblies),
        "stack bytes": sum(assembly.stack_bytes for assembly in assemblies),
        "serialised": any(assembly.serialized_wgmma for assembly in assemblies),
    }
