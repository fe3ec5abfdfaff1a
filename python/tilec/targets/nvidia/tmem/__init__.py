"""Blackwell's tensor memory, and the `tcgen05` instructions that use it."""
