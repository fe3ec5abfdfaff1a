"""Hides the latency of loads, in the ways that all targets share."""
