"""Gives each fragment to one thread group, since threads cannot read each other's registers.

A fragment's *owners* are the smallest groups that use it. A tile operation on it outside them moves into
them, which is right because the operation happens once, whoever runs it:

    fill 0, c                  =>     group 0:  fill 0, c
    group 0:  gemm into c             group 0:  gemm into c

If there are several owners, and each uses the whole tile for its own work, then each gets a copy. If one
reads what another wrote, or the operation cannot move, the fragment becomes a buffer in shared memory.
"""

from __future__ import annotations

import itertools

import numpy as np

from tilec._mlir import ir
from tilec.analysis.accesses import ELEMENT_OPS, Access, accesses, is_collective
from tilec.analysis.indices import Indices
from tilec.analysis.threads import has_own_protocol
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import (
    accessors,
    base_of,
    box_of,
    box_swept_by,
    chain,
    label_of,
    locate,
    locate_element,
)
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, LOCAL, SHARED, scope_of, shape_of
from tilec.ir.context import source_line
from tilec.ir.partitions import group_like, join_neighbours
from tilec.ir.scalars import constant_value
from tilec.ir.walk import are_disjoint, body, covers, enclosing, in_program_order, threads_of, walk
from tilec.layout.index import Index, Variable
from tilec.passes.rewiring import redirect, route_through, temporary
from tilec.passes.settings import Settings


def assign_fragment_owners(kernel: ir.OpView, settings: Settings) -> None:
    groups = {threads_of(group): group for group in walk(kernel, "tile.partition")}
    while groups and (fragment := next(filter(_is_shared_out, _fragments(kernel)), None)) is not None:
        _settle(fragment, groups, kernel)
    join_neighbours(kernel)


def _fragments(kernel: ir.OpView) -> list[ir.Value]:
    return [op.result for op in walk(kernel, "tile.alloc") if scope_of(op.result) == FRAGMENT]


def _is_shared_out(fragment: ir.Value) -> bool:
    return len(set(map(threads_of, accessors(fragment)))) > 1


def _touches(statement: ir.OpView, fragment: ir.Value, writes: bool) -> bool:
    return any(access.base == fragment and access.writes == writes for access in accesses(statement))


def _only_sets(statement: ir.OpView, fragment: ir.Value) -> bool:
    return not _touches(statement, fragment, writes=False) and _only_updates(statement, fragment)


def _can_move(statement: ir.OpView, fragment: ir.Value, owners: list[range]) -> bool:
    """Within an owner it would reach only that owner's copy of a fragment that other groups use too."""
    others = {access.base for access in accesses(statement) if access.scope == FRAGMENT} - {fragment}
    scopes = {threads_of(op) for other in others for op in accessors(other)}
    return is_collective(statement) and not any(
        are_disjoint(owner, each) for owner in owners for each in scopes
    )


def _inherits(statements: list[ir.OpView], fragment: ir.Value) -> bool:
    """Whether a group's `statements` start by reading what is already in the fragment."""
    ops = (a.op for each in in_program_order(statements) for a in accesses(each) if a.base == fragment)
    if (op := next(ops, None)) is None:
        return False
    may_clear = op.name == "tile.gemm" and op.clear is not None and constant_value(op.clear) != 0
    return not may_clear and enclosing(op, "scf.if") is None and _touches(op, fragment, writes=False)


class _Use:
    """The elements of a fragment that one group's statements may read and write."""

    def __init__(self, statements: list[ir.OpView], fragment: ir.Value, indices: Indices) -> None:
        #: `set_in_part` is by statements that leave some of the tile alone, and `set` by unconditional ones.
        self.read, self.set, self.set_in_part = (np.zeros(shape_of(fragment), bool) for _ in range(3))
        #: Whether a statement reads the fragment for another purpose than to update it.
        self.is_consumed = not all(
            _only_updates(each, fragment) for each in statements if _touches(each, fragment, writes=False)
        )
        for access in (a for each in statements for a in accesses(each) if a.base == fragment):
            box, is_dense = _bounding_box(access, indices)
            if not access.writes:
                self.read[box] = True
                continue
            self.set[box] |= is_dense
            self.set_in_part[box] |= not is_dense or self.set[box].size < self.set.size


def _only_updates(statement: ir.OpView, fragment: ir.Value) -> bool:
    return {access.base for access in accesses(statement) if access.writes} == {fragment}


def _bounding_box(access: Access, indices: Indices) -> tuple[tuple[slice, ...], bool]:
    """A box around the elements of an access, and whether it touches all of that."""
    op, loop = access.op, enclosing(access.op, "tile.parallel")
    if any(view.name == "tile.registers" for view in chain(access.view)):
        return (), True
    if op.name in ELEMENT_OPS:
        location = locate_element(op, indices)
        box = box_swept_by(loop, op, indices) if loop is not None and op.parent == loop else None
    else:
        offsets = [Index.of(Variable(dim, 0, size - 1)) for dim, size in enumerate(shape_of(access.view))]
        location, box = locate(access.view, offsets, indices), box_of(access.view, indices)
    is_dense = box is not None and all(start.is_constant for start in box.origin)
    return tuple(slice(max(each.low, 0), max(each.high + 1, 0)) for each in location.coordinates), is_dense


def _takes_from(reader: _Use, writer: _Use, is_ordered_by_author: bool) -> bool:
    """Whether a group that also writes the fragment reads what another wrote.

    Under the author's own barriers the groups run at once, so only elements that it never sets can tell.
    """
    if is_ordered_by_author:
        return bool((reader.read & ~reader.set & writer.set_in_part & ~reader.set_in_part).any())
    written = writer.set_in_part if writer.is_consumed else writer.set_in_part | writer.set
    return reader.is_consumed and bool((reader.read & written).any())


def _settle(fragment: ir.Value, groups: dict[range, ir.OpView], kernel: ir.OpView) -> None:
    users: dict[range, list[ir.OpView]] = {}
    for statement in dict.fromkeys(enclosing(op, "tile.parallel") or op for op in accessors(fragment)):
        users.setdefault(threads_of(statement), []).append(statement)
    owners = [a for a in users if not any(a != b and covers(a, b) for b in users)]
    outer = [statement for threads in users if threads not in owners for statement in users[threads]]
    writers = [
        owner for owner in owners if any(_touches(each, fragment, writes=True) for each in users[owner])
    ]
    # It would not see in a copy of its own what the writers leave in theirs.
    reader = next((owner for owner in owners if writers and owner not in writers), None)
    if reader is None and len(owners) > 1:
        indices = Indices(kernel)
        uses = {owner: _Use(users[owner], fragment, indices) for owner in owners}
        pairs = itertools.permutations(owners, 2)
        reader = next((a for a, b in pairs if _takes_from(uses[a], uses[b], has_own_protocol(kernel))), None)
    is_handed_on = reader or (not outer and any(_inherits(users[owner], fragment) for owner in owners))
    # Threads that only set single elements mean those of the one tile, and not of a copy.
    if len(owners) > 1 and not all(any(map(is_collective, users[owner])) for owner in writers):
        is_handed_on = True

    if Uniformity(kernel).is_private(fragment):
        _change_scope(fragment, LOCAL, kernel)
    elif (
        (outer and not writers)
        or (is_handed_on and not has_own_protocol(kernel))
        or not all(_can_move(each, fragment, owners) for each in outer)
        or not all(a == b or are_disjoint(a, b) for a in owners for b in owners)
        or (len(owners) > 1 and not all(_only_sets(each, fragment) for each in outer))
    ):
        build.remark(fragment.owner, f"`{label_of(fragment)}` is in shared memory, to reach several groups")
        _change_scope(fragment, SHARED, kernel)
    elif reader:
        raise CompileError(
            f"threads {reader.start} to {reader.stop - 1} read `{label_of(fragment)}`, which other "
            "threads write in registers of their own; pass it through a shared buffer",
            source_line(users[reader][0].location),
        )
    else:
        for owner in owners:
            with build.before(fragment.owner):
                own = build.clone(fragment.owner, {}).result
            moved = [_copy_into(groups[owner], each) for each in outer if covers(threads_of(each), owner)]
            for statement in users[owner] + moved:
                redirect(statement, fragment, own)
        for statement in outer:
            statement.erase()


def _copy_into(like: ir.OpView, statement: ir.OpView) -> ir.OpView:
    """Repeats `statement` in a new group with the same threads as `like`."""
    with build.before(statement):
        group = group_like(like)
    with ir.InsertionPoint.at_block_terminator(body(group)):
        return build.clone(statement, {})


def _change_scope(fragment: ir.Value, scope: str, kernel: ir.OpView) -> None:
    for gemm in walk(kernel, "tile.gemm"):
        if base_of(gemm.c) == fragment:
            with build.before(gemm):
                accumulator = temporary(gemm.c, FRAGMENT)
            route_through(gemm, 2, accumulator, reads=True, writes=True)
    with build.before(fragment.owner):
        buffer = build.alloc(label_of(fragment), fragment.type.shape, fragment.type.element_type, scope)
    redirect(kernel, fragment, buffer)
