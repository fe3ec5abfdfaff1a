"""Lets reductions that follow each other share one barrier.

    reduce x to a;  y = x * x;  reduce y to b      =>      reduce x to a {joined};  y = x * x;  reduce y to b

The first then only offers its partial results. They are combined after the barrier of the second.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.accesses import Access, accesses, holds_ordered
from tilec.analysis.hazards import overlap
from tilec.analysis.reductions import joined_to
from tilec.ir.buffers import FRAGMENT, LOCAL, SHARED
from tilec.ir.walk import following, walk
from tilec.passes.settings import Settings


def join_reductions(kernel: ir.OpView, settings: Settings) -> None:
    """Runs once scratch buffers have their offsets, and no pass moves statements any more."""
    for reduce in walk(kernel, "tile.reduce"):
        if reduce.scratch is not None and _may_wait_for_next(reduce):
            reduce.joined = True


def _may_wait_for_next(reduce: ir.OpView) -> bool:
    pending = [access for op in joined_to(reduce) for access in accesses(op) if access.writes]

    def disturbs(access: Access) -> bool:
        return any(overlap(access, each) for each in pending)

    for op in following(reduce):
        own = accesses(op)
        if any(map(disturbs, own)):
            return False
        if op.name == "tile.reduce":
            return any(access.scope == SHARED for access in own)
        if holds_ordered(op) or any(access.scope not in (FRAGMENT, LOCAL) for access in own):
            return False
    return False
