"""One program for both vendors' matrix instructions, through an emitter: C = max(A @ B, 0).

The sums are a fragment with the emitter's layout. The warp's instructions write its registers, and
`T.Parallel` and `T.copy` then treat it as any other tile. Here both run in the simulator.
"""

import numpy as np

import tilec
import tilec.language as T
from tilec.intrinsics import MatrixCoreIntrinEmitter, TensorCoreIntrinEmitter


def matmul(M, N, K, is_amd, dtype="float16", block_m=128, block_n=128, block_k=32):
    emitter = (MatrixCoreIntrinEmitter if is_amd else TensorCoreIntrinEmitter)(
        a_dtype=dtype,
        b_dtype=dtype,
        accum_dtype="float32",
        block_row_warps=2,
        block_col_warps=2,
        warp_row_tiles=block_m // 2,
        warp_col_tiles=block_n // 2,
        chunk=block_k,
    )
    multiply = emitter.mfma if is_amd else emitter.mma
    layout_of_sums = emitter.make_mfma_store_layout if is_amd else emitter.make_mma_store_layout

    @T.prim_func
    def gemm(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=emitter.threads) as (bx, by):
            a_shared = T.alloc_shared((block_m, block_k), dtype)
            b_shared = T.alloc_shared((block_k, block_n), dtype)
            a = T.alloc_local(emitter.warp_rows * emitter.local_size_a, dtype)
            b = T.alloc_local(emitter.warp_cols * emitter.local_size_b, dtype)
            c = T.alloc_fragment((block_m, block_n), "float32")
            T.annotate_layout({c: layout_of_sums(c)})

            T.clear(c)
            for ko in T.Pipelined(T.ceildiv(K, block_k), num_stages=2):
                T.copy(A[by * block_m, ko * block_k], a_shared)
                T.copy(B[ko * block_k, bx * block_n], b_shared)
                for ki in T.unroll(block_k // emitter.micro_size_k):
                    emitter.ldmatrix_a(a, a_shared, ki)
                    emitter.ldmatrix_b(b, b_shared, ki)
                    multiply(a, b, c)

            for i, j in T.Parallel(block_m, block_n):
                c[i, j] = T.max(c[i, j], 0)
            T.copy(c, C[by * block_m, bx * block_n])

    return gemm


def main():
    M, N, K = 256, 128, 128
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((M, K), (K, N)))
    for target in ("sm_80", "gfx942"):
        program = matmul(M, N, K, is_amd=target == "gfx942")
        kernel = tilec.compile(program, out_idx=[-1], target=target, execution_backend="sim")
        expected = np.maximum(a.astype("f") @ b.astype("f"), 0)
        np.testing.assert_allclose(kernel(a, b), expected, rtol=1e-3, atol=1e-2)
        print(kernel.explain())
    print("Both results match NumPy.")


if __name__ == "__main__":
    main()
