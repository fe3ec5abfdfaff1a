"""Moves the fence before a release up to the last ordinary read of the slot, or drops it if one follows that.

A fence takes as long as a small gemm. Just before the release, it would hold up the next one.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.accesses import Access, accesses, is_ordered
from tilec.analysis.gemms import is_async_gemm
from tilec.ir.buffers import SHARED
from tilec.ir.walk import following, preceding, walk
from tilec.passes.settings import Settings


def hoist_fences(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that fences are in place, so that a release which needs one has its own."""
    for fence in filter(_is_fence, walk(kernel, "tile.fence") if settings.options.gemm_scheduling else ()):
        if (release := next(following(fence), None)) is not None and release.name == "tile.release":
            _hoist(fence, release)


def _is_fence(op: ir.OpView) -> bool:
    return bool(op.name == "tile.fence" and not op.accumulators)


def _hoist(fence: ir.OpView, release: ir.OpView) -> None:
    def needs_fence(access: Access) -> bool:
        is_store = access.writes and access.scope == SHARED and access.op.name != "tile.release"
        return is_store or access.base in release.buffers

    place = None
    for op in preceding(fence):
        if _is_fence(op):
            return fence.erase()
        if op.name == "tile.await":
            place = op
        elif not is_async_gemm(op) and (_is_opaque(op) or any(map(needs_fence, accesses(op)))):
            break
    if place is not None:
        fence.move_before(place)


def _is_opaque(op: ir.OpView) -> bool:
    return any(
        is_ordered(each) and each.name not in ("tile.schedule_barrier", "tile.fence") for each in walk(op)
    )
