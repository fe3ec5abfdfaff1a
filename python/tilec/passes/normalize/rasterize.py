"""Renumbers the blocks of a grid in bands, so that those that run together share more in the L2 cache."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.ir import build
from tilec.ir.scalars import i32
from tilec.ir.walk import body, integer_attribute, statements
from tilec.passes.rewiring import within_grid
from tilec.passes.settings import Settings


def rasterize(kernel: ir.OpView, settings: Settings) -> None:
    """Applies `row_panel` or `column_panel`.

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
            new = {dim: within_grid(value, kernel.grid[dim]) for dim, value in new.items()}
        for op in original:
            for dim, value in new.items():
                build.replace_uses(old[dim], value, op)
