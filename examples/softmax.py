"""Softmax along each row, with two reductions over a tile in registers."""

import torch

import tilec
import tilec.language as T


@tilec.jit(out_idx=[-1])
def softmax(M, N, dtype="float16", rows=1, threads=256):
    @T.prim_func
    def softmax(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, rows), threads=threads) as bx:
            x = T.alloc_fragment((rows, N), "float32")
            largest = T.alloc_fragment((rows,), "float32")
            total = T.alloc_fragment((rows,), "float32")

            T.copy(X[bx * rows, 0], x)
            T.reduce_max(x, largest, dim=1)
            for i, j in T.Parallel(rows, N):
                x[i, j] = T.exp(x[i, j] - largest[i])
            T.reduce_sum(x, total, dim=1)
            for i, j in T.Parallel(rows, N):
                x[i, j] *= 1 / total[i]
            T.copy(x, Y[bx * rows, 0])

    return softmax


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(16, 3000, dtype=torch.float16, device=device)
    kernel = softmax(*x.shape)
    torch.testing.assert_close(kernel(x), x.float().softmax(dim=1).half())
    print(kernel.explain())


if __name__ == "__main__":
    main()
