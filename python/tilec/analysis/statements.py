"""Splits a loop's body into the statements that its author wrote, and finds how they depend on each other."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from tilec._mlir import ir
from tilec.analysis.accesses import ELEMENT_OPS, Access, accesses, holds_ordered, is_written
from tilec.analysis.views import label_of
from tilec.ir.context import source_line
from tilec.ir.walk import block_of, body, producer, statements, walk

_NOUNS = {"scf.for": "loop", "scf.while": "loop", "tile.pipeline": "loop", "tile.parallel": "parallel loop"}


@dataclass(eq=False)
class Statement:
    """Ops of the body that have an effect, or that read what the loop writes.

    The body's other ops compute the same wherever they stand, so they are part of no statement.
    """

    ops: list[ir.OpView]

    @functools.cached_property
    def accesses(self) -> list[Access]:
        return [access for op in self.ops for access in accesses(op)]

    @functools.cached_property
    def is_ordered(self) -> bool:
        return any(map(holds_ordered, self.ops))

    @functools.cached_property
    def sources(self) -> set[ir.OpView]:
        """The ops of the body from whose results this one is computed."""
        found: set[ir.OpView] = set()
        pending = list(self.ops)
        while pending:
            new = set(feeders(pending.pop())) - found
            found |= new
            pending += new
        return found

    def __str__(self) -> str:
        op, where = self.ops[-1], source_line(self.ops[-1].location)
        noun = _NOUNS.get(op.name, op.name.partition(".")[2])
        return f"the {noun} at line {where.line}" if where else f"a {noun}"


def feeders(op: ir.OpView) -> Iterator[ir.OpView]:
    """The ops of the same block whose results `op` uses, in its regions too."""
    for value in (operand for inner in walk(op) for operand in inner.operands):
        if (source := producer(value)) is not None and block_of(source) == block_of(op):
            yield source


def split_statements(loop: ir.OpView) -> list[Statement]:
    """A load belongs to the op that follows it on its line, and a vector's lanes to one another."""
    everything, found = accesses(loop), list[Statement]()
    for op in statements(body(loop)):
        if not holds_ordered(op) and not any(is_written(a.base, everything) for a in accesses(op)):
            continue
        last = found[-1].ops[-1] if found else None
        if last is not None and source_line(last.location) == source_line(op.location) and _goes_on(last, op):
            found[-1].ops.append(op)
        else:
            found.append(Statement([op]))
    _pin_early_reads(loop, found)
    return found


def _pin_early_reads(loop: ir.OpView, found: list[Statement]) -> None:
    """Another thread may write after a synchronisation, so a read that is used beyond one has to stay."""
    position = {op: number for number, op in enumerate(statements(body(loop)))}
    placed = {op for statement in found for op in statement.ops}
    for read in (op for op in position if op not in placed and accesses(op)):
        later = [each for each in found if position[each.ops[-1]] > position[read]]
        beyond = list(itertools.dropwhile(lambda each: not each.is_ordered, later))[1:]
        if any(read in each.sources for each in beyond):
            found[found.index(later[0])] = Statement(sorted([read, *later[0].ops], key=position.__getitem__))


def _goes_on(last: ir.OpView, op: ir.OpView) -> bool:
    are_stores = last.name == "tile.store" and op.name in ELEMENT_OPS
    return bool(last.results) or are_stores or last.name == "tile.cluster_arrive" or _only_prepares(last)


def _only_prepares(op: ir.OpView) -> bool:
    """Whether `op` writes only temporaries of its own line, as the loop of a `T.any_of` does."""
    written = [access.base.owner for access in accesses(op) if access.writes]
    where = source_line(op.location)
    return bool(written) and all(
        each.name == "tile.alloc" and source_line(each.location) == where for each in written
    )


@dataclass(frozen=True)
class Dependence:
    """Why two statements keep their order. `is_certain` is false if they may touch different elements."""

    reason: str
    is_certain: bool
    #: A value passes between them that is in no buffer.
    is_scalar: bool = False


def dependence(first: Statement, second: Statement) -> Dependence | None:
    """`first` comes before `second` in the body."""
    if second.sources.intersection(first.ops):
        return Dependence("uses its value", is_certain=True, is_scalar=True)
    found = [_conflict(a, b) for a in first.accesses for b in second.accesses if a.conflicts_with(b)]
    if first.is_ordered or second.is_ordered:
        found.append(Dependence("synchronises or has another such effect", is_certain=False))
    return max(found, key=lambda each: each.is_certain, default=None)


def _conflict(earlier: Access, later: Access) -> Dependence:
    is_whole = [a.view == a.base and a.op.name not in ELEMENT_OPS for a in (earlier, later)]
    passes_value = not later.writes and earlier.view == later.view == later.base and later.scope != "global"
    verb = (
        "reads what it writes to"
        if not later.writes
        else "overwrites"
        if not earlier.writes
        else "also writes"
    )
    return Dependence(f"{verb} `{label_of(later.view)}`", any(is_whole) or passes_value)
