"""What the pages mean by `program`, `kernel`, `a` and `b`."""

import torch

import tilec
import tilec.language as T


def make_program(stages=2, m=64):
    @T.prim_func
    def gemm(
        A: T.Tensor((m, 64), "float16"), B: T.Tensor((64, 64), "float16"), C: T.Tensor((m, 64), "float16")
    ):
        with T.Kernel(T.ceildiv(m, 64)) as block:
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(2, num_stages=stages):
                T.copy(A[block * 64, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C[block * 64, 0])

    return gemm


program = make_program()
kernel = tilec.compile(program, out_idx=-1, target="sm_80")
a, b = torch.randint(-2, 3, (2, 64, 64)).half()
