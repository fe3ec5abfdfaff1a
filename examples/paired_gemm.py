"""A matrix product by pairs of blocks, whose author gives each warp its role: C = A @ B.T, on Blackwell.

Each block of a pair loads its own rows of A and half of B, and the even one multiplies for both. A pair takes
tile after tile, with two accumulators in tensor memory, so that one is stored while the next is computed.
"""

import torch

import tilec
import tilec.language as T

ROWS = 128


@tilec.jit(out_idx=[-1], target="sm_100a")
def matmul(M, N, K, pairs, block_n=256, block_k=64, stages=6, piece=64):
    steps, half = T.ceildiv(K, block_k), block_n // 2
    across = T.ceildiv(N, block_n)
    tiles = T.ceildiv(M, 2 * ROWS) * across

    @T.prim_func
    def gemm(A: T.Tensor((M, K), "float16"), B: T.Tensor((N, K), "float16"), C: T.Tensor((M, N), "float16")):
        with T.ClusterKernel(2 * pairs, cluster_dims=2, threads=256) as block:
            a = T.alloc_shared((stages, ROWS, block_k), "float16")
            b = T.alloc_shared((stages, half, block_k), "float16")
            c = T.alloc_tmem((2, ROWS, block_n), "float32")
            # Both blocks report to the even one's `full` and `stored`. It signals the other two in both.
            full, free = T.alloc_cluster_barrier([2 * 32] * stages), T.alloc_barrier([1] * stages)
            summed, stored = T.alloc_barrier([1] * 2), T.alloc_barrier([2 * 128] * 2)
            warp, rank = T.get_thread_binding() // 32, T.block_rank_in_cluster()

            for turn in T.serial(T.ceildiv(tiles - block // 2, pairs)):
                down, right = divmod(turn * pairs + block // 2, across)
                row, column = (2 * down + rank) * ROWS, right * block_n
                if warp == 0:
                    for k in T.serial(steps):
                        lap, stage = divmod(turn * steps + k, stages)
                        T.barrier_wait(free[stage], lap ^ 1)
                        T.tma_copy(A[row, k * block_k], a[stage, :, :], barrier=full[stage])
                        T.tma_copy(B[column + rank * half, k * block_k], b[stage, :, :], barrier=full[stage])
                        T.barrier_arrive(full[stage], 0)
                elif warp == 1 and rank == 0:
                    T.barrier_wait(stored[turn % 2], turn // 2 ^ 1)
                    for k in T.serial(steps):
                        lap, stage = divmod(turn * steps + k, stages)
                        T.barrier_wait(full[stage], lap)
                        T.tcgen05_gemm(
                            a[stage, :, :],
                            b[stage, :, :],
                            c[turn % 2, :, :],
                            transpose_B=True,
                            clear_accum=k == 0,
                            mbar=free[stage],
                            use_2cta=True,
                        )
                    T.tcgen05_mma_arrive(summed[turn % 2], arrive_2cta=True)
                elif warp >= 4:
                    T.barrier_wait(summed[turn % 2], turn // 2)
                    for start in T.serial(0, block_n, piece):
                        T.copy(c[turn % 2, :, start : start + piece], C[row, column + start])
                    T.barrier_arrive(stored[turn % 2], 0)

    return gemm


def main():
    M, N, K = 500, 768, 256
    is_blackwell = torch.cuda.is_available() and torch.cuda.get_device_capability() == (10, 0)
    a, b = (
        torch.randn(rows, K, dtype=torch.float16, device="cuda" if is_blackwell else "cpu") for rows in (M, N)
    )
    kernel = matmul(M, N, K, pairs=2)
    torch.testing.assert_close(kernel(a, b), (a.float() @ b.float().T).half(), rtol=1e-3, atol=1e-2)
    print(kernel.explain())
    print("The result matches PyTorch.")


if __name__ == "__main__":
    main()
