"""Removes nested `tile.parallel` loops from a traced function, since the dialect does not allow them.

    for i in T.Parallel(m):          for i, j in T.Parallel(m, n):
        for j in T.Parallel(n):  ->      ...
            ...

An inner loop that cannot be merged in this way becomes a serial loop.
"""

from __future__ import annotations

from tilec._mlir import ir, native
from tilec.analysis.views import base_of
from tilec.ir import build
from tilec.ir.scalars import i32
from tilec.ir.walk import body, enclosing, is_defined_in, is_produced_by, statements, terminator, walk


def flatten_parallel_loops(root: ir.OpView) -> None:
    """Merges a parallel loop with the one that it directly holds. Any other inner one becomes serial."""
    for outer in [loop for loop in walk(root, "tile.parallel") if not enclosing(loop, "tile.parallel")]:
        while (inner := _mergeable_loop(outer)) is not None:
            outer = _merge(outer, inner)
        for inner in reversed(walk(outer, "tile.parallel")[1:]):
            _serialize(inner)


def _storage(buffer: ir.Value) -> ir.Value:
    """What all the views of a buffer share, and all the tensors at one address."""
    base = base_of(buffer)
    return base.owner.operands[0] if is_produced_by(base, "tile.tensor") else base


def _mergeable_loop(outer: ir.OpView) -> ir.OpView | None:
    """The loop that ends the body of `outer`, if what comes before it can be repeated in each iteration."""
    *before, inner = statements(body(outer)) or [None]
    if inner is None or inner.name != "tile.parallel":
        return None
    if any(is_defined_in(extent, outer) for extent in inner.operands):
        return None
    written = {
        _storage(buffer)
        for op in walk(inner)[1:]
        for effect, buffer in native.memory_effects(op) or []
        if effect == "write" and buffer is not None
    }
    for op in (op for statement in before for op in walk(statement)):
        is_stable_load = op.name == "tile.load" and _storage(op.operands[0]) not in written
        if not (is_stable_load or op.name == "scf.if" or native.is_effect_free(op)):
            return None
    return inner


def _merge(outer: ir.OpView, inner: ir.OpView) -> ir.OpView:
    with build.before(outer):
        merged = ir.Operation.create("tile.parallel", [], [*outer.operands, *inner.operands], regions=1)
    block = body(outer)
    block.append_to(merged.regions[0])
    variables = [block.add_argument(extent.type, inner.location) for extent in inner.operands]
    _inline(inner, variables, before=inner)
    outer.erase()
    return merged.opview


def _serialize(loop: ir.OpView) -> None:
    anchor, variables = loop, []
    for extent in loop.operands:
        with build.before(anchor, loop.location), build.serial(i32(0), extent) as serial:
            variables.append(serial.induction_variable)
        anchor = terminator(body(serial))
    _inline(loop, variables, before=anchor)


def _inline(loop: ir.OpView, variables: list[ir.Value], before: ir.OpView) -> None:
    """Replaces `loop` with its body."""
    for old, new in zip(body(loop).arguments, variables, strict=True):
        old.replace_all_uses_with(new)
    for op in statements(body(loop)):
        op.move_before(before)
    loop.erase()
