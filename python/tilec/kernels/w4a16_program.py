"""The program behind `w4a16_matmul`, and the order in which it wants the weights' bits.

It computes the transpose, W @ X.T, because a gemm's left operand can stay in the registers where it is
decoded. There a thread holds two neighbours along K out of every eight. So a word holds four such pairs, each
with one code in either half:

    k within 32     2q  2q+8  2q+16  2q+24      2q+1  2q+9  2q+17  2q+25      for word q, from 0 to 3
    from bit        0   4     8      12         16    20    24     28

A shift and a mask then give a pair, and an `or` makes both halves floats whose last place is worth 1.
"""

from dataclasses import dataclass
from typing import Any

import torch

import tilec.language as T

#: The weights of a row that one step takes, and the words that they fill.
STEP, STEP_WORDS = 256, 32
#: How much of a step is decoded at a time, while the gemm of the last such chunk runs.
_CHUNK = 128
#: The zero point of weights that have none of their own.
MIDDLE = 8
#: For each type, the least float whose last place is worth 1, and its bits in both halves of a word.
BIASES = {"float16": (1024, 0x6400_6400), "bfloat16": (128, 0x4300_4300)}


def words_from(codes: torch.Tensor) -> torch.Tensor:
    """Packs (N, steps * STEP) codes into (steps, N, STEP_WORDS) words, in which a tile is contiguous."""
    N = len(codes)
    by_place = codes.view(N, -1, STEP // 32, 4, 4, 2)
    words = torch.zeros_like(by_place[..., 0, :, 0], dtype=torch.int32)
    for pair in range(4):
        for half in range(2):
            words |= by_place[..., pair, :, half].int() << 4 * pair + 16 * half
    return words.view(N, -1, STEP_WORDS).transpose(0, 1).contiguous()


@dataclass(frozen=True)
class Problem:
    N: int
    K: int
    dtype: str
    #: The weights that share a scale. It divides STEP.
    group: int
    #: The length of a row of scales or zeros.
    padded_n: int
    has_zeros: bool
    bias_dtype: str | None


@dataclass(frozen=True)
class Tiles:
    m: int
    n: int
    stages: int
    threads: int


def program(problem: Problem, tiles: Tiles) -> Any:
    M, N, K, dtype, group = T.dynamic("m"), problem.N, problem.K, problem.dtype, problem.group
    grid_m, grid_n = T.ceildiv(M, tiles.m), T.ceildiv(N, tiles.n)
    steps, groups = T.ceildiv(K, STEP), STEP // group
    bias_value = BIASES[dtype][0]

    @T.macro
    def decode(words: Any, scales: Any, zeros: Any, bias_bits: Any, start: int) -> Any:
        w = T.alloc_fragment((tiles.n, _CHUNK), dtype)
        for i, j in T.Parallel(tiles.n, _CHUNK // 2):
            pair = words[i, start // 8 + j // 16 * 4 + j % 4] >> j % 16 // 4 * 4 & 0x000F_000F
            w[i, 2 * j : 2 * j + 2] = T.reinterpret(pair | bias_bits, f"{dtype}x2")
        for i, j in T.Parallel(tiles.n, _CHUNK):
            row = (start + j) // group
            zero = zeros[row, i] if problem.has_zeros else T.cast(MIDDLE, dtype)
            w[i, j] = (w[i, j] - (zero + T.cast(bias_value, dtype))) * scales[row, i]
        return w

    @T.prim_func
    def w4a16_matmul(
        X: T.Tensor((M, K), dtype),
        Words: T.Tensor((steps, N, STEP_WORDS), "int32"),
        Scales: T.Tensor((steps * groups, problem.padded_n), dtype),
        Zeros: T.Tensor((steps * groups, problem.padded_n), dtype),
        bias: T.Tensor((N,), problem.bias_dtype or dtype),
        # An instruction has room for one constant. With this in a register, the mask and the `or` are one.
        bias_bits: T.int32,
        Y: T.Tensor((M, N), dtype),
    ) -> None:
        with T.Kernel(grid_m, grid_n, threads=tiles.threads) as (bm, bn):
            x = T.alloc_shared((tiles.m, STEP), dtype)
            words = T.alloc_shared((tiles.n, STEP_WORDS), "int32")
            scales = T.alloc_shared((groups, tiles.n), dtype)
            zeros = T.alloc_shared((groups, tiles.n), dtype)
            y = T.alloc_fragment((tiles.n, tiles.m), "float32")
            first_m, first_n = bm * tiles.m, bn * tiles.n

            T.clear(y)
            for step in T.Pipelined(steps, num_stages=tiles.stages):
                T.copy(Words[step, first_n, 0], words, eviction_policy="evict_first")
                T.copy(Scales[step * groups, first_n], scales, eviction_policy="evict_first")
                if problem.has_zeros:
                    T.copy(Zeros[step * groups, first_n], zeros, eviction_policy="evict_first")
                T.copy(X[first_m, step * STEP], x)
                for start in list(range(0, STEP, _CHUNK)):
                    w = decode(words, scales, zeros, bias_bits, start)
                    T.gemm(w, x[:, start : start + _CHUNK], y, transpose_B=True)

            for i, j in T.Parallel(tiles.n, tiles.m):
                Y[first_m + j, first_n + i] = y[i, j] + bias[first_n + i] if problem.bias_dtype else y[i, j]

    return w4a16_matmul
