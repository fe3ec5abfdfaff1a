"""A scaled matrix product in AMD's 8-bit floats: C = (A @ B.T) * scale.

gfx942 multiplies `float8_e4m3fnuz` as it is. Every other GPU widens it exactly to float16 first, and
`explain` says so. Without an AMD GPU, the gfx942 code runs in the simulator.
"""

import ml_dtypes
import numpy as np

import tilec
import tilec.language as T


def matmul(M, N, K, dtype="float8_e4m3fnuz", block_m=128, block_n=128, block_k=128, threads=256):
    @T.prim_func
    def gemm(
        A: T.Tensor((M, K), dtype),
        B: T.Tensor((N, K), dtype),
        scale: T.float32,
        C: T.Tensor((M, N), "float16"),
    ):
        with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=threads) as (bx, by):
            a = T.alloc_shared((block_m, block_k), dtype)
            b = T.alloc_shared((block_n, block_k), dtype)
            c = T.alloc_fragment((block_m, block_n), "float32")

            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=2):
                T.copy(A[by * block_m, k * block_k], a)
                T.copy(B[bx * block_n, k * block_k], b)
                T.gemm(a, b, c, transpose_B=True)

            for i, j in T.Parallel(block_m, block_n):
                c[i, j] *= scale
            T.copy(c, C[by * block_m, bx * block_n])

    return gemm


def main():
    M, N, K, scale = 256, 256, 512, 0.125
    kernel = tilec.compile(matmul(M, N, K), out_idx=[-1], target="gfx942")
    a, b = np.random.default_rng(0).standard_normal((2, M, K)).astype(ml_dtypes.float8_e4m3fnuz)
    np.testing.assert_allclose(
        kernel(a, b, scale), a.astype("f") @ b.astype("f").T * scale, rtol=1e-3, atol=1e-3
    )
    print(kernel.explain())
    print("The result matches NumPy.")


if __name__ == "__main__":
    main()
