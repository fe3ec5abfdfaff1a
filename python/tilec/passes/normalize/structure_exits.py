"""Turns a `return` that a whole block takes into branches around the rest of the kernel.

    if idle: exit      =>      if not idle:
    rest                           rest

A producer warp, a tile scheduler, TMA stores and tensor memory all need every thread to reach the kernel's
end. An exit from a loop, or from a branch that other paths leave normally, sets a flag that the rest tests.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import scf, tile
from tilec.analysis.uniformity import Uniformity
from tilec.ir import build
from tilec.ir.buffers import LOCAL
from tilec.ir.scalars import constant
from tilec.ir.walk import LOOPS, block_of, blocks, body, following, parents, statements, terminator, walk
from tilec.passes.settings import Settings


def structure_exits(kernel: ir.OpView, settings: Settings) -> None:
    """Leaves a kernel that has none of those to gain, or whose barriers count on its threads' ending."""
    if not walk(kernel, "tile.exit") or not walk(kernel, "tile.gemm", "tile.pipeline"):
        return
    if walk(kernel, "tile.partition", "tile.cluster_arrive") or Uniformity(kernel).partial_exits:
        return
    _nest(body(kernel))
    if exits := walk(kernel, "tile.exit"):
        _replace_by_flag(kernel, exits)


def _nest(block: ir.Block) -> None:
    """Moves what follows a guard clause into its other arm. The kernel ends where `block` does."""
    for op in statements(block):
        if op.name == "tile.exit":
            for unreachable in reversed([op, *following(op)]):
                unreachable.erase()
            return
        if op.name == "scf.if" and not op.results:
            rest, ends = [*following(op)], [_exits(arm) for arm in blocks(op)]
            if any(ends) or not rest:
                if ends == [True]:
                    scf.YieldOp([], loc=op.location, ip=ir.InsertionPoint(op.elseRegion.blocks.append()))
                build.move_to_end(rest, blocks(op)[ends[0]])
                for arm in blocks(op):
                    _nest(arm)
                return


def _exits(block: ir.Block) -> bool:
    return any(op.name == "tile.exit" for op in statements(block))


def _replace_by_flag(kernel: ir.OpView, exits: list[ir.OpView]) -> None:
    bit = ir.IntegerType.get_signless(1)
    with ir.InsertionPoint.at_block_begin(body(kernel)), kernel.location:
        is_running = build.alloc("return", (), bit, LOCAL)
        tile.StoreOp(constant(1, bit), is_running, [])
    for op in dict.fromkeys(op for end in exits for op in (end, *(p.opview for p in parents(end, kernel)))):
        if rest := [*following(op)]:
            _run_if(is_running, block_of(op), rest)
        if op.name in LOOPS:
            _run_if(is_running, body(op), statements(body(op)))
    for end in exits:
        with build.before(end):
            tile.StoreOp(constant(0, bit), is_running, [])
        end.erase()


def _run_if(flag: ir.Value, block: ir.Block, ops: list[ir.OpView]) -> None:
    """Puts the last ops of `block` under a test of `flag`. If it is clear, a `while` condition is false."""
    end = terminator(block)
    with build.before(end):
        branch = scf.IfOp(build.load(flag, []), [each.type for each in end.operands], has_else=True)
        scf.YieldOp([*end.operands], ip=ir.InsertionPoint(branch.then_block))
        with ir.InsertionPoint(branch.else_block):
            scf.YieldOp([constant(0, each.type) for each in end.operands])
    build.move_to_end(ops, branch.then_block)
    for number, result in enumerate(branch.results):
        end.operands[number] = result
