"""A matrix product with a ReLU: C = max(A @ B.T, 0).

The program says nothing of warps or barriers. On Hopper the compiler gives the copies to a producer warp and
TMA, keeps the tensor cores busy across iterations, and makes the kernel persistent.
"""

import numpy as np

import tilec
import tilec.language as T


@tilec.jit(out_idx=[-1])
def matmul(M, N, K, dtype="float16", block_m=128, block_n=256, block_k=64, stages=4, threads=256):
    @T.prim_func
    def gemm(A: T.Tensor((M, K), dtype), B: T.Tensor((N, K), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=threads) as (bx, by):
            a = T.alloc_shared((block_m, block_k), dtype)
            b = T.alloc_shared((block_n, block_k), dtype)
            c = T.alloc_fragment((block_m, block_n), "float32")
            T.use_swizzle(16)

            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=stages):
                T.copy(A[by * block_m, k * block_k], a)
                T.copy(B[bx * block_n, k * block_k], b)
                T.gemm(a, b, c, transpose_B=True)

            for i, j in T.Parallel(block_m, block_n):
                c[i, j] = T.max(c[i, j], 0)
            T.copy(c, C[by * block_m, bx * block_n])

    return gemm


def main():
    try:
        import torch
    except ImportError:
        torch = None

    M, N, K = 1024, 1024, 1024
    try:
        kernel = matmul(M, N, K)
    except tilec.CompileError:
        kernel = matmul(M, N, K, stages=2)  # Four stages need 192 KB of shared memory, and two fit any GPU.
    if torch is not None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        a, b = (torch.randn(rows, K, dtype=torch.float16, device=device) for rows in (M, N))
        torch.testing.assert_close(
            kernel(a, b), torch.relu(a.float() @ b.float().T).half(), rtol=1e-3, atol=1e-2
        )
    else:
        a, b = (np.random.default_rng(rows).standard_normal((rows, K)).astype(np.float16) for rows in (M, N))
        np.testing.assert_allclose(
            kernel(a, b), np.maximum(a.astype("f") @ b.astype("f").T, 0), rtol=1e-3, atol=1e-2
        )
    print(kernel.explain())
    print(f"The result matches {'NumPy' if torch is None else 'PyTorch'}.")


if __name__ == "__main__":
    main()
