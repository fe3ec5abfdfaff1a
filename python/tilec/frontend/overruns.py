"""Shortens a parallel loop whose last iterations only write past the ends of fragments.

    for i, j in T.Parallel(64, 128):  f[i, j] *= 2     =>     T.Parallel(64, 32), if `f` is 64 x 32

TileLang gives such a loop its fragment's iterations, so programs have them and work.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.accesses import accesses, holds_ordered
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, scope_of, shape_of
from tilec.ir.scalars import constant, constant_value
from tilec.ir.walk import body, walk


def trim_parallel_loops(function: ir.OpView) -> None:
    for loop in walk(function, "tile.parallel"):
        stores = walk(loop, "tile.store")
        if not stores or any(scope_of(store.buffer) != FRAGMENT for store in stores):
            continue
        for dim, (variable, extent) in enumerate(zip(body(loop).arguments, loop.operands, strict=True)):
            count = constant_value(extent) or 0
            useful = max(_reach(store, variable, count) for store in stores)
            if useful < count and _only_stores(loop):
                with build.before(loop):
                    loop.operands[dim] = constant(useful, extent.type)


def _reach(store: ir.OpView, variable: ir.Value, count: float) -> float:
    """How many of the variable's first `count` values may keep the store within its fragment."""
    sizes = zip(store.indices, shape_of(store.buffer), strict=True)
    return min([count, *(size for index, size in sizes if index == variable)])


def _only_stores(loop: ir.OpView) -> bool:
    return not holds_ordered(loop) and all(a.op.name == "tile.store" for a in accesses(loop) if a.writes)
