"""A matrix product written from the instructions of single warps: C = A @ B.T.

Each warp loads its operands with `ldmatrix` and multiplies them with `mma.sync`. The copies, the pipeline and
the barriers around those are still the compiler's.
"""

import numpy as np

import tilec
import tilec.language as T
from tilec.intrinsics import get_ldmatrix_offset, make_mma_swizzle_layout


def matmul(M, N, K, dtype="float16", block=(128, 128, 32), warps=(2, 2), stages=3):
    block_m, block_n, block_k = block
    warp_m, warp_n = block_m // warps[0], block_n // warps[1]
    rows, columns = warp_m // 16, warp_n // 8

    @T.prim_func
    def gemm(A: T.Tensor((M, K), dtype), B: T.Tensor((N, K), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=32 * warps[0] * warps[1]) as (
            bx,
            by,
        ):
            a_shared = T.alloc_shared((block_m, block_k), dtype)
            b_shared = T.alloc_shared((block_n, block_k), dtype)
            c_shared = T.alloc_shared((block_m, block_n), dtype)
            a = T.alloc_local((rows, 8), dtype)
            b = T.alloc_local((columns, 4), dtype)
            c = T.alloc_local((rows, columns, 4), "float32")
            T.annotate_layout(
                {each: make_mma_swizzle_layout(each) for each in (a_shared, b_shared, c_shared)}
            )
            T.use_swizzle(8)

            lane, warp = T.get_lane_idx(), T.get_warp_idx()
            top, left = warp % warps[0] * warp_m, warp // warps[0] * warp_n
            a_row, a_k = get_ldmatrix_offset("A", lane, 0, block_k, dtype)
            b_row, b_k = get_ldmatrix_offset("B", lane, 0, block_k, dtype, transposed=True)

            T.clear(c)
            for ko in T.Pipelined(T.ceildiv(K, block_k), num_stages=stages):
                T.copy(A[by * block_m, ko * block_k], a_shared)
                T.copy(B[bx * block_n, ko * block_k], b_shared)
                for k in T.serial(0, block_k, 16):
                    for i in T.serial(rows):
                        source = T.address_of(a_shared[top + i * 16 + a_row, k + a_k])
                        T.ptx_ldmatrix(False, 4, source, T.address_of(a[i, 0]))
                    for j in T.serial(0, columns, 2):
                        source = T.address_of(b_shared[left + j * 8 + b_row, k + b_k])
                        T.ptx_ldmatrix(False, 4, source, T.address_of(b[j, 0]))
                    for i, j in T.grid(rows, columns):
                        T.ptx_mma(
                            "float32", "m16n8k16", "row", "col", dtype, dtype, "fp32",
                            a.data, i * 8, b.data, j * 4, c.data, (i * columns + j) * 4, False,
                        )  # fmt: skip

            # A lane has two neighbouring sums in each of two rows, 8 apart.
            for i, j, half in T.grid(rows, columns, 2):
                for n in T.vectorized(2):
                    row, column = i * 16 + half * 8 + lane // 4, j * 8 + lane % 4 * 2 + n
                    c_shared[top + row, left + column] = c[i, j, half * 2 + n]
            T.copy(c_shared, C[by * block_m, bx * block_n])

    return gemm


def main():
    try:
        import torch
    except ImportError:
        torch = None

    M, N, K = 256, 384, 256
    kernel = tilec.compile(matmul(M, N, K), out_idx=[-1])
    a, b = (np.random.default_rng(rows).standard_normal((rows, K)).astype(np.float16) for rows in (M, N))
    if torch is not None and torch.cuda.is_available():
        c = kernel(torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda()).cpu().numpy()
    else:
        c = kernel(a, b)
    np.testing.assert_allclose(c, a.astype("f") @ b.astype("f").T, rtol=1e-3, atol=1e-2)
    print(kernel.explain())
    print("The result matches NumPy.")


if __name__ == "__main__":
    main()
