"""C = A @ B.T on Hopper, where two blocks of a cluster share each tile of B.

The first block loads that tile for both. A stage is free once the consumers of both blocks have finished with
it, so each of their warps arrives in both.
"""

import torch

import tilec
import tilec.language as T

PAIR = 2


def matmul(M, N, K, block_m=128, block_n=256, block_k=64, stages=4):
    consumers, steps = 2 * block_m, T.ceildiv(K, block_k)
    grid = T.align_up(T.ceildiv(M, block_m), PAIR), T.ceildiv(N, block_n)

    @T.prim_func
    def gemm(A: T.Tensor((M, K), "float16"), B: T.Tensor((N, K), "float16"), C: T.Tensor((M, N), "float16")):
        with T.ClusterKernel(*grid, cluster_dims=PAIR, threads=consumers + 128) as (bm, bn):
            a = T.alloc_shared((stages, block_m, block_k), "float16")
            b = T.alloc_shared((stages, block_n, block_k), "float16")
            c = T.alloc_fragment((block_m, block_n), "float32")
            full = T.alloc_barrier([32] * stages)
            free = T.alloc_cluster_barrier([PAIR * consumers // 32] * stages)
            thread = T.get_thread_binding()

            if thread < consumers:
                T.clear(c)
                for k in T.serial(steps):
                    T.mbarrier_wait_parity(full[k % stages], k // stages)
                    T.gemm(a[k % stages, :, :], b[k % stages, :, :], c, transpose_B=True)
                    T.sync_warp()
                    if thread % 32 < PAIR:
                        T.mbarrier_arrive(free[k % stages], thread % 32)
                T.copy(c, C[bm * block_m, bn * block_n])
            elif thread < consumers + 32:
                for k in T.serial(steps):
                    s = k % stages
                    T.mbarrier_wait_parity(free[s], k // stages + 1)
                    T.tma_copy(A[bm * block_m, k * block_k], a[s, :, :], barrier=full[s])
                    T.tma_copy(B[bn * block_n, k * block_k], b[s, :, :], barrier=full[s], cluster_mask=0b11)
                    T.mbarrier_arrive(full[s])

    return gemm


def main():
    M, N, K = 256, 256, 320
    device = "cuda" if torch.cuda.is_available() else "cpu"
    a, b = (torch.randn(rows, K, dtype=torch.float16, device=device) for rows in (M, N))
    kernel = tilec.compile(matmul(M, N, K), out_idx=-1, target="sm_90a")
    torch.testing.assert_close(kernel(a, b).float(), a.float() @ b.float().T, rtol=1e-3, atol=1e-3)
    print(kernel.explain())


if __name__ == "__main__":
    main()
