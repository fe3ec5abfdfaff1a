import torch
from a_gemm import a, b, program

BLOCKS()

assert torch.equal(c, a @ b) and milliseconds > 0
