"""Attention in one pass over the keys, with a softmax that rescales as its maximum grows.

The scores never leave registers: cast to 16 bits, one gemm's accumulator is the next one's left operand.
"""

import math

import torch

import tilec
import tilec.language as T


@tilec.jit(out_idx=[-1], pass_configs={tilec.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def attention(
    batch, heads, length, dim, causal, dtype="float16", block_m=128, block_n=128, stages=2, threads=256
):
    shape = (batch, heads, length, dim)
    scale = math.log2(math.e) / math.sqrt(dim)
    is_ragged = length % block_n != 0

    @T.prim_func
    def attention(
        Q: T.Tensor(shape, dtype),
        K: T.Tensor(shape, dtype),
        V: T.Tensor(shape, dtype),
        Out: T.Tensor(shape, dtype),
    ):
        with T.Kernel(T.ceildiv(length, block_m), heads, batch, threads=threads) as (bx, head, b):
            q = T.alloc_shared((block_m, dim), dtype)
            k = T.alloc_shared((block_n, dim), dtype)
            v = T.alloc_shared((block_n, dim), dtype)
            scores = T.alloc_fragment((block_m, block_n), "float32")
            weights = T.alloc_fragment((block_m, block_n), dtype)
            out = T.alloc_fragment((block_m, dim), "float32")
            largest = T.alloc_fragment((block_m,), "float32")
            decay = T.alloc_fragment((block_m,), "float32")
            total = T.alloc_fragment((block_m,), "float32")

            first = bx * block_m
            T.copy(Q[b, head, first, 0], q)
            T.clear(out)
            T.clear(total)
            # From -inf, scores of -inf would differ by NaN.
            T.fill(largest, -(2.0**27) / scale)

            visible = T.min(first + block_m, length) if causal else length
            for step in T.Pipelined(T.ceildiv(visible, block_n), num_stages=stages):
                T.copy(K[b, head, step * block_n, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                if causal or is_ragged:
                    for i, j in T.Parallel(block_m, block_n):
                        last = first + i if causal else length - 1
                        scores[i, j] = scores[i, j] if step * block_n + j <= last else -T.infinity("float32")

                T.copy(largest, decay)
                T.reduce_max(scores, largest, dim=1, clear=False)
                for i in T.Parallel(block_m):
                    decay[i] = T.exp2((decay[i] - largest[i]) * scale)
                    total[i] *= decay[i]
                for i, j in T.Parallel(block_m, block_n):
                    scores[i, j] = T.exp2(scores[i, j] * scale - largest[i] * scale)
                T.reduce_sum(scores, total, dim=1, clear=False)
                T.copy(scores, weights)

                for i, j in T.Parallel(block_m, dim):
                    out[i, j] *= decay[i]
                T.copy(V[b, head, step * block_n, 0], v)
                T.gemm(weights, v, out)

            for i, j in T.Parallel(block_m, dim):
                out[i, j] /= T.Select(total[i] == 0, 1.0, total[i])  # A query may see nothing.
            T.copy(out, Out[b, head, first, 0])

    return attention


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    q, k, v = torch.randn(3, 1, 2, 300, 128, dtype=torch.float16, device=device)
    kernel = attention(*q.shape, causal=True)
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.float(), k.float(), v.float(), is_causal=True
    )
    torch.testing.assert_close(kernel(q, k, v), expected.half(), rtol=1e-2, atol=2e-3)
    print(kernel.explain())


if __name__ == "__main__":
    main()
