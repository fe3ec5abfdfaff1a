"""Lets reductions that follow each other share one barrier.

    reduce x to a;  y = x * x;  reduce y to b      =>      reduce x to a {joined};  y = x * x;  reduce y to b

The first then only offers its partial results. They are combined after the barrier of the second, and
the statements between the two that need them move there too.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.accesses import accesses, holds_ordered
from tilec.analysis.hazards import overlap
from tilec.analysis.reductions import joined_to
from tilec.ir.buffers import FRAGMENT, LOCAL
from tilec.ir.walk import following, walk
from tilec.passes.settings import Settings


def join_reductions(kernel: ir.OpView, settings: Settings) -> None:
    """Runs once scratch buffers have their offsets, and no other pass moves statements any more."""
    for reduce in walk(kernel, "tile.reduce"):
        if reduce.scratch is not None:
            _join_to_next(reduce)


def _join_to_next(reduce: ir.OpView) -> None:
    pending = [access for op in joined_to(reduce) for access in accesses(op) if access.writes]
    delayed: list[ir.OpView] = []
    for op in following(reduce):
        own = accesses(op)
        must_wait = any((a.writes or b.writes) and overlap(a, b) for a in own for b in pending)
        if op.name == "tile.reduce" and op.scratch is not None:
            if not must_wait:
                reduce.joined = True
                for each in reversed(delayed):
                    each.move_after(op)
            return
        is_private = not holds_ordered(op) and all(access.scope in (FRAGMENT, LOCAL) for access in own)
        if not is_private or op.name == "tile.reduce" or (must_wait and op.results):
            return
        if must_wait:
            delayed.append(op)
            pending += own
