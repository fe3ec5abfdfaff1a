"""Decides which thread holds each element of a fragment, and runs each iteration of a parallel loop."""
