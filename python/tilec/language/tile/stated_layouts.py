"""Checks a layout that an author wrote, and turns it into a layout attribute.

If no attribute can express it, the result is a string attribute with the reason, which becomes a remark.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilec._mlir import ir
from tilec.frontend.expressions.shapes import Extent, format_shape
from tilec.frontend.source import error
from tilec.ir.layouts import distributed_attribute, mapped_attribute, swizzled_attribute
from tilec.language.tile import formulas
from tilec.layout.distributed import Distributed
from tilec.layout.index import Index, Product, atoms_of, flatten
from tilec.layout.shared import PANEL_BYTES, Mapped, SharedLayout

_Function = Callable[..., Sequence[Any]]

#: No block has room for more elements than this. Of a larger tensor, only a corner is checked.
_MOST_ELEMENTS = 1 << 19
_SAMPLE_ELEMENTS = 1 << 16
_SAMPLE_OF_DYNAMIC_EXTENT = 8


def _check(formula: formulas.Formula, name: str, place: Callable[..., str], rank: int) -> None:
    def element(position: int) -> str:
        copy = formula.element(position)[rank:]
        return format_shape(formula.element(position)[:rank]) + "".join(f" in copy {each}" for each in copy)

    if (negative := np.flatnonzero((formula.table < 0).any(axis=0))).size:
        raise error(f"the layout of {name} gives element {element(negative[0])} a negative index")
    if (pair := formula.collision()) is not None:
        raise error(
            f"the layout of {name} is not one-to-one: elements {element(pair[0])} and {element(pair[1])} "
            f"both go to {place(*formula.table[:, pair[0]])}"
        )


def _tabulate(function: _Function, shape: Sequence[int], name: str) -> formulas.Formula:
    if math.prod(shape) > _MOST_ELEMENTS:
        raise error(f"{name} has {math.prod(shape)} elements, which is more than any block can hold")
    if (formula := formulas.read(function, shape)) is None:
        raise error(f"the layout of {name} must be known while tracing, but it uses a run-time value")
    return formula


def check_tensor(function: _Function, shape: Sequence[Extent], name: str) -> None:
    corner = [max(extent, 1) if isinstance(extent, int) else _SAMPLE_OF_DYNAMIC_EXTENT for extent in shape]
    while math.prod(corner) > _SAMPLE_ELEMENTS:
        corner[corner.index(max(corner))] //= 2
    if (formula := formulas.read(function, corner, by_element=False)) is not None:
        _check(formula, name, lambda *indices: format_shape(indices), len(shape))


def shared_attribute(function: _Function, shape: tuple[int, ...], bits: int, name: str) -> ir.Attribute:
    formula = _tabulate(function, shape, name)
    _check(formula, name, lambda *indices: format_shape(indices), len(shape))
    stored = [int(row.max()) + 1 for row in formula.table]
    if math.prod(stored) > _MOST_ELEMENTS:
        return ir.StringAttr.get(f"it spreads the buffer over {math.prod(stored)} elements")
    offsets, grid = flatten([*formula.table], stored), np.indices(shape).reshape(len(shape), math.prod(shape))
    if np.all(offsets == np.arange(math.prod(shape))):
        return mapped_attribute(Mapped.row_major(shape), len(shape))
    for panel_bytes in PANEL_BYTES if len(shape) >= 2 else ():
        fits = shape[-1] * bits % (8 * panel_bytes) == 0
        if fits and np.array_equal(SharedLayout(shape, bits, panel_bytes).offset([*grid]), offsets):
            return swizzled_attribute(panel_bytes)
    if formula.indices is None or any(isinstance(atom, Product) for atom in atoms_of(formula.indices)):
        return ir.StringAttr.get("it needs more than sums, bit operations, and constant factors and divisors")
    return mapped_attribute(Mapped(Index.of(flatten(formula.indices, stored)), math.prod(stored)), len(shape))


def distributed(
    function: _Function, shape: tuple[int, ...], copies: int, name: str
) -> tuple[ir.Attribute, int | None]:
    """`function` takes an element and the number of a copy, and gives a thread and the indices of a slot.

    Also returns how many slots a thread has, if the attribute numbers its registers as `function` does.
    """
    formula = _tabulate(function, (*shape, copies), name)
    if copies == 1:
        formula = formulas.Formula(shape, formula.table, None)
    _check(
        formula,
        name,
        lambda thread, *slot: f"slot {', '.join(map(str, slot))} of thread {thread}",
        len(shape),
    )
    held = np.bincount(formula.table[0]) if formula.table[0].max() < _MOST_ELEMENTS else np.zeros(1)
    if shape and held.min() == held.max() > 0:
        by_slot = np.lexsort(formula.table[::-1]).reshape(len(held), -1)
        coordinates = np.unravel_index(by_slot // copies, shape)
        layout = Distributed.fit(coordinates)
        if layout is not None and layout.covers(shape) and layout.register_count == held[0]:
            slots = flatten([*formula.table[1:]], [int(row.max()) + 1 for row in formula.table[1:]])
            is_dense = np.all(np.broadcast_to(slots, by_slot.size)[by_slot] == np.arange(held[0]))
            is_in_order = is_dense and np.array_equal(layout.table(), coordinates)
            return distributed_attribute(layout), layout.register_count if is_in_order else None
    return ir.StringAttr.get("its threads and slots are not digits of the elements' positions"), None
