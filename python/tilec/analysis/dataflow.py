"""Which loop variables a value is computed from."""

from __future__ import annotations

from collections.abc import Iterable

from tilec._mlir import ir
from tilec.ir.walk import block_of, blocks, body, definer, is_defined_in, parents, terminator


def inputs_of(values: Iterable[ir.Value], scope: ir.OpView) -> set[ir.Value]:
    """`values` and all within `scope` that they derive from, by operands, yields and loop bounds.

    It does not follow values through memory: of a load, it has the buffer and the indices.
    """
    found: set[ir.Value] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if value not in found:
            found.add(value)
            if is_defined_in(value, scope) and (op := definer(value)) != scope:
                pending += op.operands
                pending += (yielded for block in blocks(op) for yielded in terminator(block).operands)
    return found


def branches_around(op: ir.OpView, scope: ir.OpView) -> list[tuple[ir.Value, bool]]:
    """The conditions within `scope` that lead to `op`, outermost first, each with the outcome that does."""
    found = []
    for parent in [*parents(op, scope)]:
        if parent.name == "scf.if":
            found.append((parent.operands[0], block_of(op) == body(parent)))
        op = parent
    return found[::-1]
