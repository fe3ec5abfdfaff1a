"""A plain GEMM program with each of several epilogues, with ping-pong between tiles and without."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from checks import BF16_TOLERANCE, check, normal
from matmul_suites import FAST_FP8_TOLERANCE
from options import Options
from report import Report
from timing import compare

import tilec
import tilec.language as T

M, N = 8192, 6144
ROWS, COLUMNS, STEP_BYTES = 128, 192, 128
_TOGETHER = {tilec.PassConfigKey.TILEC_DISABLE_PING_PONG: True}

#: Each as a kernel and as PyTorch compute it, from a sum and an element of a residual.
EPILOGUES: dict[str, tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]] = {
    "none": (lambda x, _: x, lambda x, _: x),
    "residual": (lambda x, r: x + r, lambda x, r: x + r),
    "gelu": (
        lambda x, _: 0.5 * x * (1 + T.erf(x * math.sqrt(0.5))),
        lambda x, _: torch.nn.functional.gelu(x),
    ),
}
CASES = [
    *(("bfloat16", K, "none") for K in (256, 1024, 4096)),
    *(("bfloat16", 1024, name) for name in ("residual", "gelu")),
    ("float8_e4m3fn", 2048, "none"),
]


def ping_pong(options: Options) -> Report:
    report = Report(f"GEMM of {M} x {N} in tiles of {ROWS} x {COLUMNS}, TFLOP/s")
    for dtype, K, name in CASES:
        (a, b), residual = (normal(rows, K).to(getattr(torch, dtype)) for rows in (M, N)), normal(M, N)
        in_kernel, in_torch = EPILOGUES[name]
        program = gemm(K, dtype, a.element_size(), in_kernel)
        runs = {
            label: partial(tilec.compile(program, out_idx=-1, pass_configs=configs), a, b, residual)
            for label, configs in (("ping-pong", {}), ("together", _TOGETHER))
        }
        expected = in_torch(a.double() @ b.double().T, residual)
        tolerance = BF16_TOLERANCE if dtype == "bfloat16" else FAST_FP8_TOLERANCE
        error = max(check(f"{name}, K = {K}", run, expected, tolerance) for run in runs.values())
        case = {"operands": dtype, "K": K, "epilogue": name}
        report.add_race(case, compare(runs, options.rounds), 2 * M * N * K / 1e12, error=error)
    return report.with_ratios()


def gemm(K: int, dtype: str, element_bytes: int, epilogue: Callable[[Any, Any], Any]) -> Any:
    step = STEP_BYTES // element_bytes

    @T.prim_func
    def main(
        A: T.Tensor((M, K), dtype),
        B: T.Tensor((N, K), dtype),
        R: T.Tensor((M, N), "bfloat16"),
        C: T.Tensor((M, N), "bfloat16"),
    ) -> None:
        with T.Kernel(N // COLUMNS, M // ROWS, threads=256) as (bx, by):
            a, b = T.alloc_shared((ROWS, step), dtype), T.alloc_shared((COLUMNS, step), dtype)
            c = T.alloc_fragment((ROWS, COLUMNS), "float32")
            T.use_swizzle(16)
            T.clear(c)
            for k in T.Pipelined(K // step, num_stages=4):
                T.copy(A[by * ROWS, k * step], a)
                T.copy(B[bx * COLUMNS, k * step], b)
                T.gemm(a, b, c, transpose_B=True)
            for i, j in T.Parallel(ROWS, COLUMNS):
                c[i, j] = epilogue(c[i, j], R[by * ROWS + i, bx * COLUMNS + j])
            T.copy(c, C[by * ROWS, bx * COLUMNS])

    return main
