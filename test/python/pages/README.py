import torch

BLOCKS()

a, b = torch.randint(-2, 3, (2, 130, 72)).bfloat16()
assert torch.equal(matmul(a, b), a @ b.T)
