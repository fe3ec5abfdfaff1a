import torch

import tilec
import tilec.language as T

BLOCKS()

device = "cuda" if torch.cuda.is_available() else "cpu"
packed = (torch.arange(512, device=device) % 251).to(torch.uint8).view(128, 4)
values = tilec.compile(dequantize, out_idx=-1)(packed)
assert torch.equal(values, torch.stack([packed & 15, packed >> 4], 2).flatten(1).half())
