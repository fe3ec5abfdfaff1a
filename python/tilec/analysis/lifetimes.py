"""The live ranges of a kernel's buffers."""

from __future__ import annotations

from collections.abc import Sequence

from tilec._mlir import ir
from tilec.analysis.indices import Indices
from tilec.analysis.tensor_memory import starts_sum
from tilec.analysis.views import base_of, overwrites
from tilec.ir.walk import (
    LOOPS,
    block_of,
    blocks,
    enclosing,
    is_inside,
    parents,
    statement_in,
    terminator,
    walk,
)


class Lifetimes:
    """Ranges of positions in the kernel's `walk`. The kernel must not change while this is in use."""

    def __init__(self, kernel: ir.OpView) -> None:
        self.ops = walk(kernel)
        self.position = {op: number for number, op in enumerate(self.ops)}
        self._indices = Indices(kernel)

    def between(self, first: ir.OpView, last: ir.OpView) -> range:
        """The positions of both ops, and of all within and between them."""
        while inner := blocks(last):
            last = terminator(inner[-1])
        return range(self.position[first], self.position[last] + 1)

    def of(self, buffer: ir.Value, uses: Sequence[ir.OpView], is_ring: bool = False) -> range:
        """The part of the innermost block outside which `buffer` holds nothing. `uses` are in order."""
        first = enclosing(uses[0], "tile.parallel") or uses[0]
        while (last := statement_in(block_of(first), uses[-1])) is None:
            first = first.parent.opview
        if is_ring or not self._renews(first, buffer):
            # Its contents may pass from one iteration to the next.
            for loop in parents(first):
                if _repeats(loop) and (is_ring or not is_inside(buffer.owner, loop)):
                    first = last = loop.opview
        return self.between(first, last)

    def _renews(self, statement: ir.OpView, buffer: ir.Value) -> bool:
        if statement.name == "tile.gemm":
            return starts_sum(statement, buffer) and buffer not in map(base_of, (statement.a, statement.b))
        return overwrites(statement, buffer, self._indices)


def _repeats(op: ir.OpView) -> bool:
    """Only in a persistent kernel does a scheduler give a block a second tile."""
    if op.name == "tile.scheduler":
        return any("persistent" in each.attributes for each in parents(op))
    return op.name in LOOPS
