"""Makes loads outside pipelines asynchronous, so that they overlap the statements that follow them.

A loop that only moves elements from global to shared memory starts where it stands, and is awaited before
the first statement that depends on it. Neighbouring loads are then in flight together, and take no registers:

    load(a); commit;  load(b); commit;  await all but 1;  use(a);  await all;  use(b)

A branch that holds only such loops counts as one load, whose group is committed after it.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable

from tilec._mlir import ir, native
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import Access, accesses, holds_ordered, is_ordered
from tilec.analysis.disjointness import Disjointness
from tilec.analysis.moves import move_into
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, SHARED, scope_of
from tilec.ir.walk import block_of, blocks, body, is_defined_in, statements, terminator, walk
from tilec.passes.settings import Settings

#: Ordered ops that say nothing to other threads, so that a load may stay in flight across them.
_PRIVATE = ("tile.commit", "tile.await", "tile.fence")
#: Comparing with every load into a buffer would take time with the square of their number.
_MOST_COMPARED = 8


def overlap_loads(kernel: ir.OpView, settings: Settings) -> None:
    if settings.options.async_loads:
        _schedule(body(kernel), functools.cache(lambda: Disjointness(kernel)))


class _Flight:
    """The loads of one block that have not been awaited. Each is known by the number of its group."""

    def __init__(self, disjointness: Callable[[], Disjointness]) -> None:
        self.groups, self._disjointness = 0, disjointness
        self._buffers: dict[int, list[ir.Value]] = {}
        #: For reads and for writes of each buffer, one such access and the last load to make it.
        self._tensors: dict[tuple[ir.Value, bool], tuple[Access, int]] = {}
        #: The last few accesses to each other buffer, and the last load to make an earlier one.
        self._tiles: dict[ir.Value, list[tuple[Access, int]]] = {}
        self._forgotten: dict[ir.Value, int] = {}

    def add(self, own: list[Access]) -> None:
        self.groups += 1
        self._buffers[self.groups] = [
            access.base for access in own if access.writes and access.scope == SHARED
        ]
        for access in own:
            if access.scope == GLOBAL:
                self._tensors[access.base, access.writes] = access, self.groups
            else:
                (recent := self._tiles.setdefault(access.base, [])).append((access, self.groups))
                if len(recent) > _MOST_COMPARED:
                    self._forgotten[access.base] = recent.pop(0)[1]

    def await_before(self, op: ir.OpView) -> None:
        """Waits for the loads that `op` depends on, and so for all earlier ones."""
        last = self._last_needed(op) if self._buffers else 0
        if finished := list(itertools.takewhile(lambda group: group <= last, self._buffers)):
            buffers = dict.fromkeys(buffer for group in finished for buffer in self._buffers.pop(group))
            with build.before(op):
                build.wait_for("load", self.groups - finished[-1], list(buffers))

    def _last_needed(self, op: ir.OpView) -> int:
        is_end = op == terminator(block_of(op))
        if is_end or any(is_ordered(inner) and inner.name not in _PRIVATE for inner in walk(op)):
            return self.groups
        groups = [0]
        for access in accesses(op):
            groups.append(self._forgotten.get(access.base, 0))
            others = self._tensors.values() if access.scope == GLOBAL else self._tiles.get(access.base, ())
            groups += (
                group for other, group in others if group in self._buffers and self._clash(other, access, op)
            )
        return max(groups)

    def _clash(self, load: Access, access: Access, statement: ir.OpView) -> bool:
        if not access.conflicts_with(load):
            return False
        return access.scope != SHARED or not self._disjointness().are_apart(load, access, statement)


def _only_moves(op: ir.OpView) -> bool:
    if op.name != "tile.parallel" or "async" in op.attributes or holds_ordered(op):
        return False
    inside = [access for access in accesses(op) if not is_defined_in(access.base, op)]
    writes, touches = [access for access in inside if access.writes], Counter(a.base for a in inside)
    return bool(writes) and all(move_into(write.op) and touches[write.base] == 1 for write in writes)


def _loads_of(op: ir.OpView) -> list[ir.OpView]:
    """The loops of moves that are all that a statement does, if no two that run share a buffer."""
    if op.name != "scf.if" or op.results:
        return [op] if _only_moves(op) else []
    found = []
    for side in blocks(op):
        loops = [each for each in statements(side) if not _finds_address(each)]
        touched = [base for loop in loops for base in {a.base for a in accesses(loop) if a.scope == SHARED}]
        if not all(map(_only_moves, loops)) or len(set(touched)) < len(touched):
            return []
        found += loops
    return found


def _finds_address(op: ir.OpView) -> bool:
    is_index = op.name == "tile.load" and scope_of(op.buffer) == GLOBAL and not is_ordered(op)
    return is_index or native.is_pure(op)


def _schedule(block: ir.Block, disjointness: Callable[[], Disjointness]) -> None:
    flight = _Flight(disjointness)
    for op in list(block.operations):
        flight.await_before(op)
        if op.name == "tile.commit":
            flight.groups += 1
        elif loops := _loads_of(op):
            for loop in loops:
                loop.attributes["async"] = ir.UnitAttr.get()
            with build.after(op):
                tile.CommitOp()
            flight.add(accesses(op))
        elif op.name != "tile.parallel" and not _runs_loads_ahead(op):
            for inner in blocks(op):
                _schedule(inner, disjointness)


def _runs_loads_ahead(op: ir.OpView) -> bool:
    """Groups finish in order, so a wait within such a loop would also wait for the next iterations' loads."""
    return op.name == "tile.pipeline" and any(inner.name == "tile.commit" for inner in statements(body(op)))
