"""Plain programs whose pipelined loads go through a table."""

from typing import Any

import tilec.language as T
from tilec.kernels import online_softmax

BF16, F32, I32 = "bfloat16", "float32", "int32"
SPELLINGS = ("gather", "masked gather", "page loop", "unrolled pages")
LOG2_E = 1.4426950408889634


def paged_decode(
    spelling: str,
    batch: int,
    tokens: int,
    heads: int = 32,
    kv_heads: int = 8,
    dim: int = 128,
    page: int = 16,
    block: int = 64,
    stages: int = 3,
) -> Any:
    """One token's attention for each sequence. A block takes the query heads of one KV head."""
    group, pages, scale = heads // kv_heads, block // page, LOG2_E * dim**-0.5
    rows, cache = max(group, 16), (batch * tokens // page, page, kv_heads, dim)

    @T.macro
    def load(Cache: Any, Table: Any, tile: Any, b: Any, h: Any, step: Any, length: Any) -> None:
        if spelling == "gather":
            for i, d in T.Parallel(block, dim):
                tile[i, d] = Cache[Table[b, step * pages + i // page], i % page, h, d]
        elif spelling == "masked gather":
            for i, d in T.Parallel(block, dim):
                tile[i, d] = T.if_then_else(
                    step * block + i < length, Cache[Table[b, step * pages + i // page], i % page, h, d], 0
                )
        else:
            for p in range(pages) if spelling == "page loop" else list(range(pages)):
                T.copy(Cache[Table[b, step * pages + p], :, h, :], tile[p * page : (p + 1) * page, :])

    @T.prim_func
    def main(
        Q: T.Tensor((batch, heads, dim), BF16),
        K: T.Tensor(cache, BF16),
        V: T.Tensor(cache, BF16),
        Table: T.Tensor((batch, tokens // page), I32),
        Lengths: T.Tensor((batch,), I32),
        Out: T.Tensor((batch, heads, dim), BF16),
    ):
        with T.Kernel(kv_heads, batch, threads=128) as (h, b):
            q = T.alloc_shared((rows, dim), BF16)
            k, v = T.alloc_shared((block, dim), BF16), T.alloc_shared((block, dim), BF16)
            scores, weights = T.alloc_fragment((rows, block), F32), T.alloc_fragment((rows, block), BF16)
            largest, total = T.alloc_fragment((rows,), F32), T.alloc_fragment((rows,), F32)
            out, length = T.alloc_fragment((rows, dim), F32), Lengths[b]
            T.copy(Q[b, h * group : h * group + rows, :], q)
            online_softmax.start(scale, largest, total, out)
            for step in T.Pipelined(T.ceildiv(length, block), num_stages=stages):
                load(K, Table, k, b, h, step, length)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(rows, block):
                    scores[i, j] = T.if_then_else(step * block + j < length, scores[i, j], -T.infinity(F32))
                online_softmax.take_in(scores, scale, largest, total, weights, out)
                load(V, Table, v, b, h, step, length)
                T.gemm(weights, v, out)
            online_softmax.finish(largest, total, out)
            for i, d in T.Parallel(rows, dim):
                if i < group:
                    Out[b, h * group + i, d] = out[i, d]

    return main


def gathered_gemm(
    M: int, N: int, K: int, tile: tuple[int, int, int] = (128, 256, 64), stages: int = 4, threads: int = 256
) -> Any:
    """`C = A[Rows] @ B.T`."""
    m, n, k = tile

    @T.prim_func
    def main(
        A: T.Tensor((M, K), BF16),
        Rows: T.Tensor((M,), I32),
        B: T.Tensor((N, K), BF16),
        C: T.Tensor((M, N), BF16),
    ):
        with T.Kernel(T.ceildiv(N, n), T.ceildiv(M, m), threads=threads) as (x, y):
            a, b = T.alloc_shared((m, k), BF16), T.alloc_shared((n, k), BF16)
            c = T.alloc_fragment((m, n), F32)
            T.use_swizzle(8)
            T.clear(c)
            for step in T.Pipelined(T.ceildiv(K, k), num_stages=stages):
                for i, j in T.Parallel(m, k):
                    a[i, j] = A[Rows[y * m + i], step * k + j]
                T.copy(B[x * n, step * k], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[y * m, x * n])

    return main
