"""Reduces the many ways to write a kernel to a few, and decides which threads run each op."""
