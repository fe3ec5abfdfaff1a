"""A matrix product whose author gives each warpgroup its role: C = A @ B.T, on Hopper.

One warpgroup keeps TMA filling a ring of stages. Two others multiply, with one gemm still in
flight while they start the next. `gemm.py` gets much the same from the compiler.
"""

import torch

import tilec
import tilec.language as T


@tilec.jit(out_idx=[-1], target="sm_90a")
def matmul(M, N, K, block_m=128, block_n=256, block_k=64, stages=4):
    steps = T.ceildiv(K, block_k)

    @T.prim_func
    def gemm(A: T.Tensor((M, K), "float16"), B: T.Tensor((N, K), "float16"), C: T.Tensor((M, N), "float16")):
        with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=384) as (bx, by):
            a = T.alloc_shared((stages, block_m, block_k), "float16")
            b = T.alloc_shared((stages, block_n, block_k), "float16")
            full, free = T.alloc_barrier([128] * stages), T.alloc_barrier([256] * stages)

            with T.ws(2):
                T.dec_max_nreg(24)
                for k in T.serial(steps):
                    lap, stage = divmod(k, stages)
                    # On the first lap this passes at once.
                    T.barrier_wait(free[stage], lap % 2 ^ 1)
                    T.tma_copy(A[by * block_m, k * block_k], a[stage, :, :], barrier=full[stage])
                    T.tma_copy(B[bx * block_n, k * block_k], b[stage, :, :], barrier=full[stage])
                    T.barrier_arrive(full[stage])

            with T.ws(0, 1):
                T.inc_max_nreg(240)
                c = T.alloc_fragment((block_m, block_n), "float32")
                T.clear(c)
                for k in T.serial(steps):
                    lap, stage = divmod(k, stages)
                    T.barrier_wait(full[stage], lap % 2)
                    T.wgmma_gemm(a[stage, :, :], b[stage, :, :], c, transpose_B=True)
                    T.wait_wgmma(1)
                    if k > 0:
                        T.barrier_arrive(free[(k - 1) % stages])
                T.wait_wgmma(0)
                T.copy(c, C[by * block_m, bx * block_n])

    return gemm


def main():
    M, N, K = 200, 512, 640
    is_hopper = torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
    a, b = (
        torch.randn(rows, K, dtype=torch.float16, device="cuda" if is_hopper else "cpu") for rows in (M, N)
    )
    kernel = matmul(M, N, K)
    torch.testing.assert_close(kernel(a, b), (a.float() @ b.float().T).half(), rtol=1e-3, atol=1e-2)
    print(kernel.explain())
    print("The result matches PyTorch.")


if __name__ == "__main__":
    main()
