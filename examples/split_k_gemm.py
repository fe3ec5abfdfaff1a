"""C += A @ B for a small C and a long K. Several blocks share each tile of C, and add to it atomically."""

import torch

import tilec
import tilec.language as T


@tilec.jit
def split_k_matmul(M, N, K, splits, dtype="float16", block_m=64, block_n=64, block_k=64):
    steps = T.ceildiv(K, block_k * splits)

    @T.prim_func
    def split_k(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), splits, threads=128) as (bx, by, split):
            a = T.alloc_shared((block_m, block_k), dtype)
            b = T.alloc_shared((block_k, block_n), dtype)
            c = T.alloc_fragment((block_m, block_n), "float32")

            T.clear(c)
            for step in T.Pipelined(steps, num_stages=3):
                k = (split * steps + step) * block_k
                T.copy(A[by * block_m, k], a)
                T.copy(B[k, bx * block_n], b)
                T.gemm(a, b, c)
            T.atomic_add(C[by * block_m, bx * block_n], c)

    return split_k


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    M, N, K = 50, 128, 2000
    a, b = torch.randn(M, K, device=device).half(), torch.randn(K, N, device=device).half()
    c = torch.zeros(M, N, device=device)
    kernel = split_k_matmul(M, N, K, splits=4)
    kernel(a, b, c)
    torch.testing.assert_close(c, a.float() @ b.float(), rtol=1e-4, atol=1e-3)
    print(kernel.explain())


if __name__ == "__main__":
    main()
