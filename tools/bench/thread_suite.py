"""The gemm of `examples/warp_gemm.py` against the one that the compiler makes of `T.gemm`.

Both have the same tiles, and are compiled for sm_80 so that both use `mma.sync` and `cp.async`.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from checks import check
from example import load
from options import Options
from report import Report
from timing import compare

import tilec
import tilec.language as T

#: The size, the block's tile, its warps along M and N, and the stages.
CASES = [
    (4096, (128, 128, 32), (2, 2), 3),
    (4096, (128, 256, 64), (2, 4), 3),
    (8192, (128, 128, 64), (2, 2), 3),
]
#: Only the result is rounded to fp16.
TOLERANCE = 2**-11


def automatic(M: int, N: int, K: int, block: tuple[int, int, int], threads: int, stages: int) -> Any:
    block_m, block_n, block_k = block

    @T.prim_func
    def gemm(A: T.Tensor((M, K), "float16"), B: T.Tensor((N, K), "float16"), C: T.Tensor((M, N), "float16")):
        with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=threads) as (bx, by):
            a = T.alloc_shared((block_m, block_k), "float16")
            b = T.alloc_shared((block_n, block_k), "float16")
            c = T.alloc_fragment((block_m, block_n), "float32")
            T.use_swizzle(8)
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=stages):
                T.copy(A[by * block_m, k * block_k], a)
                T.copy(B[bx * block_n, k * block_k], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[by * block_m, bx * block_n])

    return gemm


def thread_level(options: Options) -> Report:
    report, by_hand = Report("GEMM in fp16 by mma.sync, TFLOP/s"), load("warp_gemm", "matmul")
    for size, block, warps, stages in CASES:
        a, b = torch.randn(2, size, size, dtype=torch.float16, device="cuda")
        expected, runs = a.double() @ b.double().T, {}
        for name, program in (
            ("thread level", by_hand(size, size, size, block=block, warps=warps, stages=stages)),
            ("T.gemm", automatic(size, size, size, block, 32 * warps[0] * warps[1], stages)),
        ):
            runs[name] = partial(tilec.compile(program, out_idx=[-1], target="sm_80"), a, b)
            check(f"{name} {block}", runs[name], expected, TOLERANCE)
        case = {"size": size, "tile": "x".join(map(str, block)), "stages": stages}
        report.add_race(case, compare(runs, options.rounds), 2 * size**3 / 1e12)
    return report.with_ratios()
