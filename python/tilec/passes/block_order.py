"""Changes which block does which part of the grid, and when."""

from __future__ import annotations

import functools

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import is_ordered
from tilec.analysis.lookahead import Declined
from tilec.analysis.shared_memory import place
from tilec.ir import build
from tilec.ir.scalars import i32
from tilec.ir.walk import body, integer_attribute, producer, statements, terminator, walk
from tilec.passes.settings import Settings


def rasterize(kernel: ir.OpView, settings: Settings) -> None:
    """Applies `row_panel` or `column_panel`: blocks that start together then share more of what they read.

    With `row_panel = 2`, the blocks of a 3 x 3 grid (x across, y down) start in this order:

        0 2 4
        1 3 5
        6 7 8
    """
    for name, banded in (("row_panel", 1), ("column_panel", 0)):
        if not (panel := integer_attribute(kernel, name)):
            continue
        del kernel.attributes[name]
        if len(kernel.grid) < 2:
            continue
        old, original = list(body(kernel).arguments), statements(body(kernel))
        across, along = kernel.grid[banded], kernel.grid[1 - banded]
        with ir.InsertionPoint.at_block_begin(body(kernel)), kernel.location:
            number = arith.addi(old[0], arith.muli(old[1], kernel.grid[0]))
            band_size = arith.muli(along, i32(panel))
            first = arith.muli(arith.divui(number, band_size), i32(panel))
            within = arith.remui(number, band_size)
            width = arith.minsi(arith.subi(across, first), i32(panel))
            new = {
                banded: _below(arith.addi(first, arith.remui(within, width)), across),
                1 - banded: _below(arith.divui(within, width), along),
            }
        for op in original:
            for dim, value in new.items():
                build.replace_uses(old[dim], value, op)


def persist(kernel: ir.OpView, settings: Settings) -> None:
    """Has each resident block of a kernel with roles loop over the grid.

    The producer then loads the next block's tiles while the consumer finishes the last one's. The grid is
    dealt out in advance, so this is done only if all blocks have the same amount of work.
    """
    if not settings.options.persistence or not walk(kernel, "tile.roles"):
        return
    try:
        _check_can_persist(kernel, settings)
    except Declined as reason:
        build.remark(kernel, f"the kernel is not persistent, because {reason}")
        return

    grid = list(kernel.grid)
    with build.before(kernel):
        total = functools.reduce(arith.muli, grid)
        new = ir.Operation.create(
            "tile.kernel", [], [total], dict(kernel.attributes.items()), regions=1
        ).opview
        new.attributes["persistent"] = ir.UnitAttr.get()
        block = build.empty_body(new, 1)
    build.move_to_end(statements(body(kernel)), block)

    (roles,) = walk(new, "tile.roles")
    for role in (body(roles, 0), body(roles, 1)):
        work = statements(role)
        with (
            build.before(terminator(role), kernel.location),
            build.serial(block.arguments[0], total, tile.grid_size()) as loop,
        ):
            number, point = loop.induction_variable, []
            for extent in grid[:-1]:
                point.append(arith.remui(number, extent))
                number = arith.divui(number, extent)
            point.append(_below(number, grid[-1]))
        build.move_to_end(work, loop.body)
        for old, value in zip(body(kernel).arguments, point, strict=True):
            build.replace_uses(old, value, loop)
    kernel.erase()


def _below(value: ir.Value, extent: ir.Value) -> ir.Value:
    """Changes nothing, but lets the range analysis see that `value` is in the grid."""
    return arith.minsi(arith.maxsi(value, i32(0)), arith.subi(extent, i32(1)))


def _check_can_persist(kernel: ir.OpView, settings: Settings) -> None:
    block_ids = set(body(kernel).arguments)

    @functools.cache
    def is_same_for_all(value: ir.Value) -> bool:
        op = producer(value)
        if op is None:
            return value not in block_ids
        return op.name != "tile.load" and not op.regions and all(map(is_same_for_all, op.operands))

    for op in walk(kernel, "scf.for", "scf.if", "scf.while", "tile.pipeline"):
        has_work = walk(op, "tile.bulk_load", "tile.gemm")
        if op.name == "scf.while" or (has_work and not all(map(is_same_for_all, op.operands))):
            raise Declined("its blocks may have different amounts of work")
    if any(map(is_ordered, walk(kernel, "tile.load", "tile.store", "tile.atomic"))):
        raise Declined("its blocks may wait for each other")
    if place(kernel, repeats=True).total_bytes > settings.target.shared_bytes:
        raise Declined("its other buffers need the shared memory of its pipeline")
