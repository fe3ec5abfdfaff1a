"""Traverses IR: an op's parents, neighbours, users and attributes.

A handle to an op or value dangles once that op is erased, and a new op may then compare equal to it. So a
pass erases last, and keeps no table of handles beyond that. An op's hash also changes with its attributes
and operands, so a table of ops does not outlast a change to one of them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from tilec._mlir import ir, native

COUNTED_LOOPS = ("scf.for", "tile.pipeline")
LOOPS = (*COUNTED_LOOPS, "scf.while", "tile.scheduler")
_THREAD_SCOPES = ("tile.partition", "tile.kernel")
_Node = TypeVar("_Node")


def walk(root: ir.OpView, *names: str) -> list[ir.OpView]:
    """`root` and the ops inside it in program order; only those of the given `names`, if there are any."""
    return native.walk(root, names)


def blocks(op: ir.OpView) -> list[ir.Block]:
    return [block for region in op.regions for block in region.blocks]


def body(op: ir.OpView, region: int = 0) -> ir.Block:
    return op.regions[region].blocks[0]


def statements(block: ir.Block) -> list[ir.OpView]:
    """The ops of `block` without its terminator."""
    return list(block.operations)[:-1]


def terminator(block: ir.Block) -> ir.OpView:
    return block.operations[len(block.operations) - 1]


def following(op: ir.OpView) -> Iterator[ir.OpView]:
    """The statements after `op` in its block. Unlike a list of them, it costs only what is taken."""
    current = _next(op)
    while current is not None and (after := _next(current)) is not None:
        yield current.opview
        current = after


def preceding(op: ir.OpView) -> Iterator[ir.OpView]:
    """Likewise the statements before `op`, nearest first."""
    while (op := native.previous(op)) is not None:
        yield op


def _next(op: ir.OpView) -> ir.Operation | None:
    return ir.InsertionPoint.after(op.operation).ref_operation


def parents(op: ir.OpView, stop: ir.OpView | None = None) -> Iterator[ir.Operation]:
    """The ops around `op`, innermost first, up to but without `stop`.

    They end with its kernel. A loop of the host around that repeats the launch, and nothing within a block.
    """
    while (op := op.parent) is not None and (stop is None or op != stop):
        yield op
        if op.name == "tile.kernel":
            return


def enclosing(op: ir.OpView, *names: str) -> ir.OpView | None:
    return next((parent.opview for parent in parents(op) if parent.name in names), None)


def has_unroll_hint(loop: ir.OpView) -> bool:
    return "tile.unroll" in loop.attributes or "tile.vectorize" in loop.attributes


def is_inside(op: ir.OpView, ancestor: ir.OpView) -> bool:
    return any(parent == ancestor for parent in parents(op))


def block_of(op: ir.OpView) -> ir.Block:
    return op.operation.block


def statement_in(block: ir.Block, op: ir.OpView) -> ir.OpView | None:
    """The op of `block` that is or holds `op`."""
    while op.parent is not None:
        if block_of(op) == block:
            return op.opview
        op = op.parent
    return None


def in_program_order(ops: Iterable[ir.OpView]) -> list[ir.OpView]:
    """As `walk` would list them, at a cost that does not grow with the rest of the program."""

    def compare(a: list[ir.OpView], b: list[ir.OpView]) -> int:
        for x, y in zip(a, b, strict=False):
            if x != y and block_of(x) == block_of(y):
                return -1 if x.is_before_in_block(y) else 1
            if x != y:
                siblings = blocks(x.parent)
                return siblings.index(block_of(x)) - siblings.index(block_of(y))
        return len(a) - len(b)

    paths = [[*reversed([*parents(op)]), op] for op in ops]
    return [path[-1] for path in sorted(paths, key=functools.cmp_to_key(compare))]


def sides(choice: ir.OpView) -> list[ir.Value]:
    """What an `arith.select`, or an `scf.if` with one result, gives for a true and for a false condition."""
    if choice.name == "arith.select":
        return [choice.true_value, choice.false_value]
    return [terminator(block).operands[0] for block in blocks(choice)]


def producer(value: ir.Value) -> ir.OpView | None:
    """The op whose result `value` is."""
    return None if isinstance(value, ir.BlockArgument) else value.owner


def bottom_up(root: _Node, below: Callable[[_Node], Iterable[_Node]]) -> Iterator[_Node]:
    """Each node of an expression once, after those `below` it, however deep or widely shared they are."""
    seen, path = {root}, [(root, iter(below(root)))]
    while path:
        for node in path[-1][1]:
            if node not in seen:
                seen.add(node)
                path.append((node, iter(below(node))))
                break
        else:
            yield path.pop()[0]


def is_produced_by(value: ir.Value, *names: str) -> bool:
    return not isinstance(value, ir.BlockArgument) and value.owner.name in names


def operands_from(value: ir.Value, *names: str) -> list[ir.Value]:
    """What `value` is computed from, if by an op of one of the given `names`; else nothing."""
    return [*value.owner.operands] if is_produced_by(value, *names) else []


def definer(value: ir.Value) -> ir.OpView:
    """The op whose result or block argument `value` is."""
    return value.owner.owner if isinstance(value, ir.BlockArgument) else value.owner


def is_defined_in(value: ir.Value, op: ir.OpView) -> bool:
    """Whether `value` exists only within the regions of `op`."""
    owner = definer(value)
    return is_inside(owner, op) or (isinstance(value, ir.BlockArgument) and owner == op)


def users(value: ir.Value, *names: str) -> list[ir.OpView]:
    """Each comes once; only those of the given `names`, if there are any."""
    return native.users(value, names, ())


def integer_attribute(op: ir.OpView, name: str, default: int = 0) -> int:
    return int(op.attributes[name].value) if name in op.attributes else default


def set_integer_attribute(op: ir.OpView, name: str, value: int) -> None:
    op.attributes[name] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)


def threads_of(op: ir.OpView) -> range:
    """The threads of the innermost partition or kernel that is or holds `op`; of replicas, the first."""
    scope = op if op.name in _THREAD_SCOPES else enclosing(op, *_THREAD_SCOPES)
    first = integer_attribute(scope, "first")
    return range(first, first + integer_attribute(scope, "threads"))


def thread_count(op: ir.OpView) -> int:
    return len(threads_of(op))


def covers(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


def are_disjoint(a: range, b: range) -> bool:
    return a.stop <= b.start or b.stop <= a.start


def may_precede(op: ir.OpView, other: ir.OpView, scope: ir.OpView) -> bool:
    """Whether `op` may run before `other` within `scope`: earlier, or in an earlier iteration."""
    loops = (each for each in (*parents(op, scope), scope) if each.name in LOOPS)
    return in_program_order([op, other])[0] == op or any(is_inside(other, loop) for loop in loops)
