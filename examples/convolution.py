"""A 2-D convolution of NHWC images as a gemm, whose left operand `T.im2col` gathers one tile at a time."""

import torch

import tilec
import tilec.language as T


@tilec.jit(out_idx=[-1])
def conv2d(
    batch, side, channels, filters, size, stride, pad, dtype="float16", block_m=64, block_n=64, block_k=32
):
    out_side = (side + 2 * pad - size) // stride + 1
    M, K = batch * out_side * out_side, size * size * channels

    @T.prim_func
    def conv2d(
        images: T.Tensor((batch, side, side, channels), dtype),
        weights: T.Tensor((size, size, channels, filters), dtype),
        out: T.Tensor((batch, out_side, out_side, filters), dtype),
    ):
        with T.Kernel(T.ceildiv(M, block_m), T.ceildiv(filters, block_n), threads=128) as (bx, by):
            patches = T.alloc_shared((block_m, block_k), dtype)
            w = T.alloc_shared((block_k, block_n), dtype)
            c = T.alloc_fragment((block_m, block_n), "float32")
            weight_matrix, out_matrix = T.reshape(weights, (K, filters)), T.reshape(out, (M, filters))

            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=3):
                T.im2col(images, patches, bx, k, size, stride, 1, pad)
                T.copy(weight_matrix[k * block_k, by * block_n], w)
                T.gemm(patches, w, c)
            T.copy(c, out_matrix[bx * block_m, by * block_n])

    return conv2d


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    images = torch.randn(2, 15, 15, 32, device=device).half()
    weights = torch.randn(3, 3, 32, 64, device=device).half()
    kernel = conv2d(2, 15, 32, 64, size=3, stride=2, pad=1)
    operands = images.permute(0, 3, 1, 2).double(), weights.permute(3, 2, 0, 1).double()
    expected = torch.nn.functional.conv2d(*operands, stride=2, padding=1).permute(0, 2, 3, 1)
    torch.testing.assert_close(kernel(images, weights), expected.half(), rtol=1e-3, atol=1e-3)
    print(kernel.explain())


if __name__ == "__main__":
    main()
