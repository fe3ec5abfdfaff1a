"""A mixture-of-experts product: rows `starts[g]` to `starts[g + 1]` of A are multiplied by `B[g].T`.

Each block finds its group with ordinary scalar code. The compiler repeats that search in the producer warp.
"""

import itertools

import torch

import tilec
import tilec.language as T


@tilec.jit(out_idx=[-1])
def grouped_matmul(groups, N, K, dtype="float16", block_m=64, block_n=128, block_k=64):
    M = T.dynamic("M")

    @T.prim_func
    def grouped(
        A: T.Tensor((M, K), dtype),
        B: T.Tensor((groups, N, K), dtype),
        starts: T.Tensor((groups + 1,), "int32"),
        C: T.Tensor((M, N), dtype),
    ):
        # Each group may end in a partial tile.
        with T.Kernel(T.ceildiv(M, block_m) + groups, T.ceildiv(N, block_n), threads=128) as (bx, by):
            a = T.alloc_shared((block_m, block_k), dtype)
            b = T.alloc_shared((block_n, block_k), dtype)
            c = T.alloc_fragment((block_m, block_n), "float32")

            group, tile = T.alloc_var("int32", 0), T.alloc_var("int32", bx)
            while group < groups and tile * block_m >= starts[group + 1] - starts[group]:
                tile -= T.ceildiv(starts[group + 1] - starts[group], block_m)
                group += 1

            if group < groups:
                first, end = starts[group] + tile * block_m, starts[group + 1]
                T.clear(c)
                for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=3):
                    T.copy(A[first, k * block_k], a)
                    T.copy(B[group, by * block_n, k * block_k], b)
                    T.gemm(a, b, c, transpose_B=True)
                for i, j in T.Parallel(block_m, block_n):
                    if first + i < end:
                        C[first + i, by * block_n + j] = c[i, j]

    return grouped


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    sizes, N, K = [70, 0, 5, 130], 128, 256
    a = torch.randn(sum(sizes), K, device=device).half()
    b = torch.randn(len(sizes), N, K, device=device).half()
    starts = torch.tensor([0, *itertools.accumulate(sizes)], dtype=torch.int32, device=device)
    kernel = grouped_matmul(len(sizes), N, K)
    expected = torch.cat(
        [rows.float() @ weights.float().T for rows, weights in zip(a.split(sizes), b, strict=True)]
    )
    torch.testing.assert_close(kernel(a, b, starts), expected.half(), rtol=1e-3, atol=1e-3)
    print(kernel.explain())


if __name__ == "__main__":
    main()
