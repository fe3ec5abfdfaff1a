from pathlib import Path

BLOCKS()

assert "`b` is not loaded by TMA" in matmul.compile(M=200, N=100, K=96).explain()
assert Path("matmul.html").exists()
