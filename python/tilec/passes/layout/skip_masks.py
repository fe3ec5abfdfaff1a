"""Skips a mask in the iterations where it changes nothing, and lets a gemm replace the fill before it.

A mask is a choice of a constant for some elements of a tile. If its condition is linear in the element's
position, then testing one corner tells whether it leaves the whole tile alone, as it does in all but the last
step or two of a causal or ragged loop.
"""

from __future__ import annotations

import functools

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.analysis.accesses import accesses, holds_ordered
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.indices import Indices
from tilec.analysis.moves import move_into
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import accessors, base_of, locate_element, overwrites, statements_using
from tilec.ir import build
from tilec.ir.scalars import constant, constant_value, i32, is_zero
from tilec.ir.walk import (
    COUNTED_LOOPS,
    LOOPS,
    block_of,
    body,
    bottom_up,
    enclosing,
    following,
    is_defined_in,
    is_inside,
    is_produced_by,
    operands_from,
    sides,
    statements,
    walk,
)
from tilec.passes.rewiring import with_clear
from tilec.passes.settings import Settings

_JOINS = ("arith.andi", "arith.ori")
_LINEAR = ("arith.addi", "arith.subi", "arith.muli", "arith.extsi")


def skip_masks(kernel: ir.OpView, settings: Settings) -> None:
    if not settings.options.mask_skipping:
        return
    indices, uniformity = Indices(kernel), Uniformity(kernel)
    replaced: list[ir.OpView] = []
    for loop in walk(kernel, "tile.parallel"):
        if holds_ordered(loop) or walk(loop, "tile.async_copy"):
            continue
        stores = [access.op for access in accesses(loop) if access.writes]
        if len(stores) == 1 and is_zero(stores[0].value) and (fill := _skip_fill(loop, stores[0], indices)):
            replaced += fill
        elif _repeats(loop, stores) and not any(map(move_into, stores)):
            # A masked load is left whole: its mask is free, and under a branch it could not run ahead.
            replaced += _skip_mask(loop, stores, indices, uniformity)
    for op in replaced:
        op.erase()


def _repeats(loop: ir.OpView, stores: list[ir.OpView]) -> bool:
    """What sets an accumulator once for each tile does not count: in a branch, it serialises the wgmmas."""
    around = enclosing(loop, *LOOPS)
    if around is None or around.name != "tile.scheduler":
        return around is not None
    later = (gemm for op in following(loop) for gemm in walk(op, "tile.gemm"))
    return not any(op.name == "tile.store" and op.buffer == gemm.c for gemm in later for op in stores)


def _usual_outcome(choice: ir.OpView) -> bool | None:
    """The condition's value for the elements that a mask leaves alone; None if `choice` is no mask."""
    if choice.name not in ("arith.select", "scf.if") or len(choice.results) != 1:
        return None
    is_kept = [constant_value(side) is None for side in sides(choice)]
    is_kept = is_kept if any(is_kept) else [*map(is_zero, sides(choice))]
    return is_kept[0] if isinstance(choice.result.type, ir.FloatType) and is_kept[0] != is_kept[1] else None


def _skip_mask(
    loop: ir.OpView, stores: list[ir.OpView], indices: Indices, uniformity: Uniformity
) -> list[ir.OpView]:
    """Returns the ops that it has replaced."""
    masks = [(op, usual) for op in statements(body(loop)) if (usual := _usual_outcome(op)) is not None]
    if len(masks) != 1 or not walk(enclosing(loop, *LOOPS), "tile.gemm"):
        return []
    ((mask, usual),) = masks
    with build.before(loop):
        is_unmasked = _holds_throughout(mask.condition, usual, loop, indices, uniformity)
    if is_unmasked is None:
        return []
    build.remark(loop, "this mask runs only in the steps that need it")

    kept = sides(mask)[not usual]
    store = stores[0] if len(stores) == 1 and stores[0].value == mask.result else None
    gemm = store and is_zero(kept) and _gemm_that_adds_to(loop, store, indices)
    is_idle = store is not None and store.name == "tile.store" and is_produced_by(kept, "tile.load")
    is_idle = is_idle and locate_element(kept.owner, indices) == locate_element(store, indices)
    with build.before(loop):
        outcome, branch = constant(usual, is_unmasked.type), build.branch(is_unmasked)
        if not gemm and not is_idle:
            with ir.InsertionPoint.at_block_terminator(branch.then_block):
                plain = build.clone(loop, {})
            statements(body(plain))[statements(body(loop)).index(mask)].operands[0] = outcome
    build.move_to_end([loop], branch.else_block)
    if not gemm:
        return []
    with build.before(gemm):
        with_clear(gemm, is_unmasked)
    return [gemm]


def _holds_throughout(
    condition: ir.Value, wanted: bool, loop: ir.OpView, indices: Indices, uniformity: Uniformity
) -> ir.Value | None:
    """Builds a test, the same in all threads, that implies `condition == wanted` in every iteration."""
    tests: dict[ir.Value, ir.Value | None] = {}
    for value in bottom_up(condition, lambda value: operands_from(value, *_JOINS)):
        parts = operands_from(value, *_JOINS)
        known = [test for part in parts if (test := tests[part]) is not None]
        if not parts:
            tests[value] = _holds_at_corner(value, wanted, loop, indices, uniformity)
        elif is_produced_by(value, "arith.andi") == wanted:
            tests[value] = arith.andi(*known) if len(known) == 2 else None
        else:
            tests[value] = functools.reduce(arith.ori, known) if known else None
    return tests[condition]


def _holds_at_corner(
    condition: ir.Value, wanted: bool, loop: ir.OpView, indices: Indices, uniformity: Uniformity
) -> ir.Value | None:
    """Builds such a test for one term, from the iteration in which it is nearest to failing."""
    op = condition.owner if is_produced_by(condition, "arith.cmpi") else None
    inputs, variables = inputs_of([condition], loop), list(body(loop).arguments)
    inner = [value for value in inputs if is_defined_in(value, loop) and value not in variables]
    if any(uniformity.varies(value) for value in inputs if not is_defined_in(value, loop)):
        return None
    if not all(is_produced_by(value, *_LINEAR, "arith.cmpi") for value in inner):
        return None
    corner = {}
    if any(variable in inputs for variable in variables):
        predicate = None if op is None else arith.CmpIPredicate(op.predicate.value).name
        if op is None or predicate not in ("slt", "sle", "sgt", "sge"):
            return None
        # A side that may wrap is not linear.
        varying = (side for side in op.operands if is_defined_in(side, loop))
        if any(indices.exact(side) != indices.of(side) for side in varying):
            return None
        excess = indices.of(op.lhs) - indices.of(op.rhs)
        for argument, variable in zip(variables, indices.loop_variables(loop), strict=True):
            if (step := excess.coefficient(variable)) is None:
                return None
            is_worst_when_largest = (predicate in ("slt", "sle")) == wanted
            corner[argument] = i32(variable.high if (step > 0) == is_worst_when_largest else 0)
    at_corner = build.recompute(condition, loop, corner)
    return at_corner if wanted else arith.xori(at_corner, constant(1, condition.type))


def _gemm_that_adds_to(loop: ir.OpView, store: ir.OpView, indices: Indices) -> ir.OpView | None:
    """The gemm that is next to touch the fragment that `loop` sets whole."""
    fragment = base_of(store.buffer)
    gemm = next(filter(loop.is_before_in_block, statements_using(block_of(loop), fragment)), None)
    if gemm is None or gemm.name != "tile.gemm" or gemm.c != fragment or gemm.clear is not None:
        return None
    return gemm if overwrites(loop, fragment, indices) else None


def _skip_fill(loop: ir.OpView, store: ir.OpView, indices: Indices) -> list[ir.OpView]:
    """Has a gemm clear its accumulator in place of `loop`, and returns the ops that this replaces."""
    fragment, fills = base_of(store.buffer), [loop]
    if (gemm := _gemm_that_adds_to(loop, store, indices)) is None:
        if (first := _fill_before_steps(loop, fragment, indices)) is None:
            return []
        gemm = statements_using(block_of(loop), fragment)[0]
        if gemm.name != "tile.gemm" or gemm.c != fragment or gemm.clear is not None:
            return []
        fills.append(first)
    with build.before(gemm):
        with_clear(gemm, constant(1, ir.IntegerType.get_signless(1)))
    return [*fills, gemm]


def _fill_before_steps(loop: ir.OpView, fragment: ir.Value, indices: Indices) -> ir.OpView | None:
    """If `loop` clears the fragment for a serial loop's next step, the one that does so for the first.

    That has to be the fragment's only use outside the steps.
    """
    serial = loop.parent.opview
    if serial.name not in COUNTED_LOOPS or not overwrites(loop, fragment, indices):
        return None
    outside = [op for op in accessors(fragment) if not is_inside(op, serial)]
    if statements_using(body(serial), fragment)[-1] != loop or len(outside) != 1:
        return None
    first = outside[0].parent.opview
    if not overwrites(first, fragment, indices) or len(accesses(first)) > 1 or not is_zero(outside[0].value):
        return None
    return first if block_of(first) == block_of(serial) and first.is_before_in_block(serial) else None
