import torch

BLOCK("def row_sums")

a, b = torch.randint(-2, 3, (2, 64, 160)).half()
assert torch.equal(row_sums(a), a.float().sum(1))


@T.prim_func
def scheduled(A: T.Tensor((64, 160), "float16"), B: T.Tensor((64, 160), "float16"), C: T.Tensor((64, 64))):
    with T.Kernel(1):
        a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((64, 32), "float16")
        c, steps = T.alloc_fragment((64, 64), "float32"), 5
        T.clear(c)
        BLOCK("order=[2, 0, 1]")
        T.copy(c, C)


assert torch.equal(tilec.compile(scheduled, out_idx=-1)(a, b), a.float() @ b.float().T)
rows, columns = a.shape


@T.prim_func
def reduced(A: T.Tensor((rows, columns)), x: T.Tensor((columns,)), Out: T.Tensor((rows,))):
    with T.Kernel(1):
        BLOCK("T.alloc_reducer")


assert torch.equal(tilec.compile(reduced, out_idx=-1)(a.float(), b[0].float()), a.float() @ b[0].float())

BLOCKS()
