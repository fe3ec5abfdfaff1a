"""Expands each kernel into the code of one thread.

A thread runs several iterations of a parallel loop, each in a `Frame` of its own. Ops are expanded one at a
time for all of those frames together, so that a load sees all its addresses at once and can merge neighbours
into vectors. Addresses stay symbolic until an instruction needs them.

Frames stay together through a branch that they disagree on (`masks`), and around a value that they pass to
each other (`recurrences`). `covering` finds the vectors, and `preloading` gathers a serial loop's loads.
"""

from tilec.passes.expand.outline import expand

__all__ = ["expand"]
