"""The smallest kernel: y = silu(gate) * up, for any number of rows.

`T.dynamic` sizes are read from the arguments, so one compilation serves them all. Accesses outside a tensor
are dropped, so the last block needs no special care.
"""

import torch

import tilec
import tilec.language as T


@tilec.jit(out_idx=[-1])
def swiglu(N, dtype="float16", block_m=8, block_n=256):
    M = T.dynamic("M")

    @T.prim_func
    def swiglu(gate: T.Tensor((M, N), dtype), up: T.Tensor((M, N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, block_m), T.ceildiv(N, block_n), threads=128) as (bx, by):
            for i, j in T.Parallel(block_m, block_n):
                row, column = bx * block_m + i, by * block_n + j
                g = T.float32(gate[row, column])
                y[row, column] = g * T.sigmoid(g) * up[row, column]

    return swiglu


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    kernel = swiglu(1000)
    for rows in (1, 37):
        gate, up = torch.randn(2, rows, 1000, dtype=torch.float16, device=device)
        torch.testing.assert_close(kernel(gate, up), (torch.nn.functional.silu(gate.float()) * up).half())
    print(kernel.explain())


if __name__ == "__main__":
    main()
