"""C = A @ B.T for operands of 8 or 4 bits, in which each short block along K shares a scale.

The scales are stored in the chunks that Blackwell reads, and a layout lets the kernel index them by row and
block all the same. A GPU without block-scaled instructions decodes the tiles to bfloat16, which is exact.
"""

import torch

import tilec
import tilec.language as T
from tilec import blockscaled


@tilec.jit(out_idx=[-1])
def matmul(M, N, K, format, block_m=128, block_n=128, block_k=128, stages=2, threads=256):
    element, scale, block = blockscaled.FORMATS[format]
    blocks = block_k // block

    @T.prim_func
    def block_scaled_gemm(
        A: T.Tensor((M, K), element),
        B: T.Tensor((N, K), element),
        ScaleA: T.Tensor(blockscaled.chunked_shape(M, T.ceildiv(K, block)), scale),
        ScaleB: T.Tensor(blockscaled.chunked_shape(N, T.ceildiv(K, block)), scale),
        C: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=threads) as (bx, by):
            a = T.alloc_shared((block_m, block_k), element)
            b = T.alloc_shared((block_n, block_k), element)
            scale_a = T.alloc_shared((block_m, blocks), scale)
            scale_b = T.alloc_shared((block_n, blocks), scale)
            c = T.alloc_fragment((block_m, block_n), "float32")
            T.annotate_layout(
                {ScaleA: blockscaled.chunk_layout(ScaleA), ScaleB: blockscaled.chunk_layout(ScaleB)}
            )

            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=stages):
                T.copy(A[by * block_m, k * block_k], a)
                T.copy(B[bx * block_n, k * block_k], b)
                T.copy(ScaleA[by * block_m, k * blocks], scale_a)
                T.copy(ScaleB[bx * block_n, k * blocks], scale_b)
                T.gemm_blockscaled(a, b, c, scale_a, scale_b, transpose_B=True)
            T.copy(c, C[by * block_m, bx * block_n])

    return block_scaled_gemm


def main(format="mxfp8"):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    M, N, K = 128, 64, 256
    a, scale_a = blockscaled.quantize(torch.randn(M, K, device=device), format)
    b, scale_b = blockscaled.quantize(torch.randn(N, K, device=device), format)

    kernel = matmul(M, N, K, format)
    c = kernel(a, b, blockscaled.to_chunks(scale_a), blockscaled.to_chunks(scale_b))
    expected = blockscaled.dequantize(a, scale_a).double() @ blockscaled.dequantize(b, scale_b).double().T
    torch.testing.assert_close(c, expected.float(), rtol=1e-4, atol=1e-3)
    print(kernel.explain())


if __name__ == "__main__":
    main()
