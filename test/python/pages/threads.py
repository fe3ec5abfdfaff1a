import torch

import tilec
import tilec.language as T


@T.prim_func
def column_sums(A: T.Tensor((4, 32)), Sums: T.Tensor((32,))):
    with T.Kernel(1, threads=(32, 4)):
        part, total = T.alloc_local((1,), "float32"), T.alloc_local((1,), "float32")
        part[0] = A[T.get_thread_binding(1), T.get_thread_binding(0)]
        BLOCK("T.tvm_thread_allreduce")
        Sums[T.get_thread_binding(0)] = total[0]


a = torch.arange(128.0).view(4, 32)
assert torch.equal(tilec.compile(column_sums, out_idx=-1)(a), a.sum(0))

BLOCKS()
