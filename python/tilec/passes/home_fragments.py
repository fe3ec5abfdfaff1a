"""Gives each fragment to one range of threads, since no others can reach their registers.

Its *homes* are the smallest groups that use it. A tile operation outside them moves into them, which is right
because it happens once, whoever runs it. If there are several then each has a copy of its own. Where that
cannot be done, the fragment moves to shared memory.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.accesses import accesses, is_collective
from tilec.analysis.threads import has_own_protocol
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import accessors, base_of, label_of
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, LOCAL, SHARED, scope_of
from tilec.ir.context import source_line
from tilec.ir.scalars import constant_value
from tilec.ir.walk import are_disjoint, body, covers, enclosing, in_program_order, threads_of, walk
from tilec.passes.rewiring import redirect, route_through, temporary
from tilec.passes.settings import Settings


def home_fragments(kernel: ir.OpView, settings: Settings) -> None:
    groups = {threads_of(group): group for group in walk(kernel, "tile.group")}
    while groups and (fragment := next(filter(_is_shared_out, _fragments(kernel)), None)) is not None:
        _settle(fragment, groups, kernel)


def _fragments(kernel: ir.OpView) -> list[ir.Value]:
    return [op.result for op in walk(kernel, "tile.alloc") if scope_of(op.result) == FRAGMENT]


def _is_shared_out(fragment: ir.Value) -> bool:
    return len(set(map(threads_of, accessors(fragment)))) > 1


def _touches(statement: ir.OpView, fragment: ir.Value, writes: bool) -> bool:
    return any(access.base == fragment and access.writes == writes for access in accesses(statement))


def _only_sets(statement: ir.OpView, fragment: ir.Value) -> bool:
    is_read = _touches(statement, fragment, writes=False)
    return not is_read and all(access.base == fragment for access in accesses(statement) if access.writes)


def _can_move(statement: ir.OpView, fragment: ir.Value, homes: list[range]) -> bool:
    """Within a home it would reach only that home's copy of a fragment that other groups use too."""
    others = {access.base for access in accesses(statement) if access.scope == FRAGMENT} - {fragment}
    scopes = {threads_of(op) for other in others for op in accessors(other)}
    return is_collective(statement) and not any(are_disjoint(home, each) for home in homes for each in scopes)


def _inherits(statements: list[ir.OpView], fragment: ir.Value) -> bool:
    """Whether a group's `statements` start by reading what is already in the fragment."""
    ops = (a.op for each in in_program_order(statements) for a in accesses(each) if a.base == fragment)
    if (op := next(ops, None)) is None:
        return False
    may_clear = op.name == "tile.gemm" and op.clear is not None and constant_value(op.clear) != 0
    return not may_clear and enclosing(op, "scf.if") is None and _touches(op, fragment, writes=False)


def _settle(fragment: ir.Value, groups: dict[range, ir.OpView], kernel: ir.OpView) -> None:
    users: dict[range, list[ir.OpView]] = {}
    for statement in dict.fromkeys(enclosing(op, "tile.parallel") or op for op in accessors(fragment)):
        users.setdefault(threads_of(statement), []).append(statement)
    homes = [a for a in users if not any(a != b and covers(a, b) for b in users)]
    outer = [statement for threads in users if threads not in homes for statement in users[threads]]
    writers = [home for home in homes if any(_touches(each, fragment, writes=True) for each in users[home])]
    # It would not see in a copy of its own what the writers leave in theirs.
    reader = next((home for home in homes if writers and home not in writers), None)
    is_handed_on = reader or (not outer and any(_inherits(users[home], fragment) for home in homes))
    # Threads that only set single elements mean those of the one tile, and not of a copy.
    if len(homes) > 1 and not all(any(map(is_collective, users[home])) for home in writers):
        is_handed_on = True

    if Uniformity(kernel).is_private(fragment):
        _change_scope(fragment, LOCAL, kernel)
    elif (
        (outer and not writers)
        or (is_handed_on and not has_own_protocol(kernel))
        or not all(_can_move(each, fragment, homes) for each in outer)
        or not all(a == b or are_disjoint(a, b) for a in homes for b in homes)
        or (len(homes) > 1 and not all(_only_sets(each, fragment) for each in outer))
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
        for home in homes:
            with build.before(fragment.owner):
                own = build.clone(fragment.owner, {}).result
            moved = [_copy_into(groups[home], each) for each in outer if covers(threads_of(each), home)]
            for statement in users[home] + moved:
                redirect(statement, fragment, own)
        for statement in outer:
            statement.erase()


def _copy_into(like: ir.OpView, statement: ir.OpView) -> ir.OpView:
    """Repeats `statement` in a new group with the same threads as `like`."""
    with build.before(statement):
        group = build.group_like(like)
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
