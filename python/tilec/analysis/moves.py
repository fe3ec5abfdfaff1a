"""Recognises a load from global memory that is only stored to shared memory, as `cp.async` can do."""

from __future__ import annotations

from dataclasses import dataclass

from tilec._mlir import ir, native
from tilec.analysis.views import base_of
from tilec.ir.buffers import GLOBAL, SHARED, scope_of
from tilec.ir.scalars import is_zero
from tilec.ir.walk import blocks, is_produced_by, sides, statements, users

#: On a store whose author awaits it as an asynchronous copy.
ASYNC = "tile.async"


@dataclass(frozen=True)
class Move:
    """The stored value is what `load` reads, or zero where `choice`, a select or an `scf.if`, is false."""

    load: ir.OpView
    choice: ir.OpView | None


def _is_plain_load(op: ir.OpView) -> bool:
    return op.name == "tile.load" and "order" not in op.attributes and scope_of(op.buffer) in (GLOBAL, SHARED)


def move_into(store: ir.OpView) -> Move | None:
    """The move that `store` ends, if it is directly in a parallel loop."""
    return thread_move_into(store) if store.parent.name == "tile.parallel" else None


def thread_move_into(store: ir.OpView) -> Move | None:
    """The move that `store` ends, wherever it is."""
    if store.name != "tile.store" or scope_of(store.buffer) != SHARED:
        return None
    value, choice = store.value, None
    if is_produced_by(value, "arith.select", "scf.if") and len(value.owner.results) == 1:
        choice = value.owner
        inside = (op for block in blocks(choice) for op in statements(block))
        if len(users(value)) > 1 or not all(native.is_pure(op) or _is_plain_load(op) for op in inside):
            return None
        value, otherwise = sides(choice)
        if not is_zero(otherwise):
            return None
    if not is_produced_by(value, "tile.load") or len(users(value)) > 1:
        return None
    load = value.owner
    if (
        scope_of(load.buffer) != GLOBAL
        or "order" in load.attributes
        or "padding" in base_of(load.buffer).owner.attributes
    ):
        return None
    return Move(load, choice) if load.parent in (store.parent, choice) else None
