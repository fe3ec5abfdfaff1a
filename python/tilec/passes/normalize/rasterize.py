"""Renumbers the blocks of a grid in bands, so that those that run together share more in the L2 cache."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.analysis.accesses import Access, accesses
from tilec.analysis.indices import Indices
from tilec.analysis.views import locate, locate_element
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, storage_bits
from tilec.ir.scalars import i32
from tilec.ir.walk import body, integer_attribute, set_integer_attribute, statements, walk
from tilec.layout.index import Index
from tilec.layout.shared import CHUNK_BYTES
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
    if _should_go_by_columns(kernel):
        build.remark(kernel, "blocks start column by column, so that they complete each other's sectors")
        set_integer_attribute(kernel, "column_panel", 1)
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


def _should_go_by_columns(kernel: ir.OpView) -> bool:
    """Whether every store's rows are unaligned and go on in the next block along y, as in a transpose.

    The L2 cache is quicker over a sector that two blocks write in part if they do so at about one time.
    """
    is_free = not any(name in kernel.attributes for name in ("row_panel", "column_panel", "cluster"))
    if not is_free or len(kernel.grid) < 2 or walk(kernel, "tile.gemm", "tile.atomic", "scf.while"):
        return False
    indices = Indices(kernel)
    x, y = map(indices.variable, [*body(kernel).arguments][:2])

    def goes_on_along_y(store: Access) -> bool:
        if store.op.name not in ("tile.store", "tile.copy") or store.base.type.rank < 2:
            return False
        origin = [Index()] * store.view.type.rank
        is_element = store.op.name == "tile.store"
        place = locate_element(store.op, indices) if is_element else locate(store.view, origin, indices)
        *strides, last = map(indices.exact, store.base.owner.strides)
        row_bits = strides[-1] * storage_bits(store.base.type.element_type)
        is_unaligned = last == 1 and not row_bits.is_multiple_of(8 * CHUNK_BYTES)
        return is_unaligned and y in (column := place.coordinates[-1].variables) and x not in column

    stores = [each for each in accesses(kernel) if each.writes and each.scope == GLOBAL]
    return bool(stores) and all(map(goes_on_along_y, stores))
