"""Takes barriers out of branches that only some threads enter, by cutting the branches in two.

if c: { a; barrier; b }    becomes    if c: { a }; barrier; if c: { b }
"""

from __future__ import annotations

from tilec._mlir import ir, native
from tilec._mlir.dialects import arith, tile
from tilec.analysis.uniformity import Uniformity
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.buffers import LOCAL
from tilec.ir.context import source_line
from tilec.ir.scalars import constant
from tilec.ir.walk import (
    blocks,
    body,
    is_defined_in,
    is_inside,
    parents,
    statement_in,
    statements,
    users,
    walk,
)


def hoist_barriers(kernel: ir.OpView, required: list[ir.OpView]) -> None:
    """A barrier of the author's that cannot be moved stays; for a `required` one that is an error."""
    barriers = [
        op for op in walk(kernel, "tile.barrier") if op.id is None and (not op.warp or op in required)
    ]
    uniformity = Uniformity(kernel) if barriers else None
    for barrier in barriers:
        while uniformity and (branch := next(filter(uniformity.branches, parents(barrier, kernel)), None)):
            if not _hoist_one_level(barrier, branch.opview):
                if barrier not in required:
                    break
                raise CompileError(
                    "only some threads get here to exchange values through shared memory, and the barrier "
                    "that this needs cannot be moved out; put the condition inside the loop",
                    source_line(barrier.location),
                )
            uniformity = Uniformity(kernel)


def _hoist_one_level(barrier: ir.OpView, branch: ir.OpView) -> bool:
    """Moves out of `branch` the statement that is or holds `barrier`, if that can be done."""
    if branch.name != "scf.if" or branch.results:
        return False
    if branch.regions[1].blocks:
        _detach_else(branch)
        return True

    for op in statements(body(branch)):
        is_movable = op.name == "tile.alloc" or (native.is_pure(op) and not op.regions)
        if is_movable and not any(is_defined_in(operand, branch) for operand in op.operands):
            op.move_before(branch)
    pivot = statement_in(body(branch), barrier)
    assert pivot is not None
    if (
        pivot.name == "scf.while"
        or pivot.results
        or any(is_defined_in(value, branch) for value in pivot.operands)
    ):
        return False

    ops = statements(body(branch))
    head = ops[: ops.index(pivot)]
    for op in head:
        for value in op.results:
            _spill(
                value, [user for user in users(value) if statement_in(body(branch), user) not in head], branch
            )
    ops = statements(body(branch))
    tail = ops[ops.index(pivot) + 1 :]
    with build.after(branch), build.when(branch.condition) as rest:
        build.move_to_end(tail, body(rest))
    pivot.move_before(rest)
    for block in blocks(pivot):
        inner = statements(block)
        with (
            ir.InsertionPoint.at_block_terminator(block),
            pivot.location,
            build.when(branch.condition) as guarded,
        ):
            build.move_to_end(inner, body(guarded))
    return True


def _detach_else(branch: ir.OpView) -> None:
    with build.before(branch):
        negated = arith.xori(branch.condition, constant(1, branch.condition.type))
        for condition, block in zip((branch.condition, negated), blocks(branch), strict=True):
            with build.when(condition) as half:
                build.move_to_end(statements(block), body(half))
    branch.erase()


def _spill(value: ir.Value, readers: list[ir.OpView], branch: ir.OpView) -> None:
    """Passes `value` to ops that are about to leave its block, through a variable. A view is rebuilt."""
    if not readers:
        return
    if isinstance(value.type, ir.MemRefType):
        for reader in readers:
            with build.before(reader):
                view = build.clone(value.owner, {})
            reader.operation.replace_uses_of_with(value, view.result)
            for operand in view.operands:
                if is_defined_in(operand, branch) and is_inside(view, branch):
                    _spill(operand, [view], branch)
        return
    with build.before(branch):
        variable = build.alloc("spilled", [], value.type, LOCAL)
    with build.after(value.owner):
        tile.StoreOp(value, variable, [])
    for reader in readers:
        with build.before(reader):
            reader.operation.replace_uses_of_with(value, build.load(variable, []))
