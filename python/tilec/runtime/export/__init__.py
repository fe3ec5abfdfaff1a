"""Kernels for machines without the compiler: a file for `tilec.load`, and a header for C."""
