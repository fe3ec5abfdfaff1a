"""Warp specialization: a producer warp and an MMA warp beside the kernel's own threads."""
