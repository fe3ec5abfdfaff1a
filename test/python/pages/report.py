from pathlib import Path

from a_gemm import a, b, kernel

BLOCKS()

assert "tensors of zeros" in text and "the given arguments" in Path("gemm.html").read_text()
