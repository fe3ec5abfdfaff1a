"""The tile program of multi-head latent attention, for one new token in each sequence."""

import math
from dataclasses import dataclass
from typing import Any

import tilec.language as T
from tilec.kernels import online_softmax

#: Weights may reach 2 to this power, which is far within the range of float16.
_SLACK = 8


@dataclass(frozen=True)
class Problem:
    batch: int
    heads: int
    length: int
    dim: int
    pe_dim: int
    dtype: str
    scale: float


@dataclass(frozen=True)
class Tiles:
    heads: int
    keys: int
    stages: int
    threads: int
    #: How many blocks share the keys of a sequence. Each must get some.
    splits: int


def decode(problem: Problem, tiles: Tiles) -> Any:
    """All heads see the same keys, so they are the rows of the gemms. The keys are also the values."""
    batch, heads, length, dim, pe_dim = (
        problem.batch,
        problem.heads,
        problem.length,
        problem.dim,
        problem.pe_dim,
    )
    m, n, splits, dtype = tiles.heads, tiles.keys, tiles.splits, problem.dtype
    scale, steps = problem.scale * math.log2(math.e), T.ceildiv(length, n * splits)

    @T.prim_func
    def mla_decode(
        Q: T.Tensor((batch, heads, dim), dtype),
        Q_pe: T.Tensor((batch, heads, pe_dim), dtype),
        KV: T.Tensor((batch, length, dim), dtype),
        K_pe: T.Tensor((batch, length, pe_dim), dtype),
        Out: T.Tensor((batch, heads, dim), dtype),
    ) -> None:
        if splits > 1:
            Parts = T.alloc_global((batch, splits, heads, dim), "float32")
            Norms = T.alloc_global((batch, splits, heads), "float32")

        with T.Kernel(T.ceildiv(heads, m), splits, batch, threads=tiles.threads) as (bx, split, b):
            q, q_pe = T.alloc_shared((m, dim), dtype), T.alloc_shared((m, pe_dim), dtype)
            kv, k_pe = T.alloc_shared((n, dim), dtype), T.alloc_shared((n, pe_dim), dtype)
            scores, weights = T.alloc_fragment((m, n), "float32"), T.alloc_shared((m, n), dtype)
            out = T.alloc_fragment((m, dim), "float32")
            largest, total = T.alloc_fragment((m,), "float32"), T.alloc_fragment((m,), "float32")

            T.copy(Q[b, bx * m, 0], q)
            T.copy(Q_pe[b, bx * m, 0], q_pe)
            online_softmax.start(scale, largest, total, out)
            for step in T.Pipelined(steps, num_stages=tiles.stages):
                first = (split * steps + step) * n
                T.copy(KV[b, first, 0], kv)
                T.copy(K_pe[b, first, 0], k_pe)
                T.gemm(q, kv, scores, transpose_B=True, clear_accum=True)
                T.gemm(q_pe, k_pe, scores, transpose_B=True)
                if splits * steps * n > length:
                    for i, j in T.Parallel(m, n):
                        scores[i, j] = scores[i, j] if first + j < length else -T.infinity("float32")

                online_softmax.take_in(scores, scale, largest, total, weights, out, _SLACK)
                T.gemm(weights, kv, out)

            online_softmax.finish(largest, total, out)
            if splits == 1:
                T.copy(out, Out[b, bx * m, 0])
            else:
                T.copy(out, Parts[b, split, bx * m, 0])
                for i in T.Parallel(m):
                    Norms[b, split, bx * m + i] = largest[i] * scale + T.log2(total[i])

        if splits > 1:
            with T.Kernel(heads, batch, threads=128) as (h, b):
                peak, whole = T.alloc_var("float32", -T.infinity("float32")), T.alloc_var("float32", 0)
                result = T.alloc_fragment((dim,), "float32")
                T.clear(result)
                for split in T.serial(splits):
                    peak = T.max(peak, Norms[b, split, h])
                for split in T.serial(splits):
                    share = T.exp2(Norms[b, split, h] - peak)
                    whole += share
                    for j in T.Parallel(dim):
                        result[j] += share * Parts[b, split, h, j]
                for j in T.Parallel(dim):
                    Out[b, h, j] = result[j] / whole

    return mla_decode
