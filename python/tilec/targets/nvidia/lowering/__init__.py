"""From per-thread code to the LLVM dialect, and workarounds for ptxas."""
