"""A differential fuzzer: random kernels must compute what the reference interpreter says they do."""
