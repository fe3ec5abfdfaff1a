"""Work that depends on data, with the dynamic tile scheduler and with the hardware's own dispatch."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from checks import BF16_TOLERANCE, check, normal
from options import Options
from report import Report
from timing import compare

import tilec
import tilec.language as T

DTYPE = "bfloat16"
#: The weights of attention are rounded to bf16 too.
ATTENTION_TOLERANCE = 2 * BF16_TOLERANCE
_FAST_MATH = {tilec.PassConfigKey.TL_ENABLE_FAST_MATH: True}
_BY_HARDWARE = {tilec.PassConfigKey.TILEC_DISABLE_DYNAMIC_SCHEDULING: True}


class Case(NamedTuple):
    name: str
    program: Any
    inputs: tuple[torch.Tensor, ...]
    expected: Callable[[], torch.Tensor]
    tolerance: float
    teraflops: float


def scheduler(options: Options) -> Report:
    report = Report("Uneven work, TFLOP/s")
    for case in cases():
        runs = contenders(case)
        error = max(check(case.name, run, case.expected(), case.tolerance) for run in runs.values())
        report.add_race({"work": case.name}, compare(runs, options.rounds), case.teraflops, error=error)
    return report.with_ratios()


def contenders(case: Case) -> dict[str, Callable[[], torch.Tensor]]:
    return {
        name: partial(tilec.compile(case.program, out_idx=-1, pass_configs=configs), *case.inputs)
        for name, configs in (("dynamic", _FAST_MATH), ("hardware", _FAST_MATH | _BY_HARDWARE))
    }


def cases() -> Iterator[Case]:
    for groups, rows, N, K in ((64, 16384, 4096, 1024), (8, 16384, 4096, 4096)):
        yield grouped_case(_lengths(groups, rows), N, K)
    for sequences, tokens in ((64, 32768), (16, 32768)):
        yield attention_case(_lengths(sequences, tokens), heads=16, dim=128)


def _lengths(count: int, total: int) -> list[int]:
    """Random lengths with that sum."""
    cuts = torch.randint(total, (count - 1,), generator=torch.Generator().manual_seed(0)).sort().values
    return [end - start for start, end in itertools.pairwise([0, *cuts.tolist(), total])]


def _starts(lengths: list[int]) -> torch.Tensor:
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device="cuda")


def grouped_case(lengths: list[int], N: int, K: int, **tiles: int) -> Case:
    a, b = normal(sum(lengths), K), normal(len(lengths), N, K)

    def expected() -> torch.Tensor:
        return torch.cat(
            [rows.float() @ each.float().T for rows, each in zip(a.split(lengths), b, strict=True)]
        )

    name, program = f"{len(lengths)} experts, {len(a)} x {N} x {K}", grouped_gemm(N, K, max(lengths), **tiles)
    return Case(name, program, (a, b, _starts(lengths)), expected, BF16_TOLERANCE, 2 * len(a) * N * K / 1e12)


def attention_case(lengths: list[int], heads: int, dim: int, **tiles: int) -> Case:
    qkv = [normal(sum(lengths), heads, dim) for _ in range(3)]

    def expected() -> torch.Tensor:
        sequences = zip(*(each.transpose(0, 1)[None].split(lengths, dim=2) for each in qkv), strict=True)
        attend = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True)
        return torch.cat([attend(*each) for each in sequences], dim=2)[0].transpose(0, 1).float()

    name = f"causal attention, {len(lengths)} sequences of {sum(lengths)} tokens in all"
    work = 2 * heads * dim * sum(each**2 for each in lengths) / 1e12
    program = ragged_attention(heads, dim, max(lengths), **tiles)
    return Case(name, program, (*qkv, _starts(lengths)), expected, ATTENTION_TOLERANCE, work)


def grouped_gemm(N: int, K: int, longest: int, m: int = 128, n: int = 256, stages: int = 4) -> Any:
    M, groups = T.dynamic("rows, groups")

    @T.prim_func
    def grouped(
        A: T.Tensor((M, K), DTYPE),
        B: T.Tensor((groups, N, K), DTYPE),
        starts: T.Tensor((groups + 1,), "int32"),
        C: T.Tensor((M, N), DTYPE),
    ) -> None:
        with T.Kernel(T.ceildiv(N, n), T.ceildiv(longest, m), groups, threads=2 * m) as (bx, by, group):
            a, b = T.alloc_shared((m, 64), DTYPE), T.alloc_shared((n, 64), DTYPE)
            c = T.alloc_fragment((m, n), "float32")
            first, end = starts[group] + by * m, starts[group + 1]
            T.assume(first >= 0)
            if first < end:
                T.clear(c)
                for k in T.Pipelined(K // 64, num_stages=stages):
                    T.copy(A[first, k * 64], a)
                    T.copy(B[group, bx * n, k * 64], b)
                    T.gemm(a, b, c, transpose_B=True)
                T.copy(c, C[first : T.min(first + m, end), bx * n : (bx + 1) * n])

    return grouped


def ragged_attention(heads: int, dim: int, longest: int, m: int = 128, n: int = 128) -> Any:
    tokens, sequences = T.dynamic("tokens, sequences")
    Tokens, scale, tiles = (
        T.Tensor((tokens, heads, dim), DTYPE),
        math.log2(math.e) / dim**0.5,
        -(-longest // m),
    )

    @T.prim_func
    def attention(
        Q: Tokens, K: Tokens, V: Tokens, starts: T.Tensor((sequences + 1,), "int32"), Out: Tokens
    ) -> None:
        with T.Kernel(tiles, heads, sequences, threads=2 * m) as (bx, head, sequence):
            q, k, v = (T.alloc_shared((rows, dim), DTYPE) for rows in (m, n, n))
            scores, weights = T.alloc_fragment((m, n), "float32"), T.alloc_fragment((m, n), DTYPE)
            out = T.alloc_fragment((m, dim), "float32")
            largest, decay, total = (T.alloc_fragment((m,), "float32") for _ in range(3))
            start, end, row = starts[sequence], starts[sequence + 1], (tiles - 1 - bx) * m
            T.assume(start >= 0)
            if start + row < end:
                T.copy(Q[start + row : start + row + m, head, :], q)
                T.clear(out)
                T.clear(total)
                T.fill(largest, -1e6)
                for step in T.Pipelined(T.ceildiv(row + m, n), num_stages=2):
                    T.copy(K[start + step * n : start + step * n + n, head, :], k)
                    T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                    for i, j in T.Parallel(m, n):
                        scores[i, j] = scores[i, j] if step * n + j <= row + i else -T.infinity("float32")
                    T.copy(largest, decay)
                    T.reduce_max(scores, largest, dim=1, clear=False)
                    for i in T.Parallel(m):
                        decay[i] = T.exp2((decay[i] - largest[i]) * scale)
                        total[i] *= decay[i]
                    for i, j in T.Parallel(m, n):
                        scores[i, j] = T.exp2(scores[i, j] * scale - largest[i] * scale)
                    T.reduce_sum(scores, total, dim=1, clear=False)
                    T.copy(scores, weights)
                    for i, j in T.Parallel(m, dim):
                        out[i, j] *= decay[i]
                    T.copy(V[start + step * n : start + step * n + n, head, :], v)
                    T.gemm(weights, v, out)
                for i, j in T.Parallel(m, dim):
                    out[i, j] /= total[i]
                T.copy(out, Out[start + row : T.min(start + row + m, end), head, :])

    return attention
