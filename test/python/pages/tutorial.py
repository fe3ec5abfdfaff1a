from pathlib import Path

BLOCKS()

assert "`b` is not loaded by the copy engine" in matmul.compile(M=200, N=100, K=96).explain()
assert Path("matmul.html").exists()
