"""Prints Triton's gfx942 assembly for C = A @ B.T. It runs apart, so that Triton can be in another Python.

usage: amd_triton.py DTYPE SIZE BLOCK_M BLOCK_N BLOCK_K THREADS
"""

import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def gemm(A, B, C, SIZE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, columns = tl.program_id(1) * BM + tl.arange(0, BM), tl.program_id(0) * BN + tl.arange(0, BN)
    a = A + rows[:, None] * SIZE + tl.arange(0, BK)[None, :]
    b = B + columns[None, :] * SIZE + tl.arange(0, BK)[:, None]
    total = tl.zeros((BM, BN), tl.float32)
    has_row, has_column = rows[:, None] < SIZE, columns[None, :] < SIZE
    is_whole: tl.constexpr = SIZE % BM == 0 and SIZE % BN == 0 and SIZE % BK == 0
    for step in range(tl.cdiv(SIZE, BK)):
        if is_whole:
            total = tl.dot(tl.load(a), tl.load(b), total)
        else:
            has_k = tl.arange(0, BK) < SIZE - step * BK
            left = tl.load(a, has_row & has_k[None, :], 0.0)
            total = tl.dot(left, tl.load(b, has_column & has_k[:, None], 0.0), total)
        a += BK
        b += BK
    c = C + rows[:, None] * SIZE + columns[None, :]
    tl.store(c, total.to(tl.float16), None if is_whole else has_row & has_column)


def main() -> None:
    pointer = {"float16": "*fp16", "float8_e4m3fnuz": "*fp8e4b8"}[sys.argv[1]]
    *sizes, threads = map(int, sys.argv[2:])
    constants = dict(zip(("SIZE", "BM", "BN", "BK"), sizes, strict=True))
    signature = {"A": pointer, "B": pointer, "C": "*fp16", **dict.fromkeys(constants, "constexpr")}
    # What Triton's launcher finds for aligned tensors below 2 GiB.
    facts = {(number,): [["tt.divisibility", 16], ["tt.pointer_range", 32]] for number in range(3)}
    source = triton.compiler.ASTSource(gemm, signature, constants, facts)
    options = {"num_warps": threads // 64, "num_stages": 2, "enable_fp_fusion": True}
    print(f"; Triton {triton.__version__}")
    print(triton.compile(source, GPUTarget("hip", "gfx942", 64), options).asm["amdgcn"])


if __name__ == "__main__":
    main()
