"""Builds and rewires ops of the tile level, at the current insertion point and location."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence

from tilec._mlir import ir, native
from tilec._mlir.dialects import scf, tile
from tilec.ir.buffers import buffer_type, enum_attribute, scope_of, shape_of
from tilec.ir.context import source_line
from tilec.ir.scalars import convert, i32
from tilec.ir.walk import body, enclosing, is_defined_in, terminator, walk

REMARKS = "tile.remarks"


@contextlib.contextmanager
def before(op: ir.OpView, location: ir.Location | None = None) -> Iterator[None]:
    with ir.InsertionPoint(op), location or op.location:
        yield


@contextlib.contextmanager
def after(op: ir.OpView) -> Iterator[None]:
    with ir.InsertionPoint.after(op.operation), op.location:
        yield


def clone(op: ir.OpView, mapping: dict[ir.Value, ir.Value]) -> ir.OpView:
    return native.clone(op, mapping, ir.InsertionPoint.current).opview


def clone_only(
    ops: Sequence[ir.OpView], keep: Collection[ir.OpView], mapping: dict[ir.Value, ir.Value]
) -> None:
    """Clones those of `ops`, and of the ops nested in them, that are in `keep`."""
    for op in ops:
        if op in keep:
            pairs = zip(walk(op), walk(clone(op, mapping)), strict=True)
            for copy in reversed([copy for original, copy in pairs if original not in keep]):
                copy.erase()


def recompute(value: ir.Value, scope: ir.OpView, mapping: dict[ir.Value, ir.Value]) -> ir.Value:
    """Clones the ops within `scope` that lead to `value` from those in `mapping`, and adds them to it."""
    if value not in mapping and is_defined_in(value, scope):
        for operand in (each for op in walk(value.owner) for each in op.operands):
            if not is_defined_in(operand, value.owner):
                recompute(operand, scope, mapping)
        clone(value.owner, mapping)
    return mapping.get(value, value)


def move_to_end(ops: Sequence[ir.OpView], block: ir.Block) -> None:
    end = terminator(block)
    for op in ops:
        op.move_before(end)


def replace_uses(old: ir.Value, new: ir.Value, within: ir.OpView) -> None:
    for op in walk(within):
        op.operation.replace_uses_of_with(old, new)


def alloc(label: str, shape: Sequence[int], element: ir.Type, scope: str) -> ir.Value:
    return tile.AllocOp(buffer_type(shape, element, scope), label, []).result


def sliced(
    source: ir.Value, origin: Sequence[ir.Value], dims: Sequence[int], shape: Sequence[int]
) -> ir.Value:
    return tile.SliceOp(
        buffer_type(shape, source.type.element_type, scope_of(source)), source, origin, dims
    ).result


def load(buffer: ir.Value, indices: Sequence[ir.Value], element: ir.Type | None = None) -> ir.Value:
    """Reads one element, and converts it to `element`."""
    stored = buffer.type.element_type
    return convert(tile.LoadOp(buffer, indices).result, stored, element or stored)


def wait_for(queue: str, pending: int, buffers: Sequence[ir.Value] = ()) -> ir.OpView:
    return tile.AwaitOp(enum_attribute("queue", queue), pending, buffers)


def empty_body(op: ir.OpView, variables: int = 0, region: int = 0) -> ir.Block:
    """Gives a new tile op a block with that many i32 arguments and a terminator."""
    block = op.regions[region].blocks.append(*[ir.IntegerType.get_signless(32)] * variables)
    tile.YieldOp(ip=ir.InsertionPoint(block))
    return block


@contextlib.contextmanager
def parallel(shape: Sequence[int]) -> Iterator[tuple[ir.OpView, list[ir.Value]]]:
    """Yields a new parallel loop and its variables. For a rank of 0 the loop runs once, with none."""
    loop = tile.ParallelOp([i32(extent) for extent in shape or [1]])
    block = empty_body(loop, max(len(shape), 1))
    with ir.InsertionPoint.at_block_terminator(block):
        yield loop, list(block.arguments)[: len(shape)]


@contextlib.contextmanager
def serial(start: ir.Value, stop: ir.Value, step: ir.Value | None = None) -> Iterator[ir.OpView]:
    loop = scf.ForOp(start, stop, i32(1) if step is None else step)
    with ir.InsertionPoint(loop.body):
        yield loop
        scf.YieldOp([])


@contextlib.contextmanager
def when(condition: ir.Value) -> Iterator[ir.OpView]:
    branch = scf.IfOp(condition)
    scf.YieldOp([], ip=ir.InsertionPoint(branch.then_block))
    with ir.InsertionPoint.at_block_terminator(body(branch)):
        yield branch


def branch(condition: ir.Value) -> ir.OpView:
    """An `scf.if` with two empty sides."""
    op = scf.IfOp(condition, has_else=True)
    for block in (op.then_block, op.else_block):
        scf.YieldOp([], ip=ir.InsertionPoint(block))
    return op


def copy_loop(source: ir.Value, target: ir.Value) -> ir.OpView:
    """A parallel loop that copies between two buffers that do not overlap."""
    with parallel(shape_of(target)) as (loop, indices):
        tile.StoreOp(load(source, indices, target.type.element_type), target, indices)
    return loop


def remark(op: ir.OpView, message: str, location: ir.Location | None = None) -> None:
    """Records on the kernel around `op` a decision that its author may want to know of."""
    kernel = op if op.name == "tile.kernel" else enclosing(op, "tile.kernel")
    assert kernel is not None
    where = source_line(location or op.location)
    text = ir.StringAttr.get(f"line {where.line}: {message}" if where else message)
    remarks = list(kernel.attributes[REMARKS]) if REMARKS in kernel.attributes else []
    if text not in remarks:
        kernel.attributes[REMARKS] = ir.ArrayAttr.get([*remarks, text])
