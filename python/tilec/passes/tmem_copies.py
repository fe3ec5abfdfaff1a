"""Gives the fragment in each copy to or from tensor memory a layout that the instructions have."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.indices import Indices
from tilec.analysis.lookahead import Declined
from tilec.analysis.tensor_memory import is_tmem_copy, sides_of
from tilec.analysis.views import label_of
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, shape_of
from tilec.ir.context import source_line
from tilec.ir.layouts import distributed_layout, set_distributed_layout
from tilec.ir.walk import walk
from tilec.passes.rewiring import temporary
from tilec.passes.settings import Settings


def select_tmem_copies(kernel: ir.OpView, settings: Settings) -> None:
    """A fragment that already has an unsuitable layout is copied. Layout inference does the rest."""
    for copy in filter(is_tmem_copy, walk(kernel, "tile.copy")):
        tile, fragment = sides_of(copy)
        try:
            layouts = settings.target.layouts_for_tmem_copy(copy, shape_of(tile)[-1], Indices(kernel))
        except Declined as reason:
            raise CompileError(
                f"`{label_of(tile)}` is in tensor memory and cannot be copied here, because {reason}",
                source_line(copy.location),
            ) from None
        own = distributed_layout(fragment.owner)
        if own is None:
            set_distributed_layout(fragment.owner, layouts[0])
        elif own not in layouts:
            is_load = fragment == copy.target
            with build.before(copy):
                copy.operands[int(is_load)] = go_between = temporary(fragment, FRAGMENT)
            set_distributed_layout(go_between.owner, layouts[0])
            with (build.after if is_load else build.before)(copy):
                build.copy_loop(*((go_between, fragment) if is_load else (fragment, go_between)))
