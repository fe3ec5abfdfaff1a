"""Changes which block does which part of the grid, and when."""

from __future__ import annotations

import functools
import math

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import is_ordered
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.lookahead import Declined
from tilec.analysis.shared_memory import place
from tilec.ir import build
from tilec.ir.scalars import constant_value, i32
from tilec.ir.walk import blocks, body, integer_attribute, is_produced_by, statements, terminator, walk
from tilec.passes.settings import Settings

#: Marks a loop each of whose iterations is another block of the grid.
OVER_BLOCKS = "tile.over_blocks"
_LEAST_OCCUPANCY = 0.9


def rasterize(kernel: ir.OpView, settings: Settings) -> None:
    """Applies `row_panel` or `column_panel`: blocks that start together then share more of what they read.

    With `row_panel = 2`, the blocks of a 3 x 3 grid (x across, y down) start in this order:

        0 2 4
        1 3 5
        6 7 8

    A cluster moves as a whole, so its blocks keep their ranks.
    """
    for name, banded in (("row_panel", 1), ("column_panel", 0)):
        if not (panel := integer_attribute(kernel, name)):
            continue
        del kernel.attributes[name]
        if len(kernel.grid) < 2:
            continue
        old, original = list(body(kernel).arguments), statements(body(kernel))
        wide = {dim: extent for dim, extent in zip((0, 1), kernel.cluster or (), strict=False) if extent > 1}
        with ir.InsertionPoint.at_block_begin(body(kernel)), kernel.location:
            grid, point = list(kernel.grid), list(old)
            for dim, extent in wide.items():
                grid[dim], point[dim] = (arith.divui(each[dim], i32(extent)) for each in (grid, point))
            across, along = grid[banded], grid[1 - banded]
            number = arith.addi(point[0], arith.muli(point[1], grid[0]))
            band_size = arith.muli(along, i32(panel))
            first = arith.muli(arith.divui(number, band_size), i32(panel))
            within = arith.remui(number, band_size)
            width = arith.minsi(arith.subi(across, first), i32(panel))
            new = {
                banded: arith.addi(first, arith.remui(within, width)),
                1 - banded: arith.divui(within, width),
            }
            for dim, extent in wide.items():
                new[dim] = arith.addi(arith.muli(new[dim], i32(extent)), arith.remui(old[dim], i32(extent)))
            new = {dim: _below(value, kernel.grid[dim]) for dim, value in new.items()}
        for op in original:
            for dim, value in new.items():
                build.replace_uses(old[dim], value, op)


def persist(kernel: ir.OpView, settings: Settings) -> None:
    """Has each resident block of a kernel with roles loop over the grid.

    The producer then loads the next block's tiles while the consumer finishes the last one's. The grid is
    dealt out in advance, so the shares must be equal. If the work grows or shrinks along one dimension, as
    under a causal mask, each block is dealt out together with its mirror image in that dimension.
    """
    if not settings.options.persistence or not walk(kernel, "tile.roles"):
        return
    try:
        if kernel.cluster is not None:
            raise Declined("its blocks are in clusters")
        mirrored = _uneven_dimension(kernel, settings)
        _check_can_persist(kernel, settings)
    except Declined as reason:
        build.remark(kernel, f"the kernel is not persistent, because {reason}")
        return

    grid = list(kernel.grid)
    with build.before(kernel):
        dealt = [
            arith.divui(arith.addi(each, i32(1)), i32(2)) if dim == mirrored else each
            for dim, each in enumerate(grid)
        ]
        total = functools.reduce(arith.muli, dealt)
        new = ir.Operation.create(
            "tile.kernel", [], [total], dict(kernel.attributes.items()), regions=1
        ).opview
        new.attributes["persistent"] = ir.UnitAttr.get()
        block = build.empty_body(new, 1)
    build.move_to_end(statements(body(kernel)), block)

    (roles,) = walk(new, "tile.roles")
    for role in blocks(roles):
        work = statements(role)
        with (
            build.before(terminator(role), kernel.location),
            build.serial(block.arguments[0], total, tile.grid_size()) as loop,
        ):
            loop.attributes[OVER_BLOCKS] = ir.UnitAttr.get()
            number, point = loop.induction_variable, []
            for extent in dealt[:-1]:
                point.append(arith.remui(number, extent))
                number = arith.divui(number, extent)
            point.append(_below(number, dealt[-1]))
            if mirrored is not None:
                loop, point[mirrored] = _visit_with_mirror(point[mirrored], grid[mirrored])
        build.move_to_end(work, loop.body)
        for old, value in zip(body(kernel).arguments, point, strict=True):
            build.replace_uses(old, value, loop)
    kernel.erase()


def _visit_with_mirror(near: ir.Value, extent: ir.Value) -> tuple[ir.OpView, ir.Value]:
    """A loop whose value is `extent - 1 - near` and then `near`, unless the two are one."""
    far = arith.subi(arith.subi(extent, i32(1)), near)
    count = arith.select(arith.cmpi(arith.CmpIPredicate.eq, near, far), i32(1), i32(2))
    with build.serial(i32(0), count) as loop:
        loop.attributes[OVER_BLOCKS] = ir.UnitAttr.get()
        is_first = arith.cmpi(arith.CmpIPredicate.eq, loop.induction_variable, i32(0))
        return loop, _below(arith.select(is_first, far, near), extent)


def _below(value: ir.Value, extent: ir.Value) -> ir.Value:
    """Changes nothing, but lets the range analysis see that `value` is in the grid."""
    return arith.maxsi(arith.minsi(value, arith.subi(extent, i32(1))), i32(0))


def _uneven_dimension(kernel: ir.OpView, settings: Settings) -> int | None:
    """The dimension of the grid on which the amount of work depends, if there is one."""
    heavy = [
        op
        for op in walk(kernel, "scf.for", "scf.if", "tile.pipeline")
        if walk(op, "tile.bulk_load", "tile.gemm")
    ]
    inputs = inputs_of((operand for op in heavy for operand in op.operands), kernel)
    dims = [dim for dim, argument in enumerate(body(kernel).arguments) if argument in inputs]
    is_from_data = any(is_produced_by(value, "tile.load") for value in inputs)
    if not walk(kernel, "scf.while") and not is_from_data:
        if not dims:
            return None
        waves = (
            math.prod(constant_value(extent) or 0 for extent in kernel.grid) / 2 / settings.target.processors
        )
        # Pairs are twice as coarse, so the last wave of them has to be nearly full.
        if len(dims) == 1 and waves > _LEAST_OCCUPANCY * math.ceil(waves):
            return dims[0]
    raise Declined("its blocks may have different amounts of work")


def _check_can_persist(kernel: ir.OpView, settings: Settings) -> None:
    if any(map(is_ordered, walk(kernel, "tile.load", "tile.store", "tile.atomic"))):
        raise Declined("its blocks may wait for each other")
    if place(kernel, repeats=True).total_bytes > settings.target.shared_bytes:
        raise Declined("its other buffers need the shared memory of its pipeline")
