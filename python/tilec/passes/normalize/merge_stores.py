"""Replaces the stores to one element in both arms of a branch by a single store after it.

    if c: s[i] = g[i]
    else: s[i] = 0        ->        s[i] = g[i] if c else 0

That store needs no mask, so it keeps its vectors, and later passes can tell that it sets every element.
"""

from __future__ import annotations

from collections.abc import Hashable

from tilec._mlir import ir, native
from tilec._mlir.dialects import scf
from tilec.analysis.accesses import Access, accesses, holds_ordered
from tilec.ir import build
from tilec.ir.walk import (
    blocks,
    bottom_up,
    has_unroll_hint,
    is_defined_in,
    parents,
    statements,
    terminator,
    walk,
)
from tilec.passes.settings import Settings


def merge_stores(kernel: ir.OpView, settings: Settings) -> None:
    # Inner branches come first, so that an `elif` becomes one store for the branch around it.
    for branch in reversed(walk(kernel, "scf.if")):
        is_per_element = any(op.name == "tile.parallel" or has_unroll_hint(op) for op in parents(branch))
        if is_per_element and len(blocks(branch)) == 2 and not holds_ordered(branch):
            numbers: dict[Hashable, int] = {}
            first, second = (_last_stores(block, branch, numbers) for block in blocks(branch))
            if pairs := [(store, second[place]) for place, store in first.items() if place in second]:
                _merge(branch, pairs)


def _last_stores(
    block: ir.Block, branch: ir.OpView, numbers: dict[Hashable, int]
) -> dict[Hashable, ir.OpView]:
    """Those that could as well come after the branch, in order, by what their place is computed from."""
    found: dict[Hashable, ir.OpView] = {}
    later: list[Access] = []
    for op in reversed(statements(block)):
        own = accesses(op)
        if op.name == "tile.store" and not any(map(own[0].conflicts_with, later)):
            place = [_number(value, branch, numbers) for value in (op.buffer, *op.indices)]
            if None not in place:
                found[(*place, *op.attributes.items())] = op
        later += own
    return dict(reversed(found.items()))


def _number(root: ir.Value, branch: ir.OpView, numbers: dict[Hashable, int]) -> int | None:
    """The same for values that are computed alike from outside the branch; None if `root` is not."""

    def operands(value: ir.Value) -> list[ir.Value]:
        return [*value.owner.operands] if is_defined_in(value, branch) else []

    known: dict[ir.Value, int] = {}
    for value in bottom_up(root, operands):
        key: Hashable = value
        if is_defined_in(value, branch):
            if (op := value.owner).regions or not native.is_effect_free(op):
                return None
            key = (
                op.name,
                value.result_number,
                value.type,
                *op.attributes.items(),
                *map(known.get, op.operands),
            )
        known[value] = numbers.setdefault(key, len(numbers))
    return known[root]


def _merge(branch: ir.OpView, pairs: list[tuple[ir.OpView, ir.OpView]]) -> None:
    with build.before(branch):
        types = [value.type for value in (*branch.results, *(store.value for store, _ in pairs))]
        merged = scf.IfOp(branch.condition, types, has_else=True)
        copies: dict[ir.Value, ir.Value] = {}
        for (store, _), value in zip(pairs, list(merged.results)[len(branch.results) :], strict=True):
            for operand in (store.buffer, *store.indices):
                build.recompute(operand, branch, copies)
            build.clone(store, copies).operands[0] = value
        for old, new, stores in zip(blocks(branch), blocks(merged), zip(*pairs, strict=True), strict=True):
            scf.YieldOp(
                [*terminator(old).operands, *(store.value for store in stores)], ip=ir.InsertionPoint(new)
            )
            build.move_to_end([op for op in statements(old) if op not in stores], new)
    for old, new in zip(branch.results, merged.results, strict=False):
        old.replace_all_uses_with(new)
    branch.erase()
