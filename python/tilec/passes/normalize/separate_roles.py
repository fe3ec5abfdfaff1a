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
from tilec.analysis.threads import has_own_protocol, side_by_side
from tilec.ir import build
from tilec.ir.buffers import LOCAL
from tilec.ir.walk import are_disjoint, blocks, body, enclosing, statements, threads_of, walk
from tilec.passes.settings import Settings

_DECLARATIONS = ("tile.alloc", "tile.mbarriers")


def separate_roles(kernel: ir.OpView, settings: Settings) -> None:
    """Works on the statements after the last that the whole block runs together."""
    if not has_own_protocol(kernel):
        return
    tail = [*itertools.takewhile(_is_separable, reversed(statements(body(kernel))))][::-1]
    tail = [*itertools.dropwhile(lambda op: not walk(op, "tile.group"), tail)]
    groups = [group for op in tail for group in _outermost_groups(op)]
    roles = {threads_of(group): group for group in groups}
    if not all(itertools.starmap(are_disjoint, itertools.combinations(roles, 2))):
        return
    if not groups or tail == side_by_side(groups[0]):
        return

    # The roles share these, so they must not be copied.
    for declaration in [each for op in tail for each in walk(op, *_DECLARATIONS)]:
        if enclosing(declaration, "tile.group") is None:
            declaration.move_before(tail[0])
    tail = [op for op in tail if op.name not in _DECLARATIONS]
    for threads, like in roles.items():
        with build.before(tail[0]):
            role = build.group_like(like)
        with ir.InsertionPoint.at_block_terminator(body(role)):
            mapping: dict[ir.Value, ir.Value] = {}
            copies = [build.clone(op, mapping) for op in tail]
        for group in [group for op in copies for group in _outermost_groups(op)]:
            for op in statements(body(group)) if threads_of(group) == threads else ():
                op.move_before(group)
            group.erase()
    for op in reversed(tail):
        op.erase()


def _inner_statements(op: ir.OpView) -> list[ir.OpView]:
    return [inner for block in blocks(op) for inner in statements(block)]


def _is_separable(op: ir.OpView) -> bool:
    """Whether all that `op` does outside its groups is private to each thread."""
    if op.name in ("tile.group", *_DECLARATIONS):
        return True
    is_private = not is_collective(op) and not is_ordered(op)
    return (
        is_private
        and all(access.scope == LOCAL for access in own_accesses(op))
        and all(map(_is_separable, _inner_statements(op)))
    )


def _outermost_groups(op: ir.OpView) -> list[ir.OpView]:
    if op.name == "tile.group":
        return [op]
    return [group for inner in _inner_statements(op) for group in _outermost_groups(inner)]
