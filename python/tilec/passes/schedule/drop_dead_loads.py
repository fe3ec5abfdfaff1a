"""Removes a copy to shared memory that a later one overwrites before anything reads it."""

from __future__ import annotations

import itertools

from tilec._mlir import ir
from tilec.analysis.indices import Indices
from tilec.analysis.loads import lifetimes
from tilec.analysis.shared_memory import shared_buffers
from tilec.ir.walk import block_of
from tilec.passes.settings import Settings


def drop_dead_loads(kernel: ir.OpView, settings: Settings) -> None:
    """In a cluster, other blocks may read a buffer, so nothing is removed there."""
    indices, dead = Indices(kernel), list[ir.OpView]()
    for buffer in shared_buffers(kernel) if kernel.cluster is None else ():
        for this, following in itertools.pairwise(lifetimes(buffer, indices) or ()):
            is_overwritten = not this.statements and block_of(this.fills[0]) == block_of(following.fills[0])
            if is_overwritten and this.is_simple and this.parts[0].name == "tile.copy":
                dead += this.parts
    for copy in dead:
        copy.erase()
