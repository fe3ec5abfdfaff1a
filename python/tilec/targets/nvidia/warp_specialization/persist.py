"""Makes a warp-specialized kernel persistent: each resident block loops over its share of the grid.

The producer then loads the next block's tiles while the consumer finishes the last one's. The grid is dealt
out in advance, so the shares must be equal. If the work grows or shrinks along one dimension, as under a
causal mask, each block is dealt out together with its mirror image in that dimension.
"""

from __future__ import annotations

import functools
import math

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import is_ordered
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.declined import Declined
from tilec.analysis.shared_memory import place
from tilec.ir import build
from tilec.ir.partitions import roles
from tilec.ir.scalars import constant_value, i32
from tilec.ir.walk import OVER_BLOCKS, body, is_produced_by, statements, terminator, walk
from tilec.passes.rewiring import within_grid
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import limits_of
from tilec.targets.nvidia.occupancy import has_sm_to_itself

_LEAST_OCCUPANCY = 0.9


def persist(kernel: ir.OpView, settings: Settings) -> None:
    if not settings.options.persistence or not roles(kernel):
        return
    try:
        if kernel.cluster is not None:
            raise Declined("its blocks are in clusters")
        mirrored = _uneven_dimension(kernel, settings)
        _check_can_persist(kernel, settings)
        # Only a kernel without gemms is short enough for the loop over the grid to matter.
        if has_sm_to_itself(kernel, limits_of(settings)) and not walk(kernel, "tile.gemm"):
            raise Declined("all its blocks run at once")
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

    for role in map(body, roles(new)):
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
            point.append(within_grid(number, dealt[-1]))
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
        return loop, within_grid(arith.select(is_first, far, near), extent)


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
            math.prod(constant_value(extent) or 0 for extent in kernel.grid)
            / 2
            / limits_of(settings).processors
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
