"""Gives each group its own copy of the loops around it, in a kernel whose author orders the groups.

    for k:                            group 1:  for k: load
        group 1: load          =>     group 0:  for k: multiply
        group 0: multiply                       store
    group 0: store

Each thread runs what it ran before, in the same order. But one role's registers are no longer live in the
other's code, so a role that only loads can give most of its own away.
"""

from __future__ import annotations

import itertools

from tilec._mlir import ir
from tilec.analysis.accesses import is_collective, is_ordered, own_accesses
from tilec.analysis.threads import has_own_protocol
from tilec.ir import build
from tilec.ir.buffers import LOCAL
from tilec.ir.partitions import group_like, join_neighbours
from tilec.ir.walk import are_disjoint, blocks, body, enclosing, statements, threads_of, walk
from tilec.passes.settings import Settings

_DECLARATIONS = ("tile.alloc", "tile.mbarriers")


def separate_roles(kernel: ir.OpView, settings: Settings) -> None:
    """Works on the statements after the last that the whole block runs together."""
    if not has_own_protocol(kernel):
        return
    join_neighbours(kernel)
    tail = [*itertools.takewhile(_is_separable, reversed(statements(body(kernel))))][::-1]
    tail = [*itertools.dropwhile(lambda op: not walk(op, "tile.partition"), tail)]
    groups = [group for op in tail for group in _outermost_groups(op)]
    roles = {threads_of(group): group for group in groups}
    if not all(itertools.starmap(are_disjoint, itertools.combinations(roles, 2))):
        return
    if not groups or tail == [groups[0].parent.opview]:
        return

    # The roles share these, so they must not be copied.
    for declaration in [each for op in tail for each in walk(op, *_DECLARATIONS)]:
        if enclosing(declaration, "tile.partition") is None:
            declaration.move_before(tail[0])
    tail = [op for op in tail if op.name not in _DECLARATIONS]
    for threads, like in roles.items():
        with build.before(tail[0]):
            role = group_like(like)
        with ir.InsertionPoint.at_block_terminator(body(role)):
            mapping: dict[ir.Value, ir.Value] = {}
            copies = [build.clone(op, mapping) for op in tail]
        outermost = [group for op in copies for group in _outermost_groups(op)]
        for group in [group for group in outermost if threads_of(group) == threads]:
            for op in statements(body(group)):
                op.move_before(group.parent.opview)
        for op in dict.fromkeys(group.parent.opview for group in outermost):
            op.erase()
    for op in reversed(tail):
        op.erase()
    join_neighbours(kernel)


def _inner_statements(op: ir.OpView) -> list[ir.OpView]:
    return [inner for block in blocks(op) for inner in statements(block)]


def _is_separable(op: ir.OpView) -> bool:
    """Whether all that `op` does outside its groups is private to each thread."""
    if op.name in ("tile.warp_specialize", *_DECLARATIONS):
        return True
    is_private = not is_collective(op) and not is_ordered(op)
    return (
        is_private
        and all(access.scope == LOCAL for access in own_accesses(op))
        and all(map(_is_separable, _inner_statements(op)))
    )


def _outermost_groups(op: ir.OpView) -> list[ir.OpView]:
    if op.name == "tile.partition":
        return [op]
    return [group for inner in _inner_statements(op) for group in _outermost_groups(inner)]
