"""Gives the fragment in each copy to or from tensor memory a layout that the instructions have."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.tensor_memory import is_tmem_copy, sides_of
from tilec.analysis.views import label_of
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, shape_of
from tilec.ir.context import source_line
from tilec.ir.layouts import distributed_layout, set_distributed_layout
from tilec.ir.walk import walk
from tilec.passes.rewiring import route_through, temporary
from tilec.passes.settings import Settings
from tilec.targets.nvidia.tmem.memory import plan_copy


def select_tmem_copies(kernel: ir.OpView, settings: Settings) -> None:
    for copy in filter(is_tmem_copy, walk(kernel, "tile.copy")):
        lay_out_copy(copy, Indices(kernel))


def lay_out_copy(copy: ir.OpView, indices: Indices) -> None:
    """A fragment that already has an unsuitable layout is copied."""
    tile, fragment = sides_of(copy)
    try:
        layouts = [transfer.layout() for transfer in plan_copy(copy, shape_of(tile)[-1], indices)]
    except Declined as reason:
        raise CompileError(
            f"`{label_of(tile)}` is in tensor memory and cannot be copied here, because {reason}",
            source_line(copy.location),
        ) from None
    own, is_load = distributed_layout(fragment.owner), fragment == copy.target
    if own not in layouts:
        if own is not None:
            with build.before(copy):
                fragment = temporary(fragment, FRAGMENT)
            route_through(copy, int(is_load), fragment, reads=not is_load, writes=is_load)
        set_distributed_layout(fragment.owner, layouts[0])
