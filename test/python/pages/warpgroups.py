import torch

import tilec
import tilec.language as T


@T.prim_func
def second_group(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64))):
    with T.Kernel(1, threads=256):
        a = b = T.alloc_shared((64, 64), "float16")
        c = T.alloc_fragment((64, 64), "float32")
        T.copy(A, a)
        with T.ws(1):
            T.clear(c)
        BLOCK("with T.ws(1)")
        with T.ws(1):
            T.copy(c, C)


a = torch.randint(-2, 3, (64, 64)).half()
assert torch.equal(tilec.compile(second_group, out_idx=-1)(a), a.float() @ a.float())

BLOCKS()
