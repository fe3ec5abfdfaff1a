"""Declares a local array anew at each place that overwrites it, if no value passes between those places.

Authors declare scratch arrays at the top of a kernel. Under a mask, a store to such an array has to keep
the old elements of the threads that skip it, with a select for each. A new array has none to keep.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.views import accessors, overwrites, statements_using
from tilec.ir import build
from tilec.ir.buffers import LOCAL, scope_of, shape_of
from tilec.ir.scalars import constant_value
from tilec.ir.walk import block_of, body, enclosing, in_program_order, statement_in, users, walk
from tilec.passes.settings import Settings

_PLAIN_USES = ("tile.load", "tile.store", "tile.copy", "tile.fill")


def privatize_locals(kernel: ir.OpView, settings: Settings) -> None:
    """Leaves alone an array that is not overwritten in a branch."""
    indices = Indices(kernel)
    arrays = [op for op in walk(kernel, "tile.alloc") if scope_of(op.result) == LOCAL]
    for alloc, ranges in [(alloc, _live_ranges(alloc.result, indices)) for alloc in arrays]:
        for first, *others in ranges if any(enclosing(each[0], "scf.if") for each in ranges) else ():
            with build.before(first):
                own = build.clone(alloc, {}).result
            for statement in (first, *others):
                build.replace_uses(alloc.result, own, statement)


def _live_ranges(array: ir.Value, indices: Indices) -> list[list[ir.OpView]]:
    """Each is a statement that overwrites it, and those later in that block that use it. Empty if unknown."""
    if len(shape_of(array)) != 1 or any(op.name not in _PLAIN_USES for op in users(array)):
        return []
    ranges: list[list[ir.OpView]] = []
    for op in in_program_order(accessors(array)):
        statement = statement_in(block_of(ranges[-1][0]), op) if ranges else None
        if statement is not None and statement == ranges[-1][-1]:
            continue
        writer = op.parent.opview if op.name == "tile.store" else op
        if _sweeps(writer, array) or overwrites(op, array, indices):
            if enclosing(writer, "tile.parallel") is not None:
                return []  # One thread may run several iterations, and others none.
            ranges.append([writer])
        elif statement is not None:
            ranges[-1].append(statement)
        else:
            return []
    return ranges


def _sweeps(loop: ir.OpView, array: ir.Value) -> bool:
    """Whether each iteration first sets its own element, and touches no other."""
    if loop.name != "scf.for" or trip_count(loop) != shape_of(array)[0]:
        return False
    start, _, step = map(constant_value, loop.operands)
    uses = statements_using(body(loop), array)
    return (start, step, uses[0].name) == (0, 1, "tile.store") and all(
        op.name in ("tile.load", "tile.store") and op.indices[0] == loop.induction_variable for op in uses
    )
