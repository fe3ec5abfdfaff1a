"""Ends single threads, for which AMD's GPUs have no instruction: `s_endpgm` ignores EXEC and ends the wave.

A thread clears a flag instead, and skips all that follows:

    for k:                          alive = true
      if done: exit                 while alive and k < stop:
      work                 =>         if done: alive = false
    rest                              if alive: work
                                    if alive: rest

A wave whose threads have all ended soon reaches the kernel's end, and barriers then stop counting it.

A branch to the kernel's end would not do. LLVM may put the statements before it after those of the wave's
other lanes, and so after a barrier that should have shown their writes.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import arith, memref, scf
from tilec.ir import build
from tilec.ir.scalars import constant
from tilec.ir.walk import body, following, parents, statements, terminator, walk
from tilec.passes.settings import Settings
from tilec.targets.amd.waves import converge


def lower_exits(module: ir.OpView, settings: Settings) -> None:
    for function in walk(module, "llvm.func"):
        if walk(function, "tile.exit"):
            _lower(function)


def _lower(function: ir.OpView) -> None:
    bit = ir.IntegerType.get_signless(1)
    with ir.InsertionPoint.at_block_begin(body(function)), function.location:
        flag = memref.AllocaOp(ir.MemRefType.get([1], bit), [], []).result
        place = [constant(0, ir.IndexType.get())]
        memref.StoreOp(constant(1, bit), flag, place)

    def holders() -> list[ir.OpView]:
        """The exits and the ops around them, last and innermost first."""
        found = {
            each for op in walk(function, "tile.exit") for each in (op.operation, *parents(op, function))
        }
        return [op for op in reversed(walk(function)) if op.operation in found]

    for loop in [op for op in holders() if op.name == "scf.for"]:
        _make_while(loop)
    for op in holders():
        with build.after(op):
            # This also keeps LLVM from turning the flag back into a branch.
            converge()
            is_alive = memref.LoadOp(flag, place).result
        _run_only_if(is_alive, list(following(is_alive.owner)), terminator(op.operation.block))
        if op.name == "scf.while":
            test, end = statements(body(op)), terminator(body(op))
            with ir.InsertionPoint.at_block_begin(body(op)), op.location:
                is_alive = memref.LoadOp(flag, place).result
            _run_only_if(is_alive, test, end)
            with build.before(end):
                end.operands[0] = arith.andi(memref.LoadOp(flag, place).result, end.operands[0])
    for op in walk(function, "tile.exit"):
        with build.before(op):
            memref.StoreOp(constant(0, bit), flag, place)
        op.erase()


def _make_while(loop: ir.OpView) -> None:
    """Replaces an `scf.for` by a loop that can end early."""
    start, stop, step, *initial = loop.operands
    types = [each.type for each in (start, *initial)]
    is_below = arith.CmpIPredicate["ult" if "unsignedCmp" in loop.attributes else "slt"]
    with build.before(loop):
        new = scf.WhileOp(types, [start, *initial])
        with ir.InsertionPoint(test := new.before.blocks.append(*types)):
            scf.ConditionOp(arith.cmpi(is_below, test.arguments[0], stop), list(test.arguments))
    work = body(loop)
    # Ahead of any exit, the counter stays the same in all lanes.
    with ir.InsertionPoint.at_block_begin(work), loop.location:
        counter = arith.addi(work.arguments[0], step)
    with build.before(end := terminator(work), loop.location):
        scf.YieldOp([counter, *end.operands])
    end.erase()
    work.append_to(new.after)
    for old, result in zip(loop.results, list(new.results)[1:], strict=True):
        old.replace_all_uses_with(result)
    loop.erase()


def _run_only_if(condition: ir.Value, ops: Sequence[ir.OpView], end: ir.OpView) -> None:
    """Puts the last `ops` before the terminator `end` in a branch. Otherwise what they give it is zero."""
    if not ops:
        return
    results = {result for op in ops for result in op.results}
    passed = {number: value for number, value in enumerate(end.operands) if value in results}
    with build.before(end, condition.owner.location):
        branch = scf.IfOp(condition, [value.type for value in passed.values()], has_else=True)
        with ir.InsertionPoint(branch.then_block):
            scf.YieldOp(list(passed.values()))
        with ir.InsertionPoint(branch.else_block):
            scf.YieldOp([constant(0, value.type) for value in passed.values()])
    build.move_to_end(ops, branch.then_block)
    for number, result in zip(passed, branch.results, strict=True):
        end.operands[number] = result
