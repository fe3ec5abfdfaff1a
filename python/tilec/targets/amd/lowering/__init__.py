"""From per-thread code to the LLVM dialect: exits, prints, math functions, and workarounds for LLVM."""
