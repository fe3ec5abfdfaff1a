"""What may be moved when gemms are scheduled, and how far up its block."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tilec._mlir import ir, native
from tilec.analysis.accesses import accesses, holds_ordered
from tilec.analysis.channels import is_filled_twice
from tilec.analysis.gemms import is_async_gemm
from tilec.analysis.statements import feeders
from tilec.ir.walk import preceding, walk
from tilec.passes.settings import Settings

#: Each rewrite surveys the whole kernel again, which would take too long with more gemms than this.
_MOST_GEMMS = 32


def gemms_to_schedule(kernel: ir.OpView, settings: Settings) -> list[ir.OpView]:
    """The wgmmas that the compiler awaits, unless they are to stay as they are."""
    gemms = [*filter(is_async_gemm, walk(kernel, "tile.gemm"))]
    return gemms if settings.options.gemm_scheduling and len(gemms) <= _MOST_GEMMS else []


class Place(NamedTuple):
    """An op that a statement can come right after, if the ops `along` go with it."""

    op: ir.OpView
    along: list[ir.OpView]
    can_pass: bool


def earlier_places(statement: ir.OpView) -> Iterator[Place]:
    """Where it can go with the receives and the scalars that it needs, nearest first."""
    along: list[ir.OpView] = []
    needed, own = {*feeders(statement)}, accesses(statement)
    for op in preceding(statement):
        if op in needed and _can_go_along(op):
            along = [op, *along]
            needed.update(feeders(op))
            continue
        is_free = not any(a.conflicts_with(b) for a in accesses(op) for b in own)
        yield Place(op, along, can_pass := is_free and op not in needed and _can_be_passed(op))
        if not can_pass:
            return


def _can_go_along(op: ir.OpView) -> bool:
    if op.name == "tile.receive":
        return not is_filled_twice(op.channel)
    return op.name == "tile.alloc" or (native.is_pure(op) and not op.regions)


def _can_be_passed(op: ir.OpView) -> bool:
    if op.name in ("tile.receive", "tile.release"):
        return not is_filled_twice(op.channel)
    return not holds_ordered(op) and not walk(op, "tile.gemm", "tile.receive", "tile.release", "tile.send")


def is_rotated(loop: ir.OpView) -> bool:
    """Whether a warpgroup's turn in `loop` lasts from one gemm to another, which should stay together."""
    return any(gemm.ping_pong_wait and not gemm.ping_pong_signal for gemm in walk(loop, "tile.gemm"))
