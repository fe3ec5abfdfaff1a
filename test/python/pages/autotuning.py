import torch
from a_gemm import make_program

import tilec
import tilec.language as T

configs, reference = [{"stages": 1}, {"stages": 2}], torch.matmul

BLOCKS()

assert kernel.config["block"] in (64, 128) and result.config in configs
