"""Rewrites scans, reductions and copies into the few forms that later passes handle.

scan x to y              =>   copy x to a whole fragment, and scan that in place
reduce(shared[a:b])      =>   copy to a whole fragment, and reduce that
copy x[1:] to x[:-1]     =>   copy to a temporary, and from it
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import is_collective, own_accesses
from tilec.analysis.views import is_whole_fragment
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, LOCAL, TMEM, scope_of
from tilec.ir.scalars import is_narrow_float
from tilec.ir.walk import walk
from tilec.passes.normalize.overlapping_moves import order_overlapping_moves
from tilec.passes.rewiring import route_through, temporary
from tilec.passes.settings import Settings


def decompose(kernel: ir.OpView, settings: Settings) -> None:
    """Afterwards scans and reductions take whole fragments, and no copy overlaps itself.

    Tensor memory is reached by gemms, and by copies to and from whole fragments of its own type.
    """
    for scan in walk(kernel, "tile.scan"):
        _scan_in_place(scan)
    for reduce in walk(kernel, "tile.reduce"):
        for number, view in enumerate((reduce.source, reduce.target)):
            is_narrow = is_narrow_float(view.type.element_type)
            if is_narrow or not is_whole_fragment(view):
                with build.before(reduce):
                    buffer = temporary(view, FRAGMENT, ir.F32Type.get() if is_narrow else None)
                reads = number == 0 or "accumulate" in reduce.attributes
                route_through(reduce, number, buffer, reads=reads, writes=number == 1)
    for op in walk(kernel, "tile.copy", "tile.fill"):
        _reach_tmem_from_fragments(op)
    for copy in walk(kernel, "tile.copy"):
        read, write = own_accesses(copy)
        if read.conflicts_with(write):
            with build.before(copy):
                buffer = temporary(copy.source, FRAGMENT if is_collective(copy) else LOCAL)
            route_through(copy, 0, buffer, reads=True, writes=False)
    order_overlapping_moves(kernel)


def _reach_tmem_from_fragments(op: ir.OpView) -> None:
    def is_direct(view: ir.Value, other: ir.Value) -> bool:
        is_copy = op.name == "tile.copy" and "layout" not in op.attributes
        return is_copy and is_whole_fragment(other) and other.type.element_type == view.type.element_type

    for number in (0, 1) if op.name == "tile.copy" else (1,):
        view = op.operands[number]
        if scope_of(view) == TMEM and not is_direct(view, op.operands[1 - number]):
            with build.before(op):
                route_through(op, number, temporary(view, FRAGMENT), reads=number == 0, writes=number == 1)


def _scan_in_place(scan: ir.OpView) -> None:
    source, target = scan.source, scan.target
    is_narrow = is_narrow_float(target.type.element_type)
    with build.before(scan):
        if is_narrow or not is_whole_fragment(target):
            buffer = temporary(target, FRAGMENT, ir.F32Type.get() if is_narrow else None)
            route_through(scan, 1, buffer, reads=False, writes=True)
        if source != scan.target:
            tile.CopyOp(source, scan.target)
            scan.operands[0] = scan.target
