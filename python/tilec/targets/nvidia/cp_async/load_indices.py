"""Prefetches the indices of the loads that run ahead, in a producer or in an earlier iteration."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.ir.walk import LOOPS, block_of, enclosing, walk
from tilec.passes.overlap.prefetch_indices import prefetch_indices
from tilec.passes.settings import Settings


def load_indices(kernel: ir.OpView, settings: Settings) -> None:
    """So are the conditions under which a step uses a ring, since its gemms would wait for them."""
    for loop in walk(kernel, "tile.pipeline"):
        ops = (op for op in walk(loop, "tile.bulk_load", "tile.slot", "tile.parallel") if _is_usual_load(op))
        if loads := [op for op in ops if enclosing(op, *LOOPS) == loop]:
            prefetch_indices(loop, loads, settings)


def _is_usual_load(op: ir.OpView) -> bool:
    """The loop that stands in for TMA, where a mask cuts a tile, runs too seldom to deserve registers."""
    if op.name != "tile.parallel":
        return True
    is_fallback = op.parent.name == "scf.if" and any(
        block_of(each) != block_of(op) for each in walk(op.parent.opview, "tile.expect_loads")
    )
    return "async" in op.attributes and not is_fallback
