"""Removes the nesting of parallel loops, which the dialect does not allow."""

from __future__ import annotations

from collections.abc import Iterator

from tilec._mlir import ir, native
from tilec.ir import scalars


def flatten_parallel_loops(root: ir.Operation) -> None:
    """Merges a parallel loop with the one that it directly holds. Any other inner one becomes serial."""
    for outer in list(_outermost_loops(root)):
        while (inner := _mergeable_loop(outer)) is not None:
            outer = _merge(outer, inner)
        _serialize_within(outer)


def _children(op: ir.Operation) -> Iterator[ir.Operation]:
    for region in op.regions:
        for block in region:
            for child in block.operations:
                yield child.operation


def _descendants(op: ir.Operation) -> Iterator[ir.Operation]:
    for child in _children(op):
        yield child
        yield from _descendants(child)


def _outermost_loops(op: ir.Operation) -> Iterator[ir.Operation]:
    for child in _children(op):
        if child.name == "tile.parallel":
            yield child
        else:
            yield from _outermost_loops(child)


def _storage(buffer: ir.Value) -> ir.Value:
    """What all the views of a buffer share."""
    while isinstance(buffer, ir.OpResult) and buffer.owner.name in (
        "tile.view",
        "tile.slice",
        "tile.remap",
        "tile.tensor",
    ):
        buffer = buffer.owner.operands[0]
    return buffer


def _mergeable_loop(outer: ir.Operation) -> ir.Operation | None:
    """The loop that ends the body of `outer`, if what comes before it can be repeated in each iteration."""
    *before, inner = list(_children(outer))[:-1] or [None]
    if inner is None or inner.name != "tile.parallel":
        return None
    local = {*outer.regions[0].blocks[0].arguments, *(result for op in before for result in op.results)}
    if any(extent in local for extent in inner.operands):
        return None
    written = {
        _storage(buffer)
        for op in _descendants(inner)
        for effect, buffer in native.memory_effects(op) or []
        if effect == "write" and buffer is not None
    }
    for op in (op for first in before for op in (first, *_descendants(first))):
        is_stable_load = op.name == "tile.load" and _storage(op.operands[0]) not in written
        if not (is_stable_load or op.name == "scf.if" or native.is_effect_free(op)):
            return None
    return inner


def _merge(outer: ir.Operation, inner: ir.Operation) -> ir.Operation:
    with ir.InsertionPoint(outer), outer.location:
        merged = ir.Operation.create(
            "tile.parallel", [], [*outer.operands, *inner.operands], regions=1
        ).operation
    block = outer.regions[0].blocks[0]
    block.append_to(merged.regions[0])
    variables = [block.add_argument(extent.type, inner.location) for extent in inner.operands]
    _inline(inner, variables, before=inner)
    outer.erase()
    return merged


def _serialize_within(op: ir.Operation) -> None:
    for loop in list(_outermost_loops(op)):
        _serialize_within(loop)
        anchor, variables = loop, []
        for extent in loop.operands:
            with ir.InsertionPoint(anchor), loop.location:
                serial = ir.Operation.create(
                    "scf.for", [], [scalars.i32(0), extent, scalars.i32(1)], regions=1
                )
                block = serial.regions[0].blocks.append(extent.type)
                anchor = ir.Operation.create("scf.yield", ip=ir.InsertionPoint(block))
            variables.append(block.arguments[0])
        _inline(loop, variables, before=anchor)


def _inline(loop: ir.Operation, variables: list[ir.Value], before: ir.Operation) -> None:
    """Replaces `loop` with its body."""
    for old, new in zip(loop.regions[0].blocks[0].arguments, variables, strict=True):
        old.replace_all_uses_with(new)
    for op in list(_children(loop))[:-1]:
        op.move_before(before)
    loop.erase()
