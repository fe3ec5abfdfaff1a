"""Y = X @ W.T for weights of 4 bits, two to a byte, with a scale for each group of `block_k` along K.

The kernel computes the transpose, W @ X.T, so that the weights are the left operand. That one can stay in the
registers where it is decoded.
"""

import torch

import tilec
import tilec.language as T


@tilec.jit(out_idx=[-1])
def int4_matmul(M, N, K, dtype="float16", block_m=32, block_n=64, block_k=128):
    @T.prim_func
    def int4(
        X: T.Tensor((M, K), dtype),
        W: T.Tensor((N, K // 2), "uint8"),
        scales: T.Tensor((N, K // block_k), dtype),
        Y: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=128) as (bx, by):
            x = T.alloc_shared((block_m, block_k), dtype)
            packed = T.alloc_shared((block_n, block_k // 2), "uint8")
            w = T.alloc_fragment((block_n, block_k), dtype)
            y = T.alloc_fragment((block_n, block_m), "float32")

            T.clear(y)
            for k in T.Pipelined(K // block_k, num_stages=3):
                T.copy(X[by * block_m, k * block_k], x)
                T.copy(W[bx * block_n, k * block_k // 2], packed)
                for i, j in T.Parallel(block_n, block_k):
                    code = (T.int32(packed[i, j // 2]) >> (j % 2 * 4)) & 15
                    w[i, j] = T.cast(code - 8, dtype) * scales[bx * block_n + i, k]
                T.gemm(w, x, y, transpose_B=True)
            for i, j in T.Parallel(block_n, block_m):
                Y[by * block_m + j, bx * block_n + i] = y[i, j]

    return int4


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    M, N, K = 20, 192, 512
    x = torch.randn(M, K, device=device).half()
    codes = torch.randint(16, (N, K), dtype=torch.uint8, device=device)
    scales = torch.rand(N, K // 128, device=device).half()
    kernel = int4_matmul(M, N, K)
    weights = (codes.half() - 8) * scales.repeat_interleave(128, dim=1)
    result = kernel(x, codes[:, ::2] | codes[:, 1::2] << 4, scales)
    torch.testing.assert_close(result, (x.float() @ weights.float().T).half(), rtol=1e-3, atol=1e-3)
    print(kernel.explain())


if __name__ == "__main__":
    main()
