"""Compiled kernels in files: the disk cache's entries, and what users save."""
