"""Decides whether a load can run early, in a producer or an earlier iteration, and which ops it needs."""

from __future__ import annotations

from collections.abc import Collection

from tilec._mlir import ir
from tilec.analysis.accesses import (
    Access,
    accesses,
    acquires_from_outside,
    admits_other_writers,
    is_ordered,
    is_written,
    own_accesses,
)
from tilec.analysis.declined import Declined
from tilec.analysis.threads import has_own_protocol
from tilec.analysis.views import label_of
from tilec.ir.buffers import GLOBAL, LOCAL, scope_of
from tilec.ir.partitions import PRODUCER, groups, role_of
from tilec.ir.walk import (
    LOOPS,
    are_disjoint,
    blocks,
    enclosing,
    integer_attribute,
    is_defined_in,
    is_inside,
    may_precede,
    producer,
    terminator,
    threads_of,
    walk,
)

#: On a load, from a manual schedule: it takes the place of its loop's `stages`.
DEPTH = "tile.depth"


def depth_of(load: ir.OpView) -> int:
    """How many iterations' worth of a copy or a parallel loop may be in shared memory at once."""
    loop = enclosing(load, *LOOPS)
    return integer_attribute(load, DEPTH, 0 if loop is None else integer_attribute(loop, "stages"))


def is_in_pipeline(op: ir.OpView) -> bool:
    """Whether the innermost loop around `op` is a pipeline."""
    loop = enclosing(op, *LOOPS)
    return loop is not None and loop.name == "tile.pipeline"


class Scope:
    """What happens within an op that loads may move in. It holds until that op's accesses change."""

    def __init__(self, op: ir.OpView) -> None:
        self.op, self._kernel = op, op if op.name == "tile.kernel" else enclosing(op, "tile.kernel")
        self.has_signals = bool(groups(self._kernel)) and has_own_protocol(self._kernel)
        self.fences = list(filter(admits_other_writers, walk(op)))
        everything = accesses(op)
        self.acquires = [access.op for access in everything if acquires_from_outside(access.op)]
        if self.has_signals:
            # Other groups run meanwhile, wherever they stand in the program.
            everything += (
                a for a in accesses(self._kernel) if are_disjoint(threads_of(a.op), threads_of(op))
            )
        #: The writes to each buffer.
        self.writes: dict[ir.Value, list[Access]] = {}
        for access in everything:
            if access.writes:
                self.writes.setdefault(access.base, []).append(access)
        self._to_tensors = [first for first, *_ in self.writes.values() if first.scope == GLOBAL]

    def changes(self, base: ir.Value) -> bool:
        return base in self.writes or (scope_of(base) == GLOBAL and is_written(base, self._to_tensors))


def prerequisites(
    load: ir.OpView, target: ir.Value, survey: Scope, given: Collection[ir.Value] = ()
) -> set[ir.OpView]:
    """`load` and the ops within a scope that decide whether it runs and what it writes to `target`.

    They can run at any time there: they read only what nothing there writes, apart from local variables,
    whose assignments are among them, and the `given` buffers, which the caller orders.

    Raises:
        Declined: if there is no such set.
    """
    scope = survey.op
    if survey.has_signals and threads_of(load) != threads_of(scope):
        raise Declined("only some of the loop's threads run it")
    if unknown := [op for op in survey.fences if op.name != "tile.pdl_sync" or scope.name != "tile.kernel"]:
        raise Declined(f"it must not pass a {unknown[0].name}")
    if any(may_precede(acquire, load, scope) for acquire in survey.acquires):
        raise Declined("it must not pass an atomic that acquires")
    needed: set[ir.OpView] = set()
    # Waiting again does no harm, so whoever runs the load ahead waits too.
    pending = walk(load) + survey.fences
    while pending:
        op = pending.pop()
        if op in needed or not is_inside(op, scope):
            continue
        needed.add(op)
        if is_ordered(op) and op.name != "tile.pdl_sync":
            raise Declined(f"it depends on a {op.name}")
        pending.append(op.parent.opview)
        pending += map(terminator, blocks(op))
        pending += (
            owner for value in op.operands if value != target and (owner := producer(value)) is not None
        )
        for access in own_accesses(op):
            if access.scope == LOCAL and is_defined_in(access.base, scope):
                pending += (other.op for other in survey.writes.get(access.base, ()))
            elif access.base in given:
                writers = (
                    each.op.name
                    for each in survey.writes.get(access.base, ())
                    if role_of(each.op) != PRODUCER
                )
                if not access.writes and "tile.store" in writers:
                    raise Declined(f"threads write to `{label_of(access.base)}` too")
            elif access.writes and access.base == target and (op == load or is_inside(op, load)):
                continue
            elif survey.changes(access.base):
                raise Declined(f"it depends on `{label_of(access.base)}`, which changes meanwhile")
    return needed
