"""RMSNorm: y = x / sqrt(mean(x**2) + eps) * weight, along each row.

A fragment is a tile spread over the block's registers, so each row is read from memory once.
"""

import torch

import tilec
import tilec.language as T


@tilec.jit(out_idx=[-1])
def rms_norm(M, N, dtype="float16", eps=1e-6, rows=1, threads=256):
    @T.prim_func
    def rms_norm(X: T.Tensor((M, N), dtype), weight: T.Tensor((N,), dtype), Y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, rows), threads=threads) as bx:
            x = T.alloc_fragment((rows, N), "float32")
            squares = T.alloc_fragment((rows, N), "float32")
            scale = T.alloc_fragment((rows,), "float32")

            T.copy(X[bx * rows, 0], x)
            for i, j in T.Parallel(rows, N):
                squares[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(squares, scale, dim=1)
            for i in T.Parallel(rows):
                scale[i] = T.rsqrt(scale[i] / N + eps)
            for i, j in T.Parallel(rows, N):
                Y[bx * rows + i, j] = x[i, j] * scale[i] * weight[j]

    return rms_norm


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(16, 4096, dtype=torch.float16, device=device)
    weight = torch.randn(4096, dtype=torch.float16, device=device)
    kernel = rms_norm(*x.shape)
    expected = torch.nn.functional.rms_norm(x.float(), [4096], weight.float(), eps=1e-6)
    torch.testing.assert_close(kernel(x, weight), expected.half())
    print(kernel.explain())


if __name__ == "__main__":
    main()
