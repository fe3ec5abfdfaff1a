"""A differential fuzzer: random kernels must compute what NumPy and the reference interpreter say."""
