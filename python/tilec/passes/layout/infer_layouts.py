"""Gives every fragment and every parallel loop a layout. This never fails.

`select_layouts.py` chooses them. Every access is checked afterwards, and one that is not local to its thread
is repaired: by running a loop's updates serially, or by a conversion.
"""

from __future__ import annotations

import math

from tilec import limits
from tilec._mlir import ir
from tilec.analysis.accesses import accesses
from tilec.analysis.indices import Indices
from tilec.analysis.views import loop_shape
from tilec.ir.buffers import FRAGMENT
from tilec.ir.context import source_line
from tilec.ir.layouts import distributed_layout
from tilec.ir.walk import thread_count, walk
from tilec.passes.layout.localize_accesses import localize_accesses
from tilec.passes.layout.select_layouts import Selection
from tilec.passes.normalize.normalize_loops import serialize_updates
from tilec.passes.settings import Settings


def infer_layouts(kernel: ir.OpView, settings: Settings) -> None:
    indices = Indices(kernel)
    for loop in walk(kernel, "tile.parallel"):
        if any(access.scope == FRAGMENT for access in accesses(loop)):
            _check_share(loop, math.prod(loop_shape(loop, indices)) // thread_count(loop))
    while True:
        selection = Selection(kernel, settings.target)
        selection.run()
        ordered = (loop for loop in walk(kernel, "tile.parallel") if loop.in_order)
        if not (colliding := [loop for loop in ordered if selection.costs.has_remote_updates(loop)]):
            break
        selection.spreader.undo()
        serialize_updates(kernel, colliding)
    for op in selection.spreader.assigned:
        if op.name == "tile.alloc" and (layout := distributed_layout(op)):
            _check_share(op, layout.register_count)
    localize_accesses(kernel, settings.target)


def _check_share(op: ir.OpView, elements: int) -> None:
    limits.ELEMENTS_PER_THREAD.check(elements, lambda: source_line(op.location))
