"""Lets the loads that no pipeline runs ahead go on beside the statements that follow them.

A loop that only moves elements from global to shared memory starts where it stands, and is awaited before
the first statement that depends on it. Neighbouring loads are then in flight together, and take no registers:

    load(a); commit;  load(b); commit;  await all but 1;  use(a);  await all;  use(b)
"""

from __future__ import annotations

from dataclasses import dataclass

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import Access, accesses, is_ordered
from tilec.analysis.moves import move_into
from tilec.ir import build
from tilec.ir.walk import blocks, body, is_defined_in, statements, terminator, walk
from tilec.passes.settings import Settings

#: Ordered ops that say nothing to other threads, so that a load may stay in flight across them.
_PRIVATE = ("tile.commit", "tile.await", "tile.fence")


def overlap_loads(kernel: ir.OpView, settings: Settings) -> None:
    if settings.options.async_loads and settings.target.has_async_copies:
        _schedule(body(kernel))


@dataclass
class _Load:
    accesses: list[Access]
    #: How many groups are sure to have been committed after its own.
    later_groups: int = 0


def _only_moves(op: ir.OpView) -> bool:
    if op.name != "tile.parallel" or "async" in op.attributes or any(map(is_ordered, walk(op))):
        return False
    inside = [access for access in accesses(op) if not is_defined_in(access.base, op)]
    writes = [access for access in inside if access.writes]
    is_read_back = any(write.conflicts_with(read) for write in writes for read in inside if read != write)
    return bool(writes) and not is_read_back and all(move_into(write.op) for write in writes)


def _depends_on(op: ir.OpView, load: _Load) -> bool:
    if any(is_ordered(inner) and inner.name not in _PRIVATE for inner in walk(op)):
        return True
    return any(access.conflicts_with(other) for access in accesses(op) for other in load.accesses)


def _schedule(block: ir.Block) -> None:
    flight: list[_Load] = []

    def finish(count: int, op: ir.OpView) -> None:
        buffers = dict.fromkeys(each.base for load in flight[:count] for each in load.accesses if each.writes)
        with build.before(op):
            build.wait_for("load", flight[count - 1].later_groups, list(buffers))
        del flight[:count]

    def count_group() -> None:
        for load in flight:
            load.later_groups += 1

    for op in statements(block):
        if count := max((n for n, load in enumerate(flight, 1) if _depends_on(op, load)), default=0):
            finish(count, op)
        if op.name == "tile.commit":
            count_group()
        elif _only_moves(op):
            op.attributes["async"] = ir.UnitAttr.get()
            with build.after(op):
                tile.CommitOp()
            count_group()
            flight.append(_Load(accesses(op)))
        elif op.name != "tile.parallel" and not _runs_loads_ahead(op):
            for inner in blocks(op):
                _schedule(inner)
    if flight:
        finish(len(flight), terminator(block))


def _runs_loads_ahead(op: ir.OpView) -> bool:
    """Groups finish in order, so a wait within such a loop would also wait for the next iterations' loads."""
    return op.name == "tile.pipeline" and any(inner.name == "tile.commit" for inner in statements(body(op)))
