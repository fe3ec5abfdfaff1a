import torch
from a_gemm import a, b, make_program

import tilec
import tilec.language as T

program = make_program(m=T.dynamic("m"))

BLOCKS()

assert torch.equal(c, a @ b)
