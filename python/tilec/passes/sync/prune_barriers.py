"""Removes a barrier, or a wait for loads, if its neighbour is one that does the same or more.

Each earlier pass orders what it adds without regard to the others. Two statements are *neighbours* if nothing
between them touches memory or other threads, even if one is at the near end of a loop that is sure to run.
"""

from __future__ import annotations

from collections.abc import Iterable

from tilec._mlir import ir
from tilec.analysis.accesses import accesses, holds_ordered
from tilec.analysis.indices import Indices, is_sure_to_run
from tilec.ir.buffers import FRAGMENT, LOCAL, enum_case
from tilec.ir.walk import (
    body,
    following,
    integer_attribute,
    preceding,
    statements,
    walk,
)
from tilec.passes.settings import Settings


def prune_barriers(kernel: ir.OpView, settings: Settings) -> None:
    indices = Indices(kernel)
    for op in walk(kernel, "tile.barrier", "tile.await"):
        if (later := neighbour(op, indices, 1)) is not None and _covers(later, op):
            op.erase()


def neighbour(op: ir.OpView, indices: Indices, direction: int) -> ir.OpView | None:
    """The next one if `direction` is 1, and the last one if it is -1."""
    ops: Iterable[ir.OpView] = following(op) if direction == 1 else preceding(op)
    while (found := next(filter(_is_public, ops), None)) is not None and is_sure_to_run(found, indices):
        ops = statements(body(found))[::direction]
    return found


def _is_public(op: ir.OpView) -> bool:
    return holds_ordered(op) or any(a.scope not in (FRAGMENT, LOCAL) for a in accesses(op))


def _covers(later: ir.OpView, op: ir.OpView) -> bool:
    if later.name != op.name:
        return False
    if op.name == "tile.barrier":
        return op.id is None and later.id is None and (op.warp or not later.warp)
    are_loads = enum_case(op.queue) == enum_case(later.queue) == "load"
    return are_loads and integer_attribute(later, "pending") <= integer_attribute(op, "pending")
