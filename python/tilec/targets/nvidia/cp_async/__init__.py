"""Asynchronous loads by `cp.async`, for what no producer warp loads."""
