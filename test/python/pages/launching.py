import torch

import tilec
import tilec.language as T

blocks = 2


@T.prim_func
def dependent(Weights: T.Tensor((128, 64), "float16"), X: T.Tensor((128, 64), "float16")):
    BLOCK("T.pdl_sync()")


kernel = tilec.compile(dependent)
kernel(*torch.ones(2, 128, 64).half())
assert "it may start before the previous kernel ends" in kernel.explain()


@T.prim_func
def gather(Partial: T.Tensor((4, 64)), Gathered: T.Tensor((4, 64))):
    BLOCK("T.copy_cluster")


partial, gathered = torch.arange(256.0).view(4, 64), torch.zeros(4, 64)
tilec.compile(gather)(partial, gathered)
assert torch.equal(gathered, partial)

BLOCKS()
