"""Hopper's asynchronous gemms of a warpgroup, and the passes that keep them in flight."""
