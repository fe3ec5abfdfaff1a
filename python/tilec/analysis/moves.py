"""Recognises a load from global memory that is only stored to shared memory, as `cp.async` can do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tilec._mlir import ir, native
from tilec.analysis.views import base_of
from tilec.ir.buffers import FRAGMENT, GLOBAL, SHARED, scope_of
from tilec.ir.scalars import constant_value, is_zero
from tilec.ir.walk import blocks, bottom_up, is_produced_by, sides, terminator, users, walk

#: On a store whose author awaits it as an asynchronous copy.
ASYNC = "tile.async"


class Mask(NamedTuple):
    """A select or an `scf.if` that gives zero unless it takes `side`, which is 0 for a true condition."""

    choice: ir.OpView
    side: int


@dataclass(frozen=True)
class Move:
    """The stored value is what `load` reads, or zero where one of the `masks`, outermost first, says so."""

    load: ir.OpView
    masks: tuple[Mask, ...]

    @property
    def choice(self) -> ir.OpView | None:
        """The outermost mask's."""
        return self.masks[0].choice if self.masks else None


def alternatives(value: ir.Value) -> list[ir.Value]:
    """The values among which selects and branches choose `value`."""

    def below(each: ir.Value) -> list[ir.Value]:
        if is_produced_by(each, "scf.if"):
            return [terminator(block).operands[each.result_number] for block in blocks(each.owner)]
        return sides(each.owner) if is_produced_by(each, "arith.select") else []

    return [each for each in bottom_up(value, below) if not below(each)]


def reads_as_is(value: ir.Value) -> bool:
    """Whether `value` is a plain load from a tensor that gives zero past its edges."""
    if not is_produced_by(value, "tile.load") or scope_of(value.owner.buffer) != GLOBAL:
        return False
    return (
        "order" not in value.owner.attributes
        and "padding" not in base_of(value.owner.buffer).owner.attributes
    )


def _can_be_masked(op: ir.OpView) -> bool:
    """Whether `op`, without its regions, only computes or reads. A division is defined for any operands."""
    if op.name == "tile.load":
        return "order" not in op.attributes and scope_of(op.buffer) in (GLOBAL, SHARED, FRAGMENT)
    if op.name == "tile.assumed":
        return constant_value(op.condition) is not None
    return op.name == "scf.if" or op.name.startswith("arith.") or (not op.regions and native.is_pure(op))


def move_into(store: ir.OpView) -> Move | None:
    """The move that `store` ends, if it is directly in a parallel loop."""
    return _move_into(store) if store.parent.name == "tile.parallel" else None


def thread_move_into(store: ir.OpView) -> Move | None:
    """The move that `store` ends, wherever it is, if at most one condition has to hold for it to load."""
    move = _move_into(store)
    return move if move and [mask.side for mask in move.masks] in ([], [0]) else None


def _move_into(store: ir.OpView) -> Move | None:
    if store.name != "tile.store" or scope_of(store.buffer) != SHARED:
        return None
    value, masks = store.value, list[Mask]()
    while is_produced_by(value, "arith.select", "scf.if", "tile.load"):
        op = value.owner
        if (
            len(op.results) > 1
            or len(users(value)) > 1
            or op.parent not in (store.parent, *(m.choice for m in masks))
        ):
            return None
        if op.name == "tile.load":
            return Move(op, tuple(masks)) if reads_as_is(value) else None
        are_zero = [*map(is_zero, sides(op))]
        if are_zero.count(True) != 1 or not all(map(_can_be_masked, walk(op))):
            return None
        masks.append(Mask(op, are_zero.index(False)))
        value = sides(op)[masks[-1].side]
    return None
