"""Gives the same registers to like fragments of groups that have no thread in common.

LLVM and ptxas do not know that a thread is in the same group each time. So if the groups part more than once,
they keep every group's fragments alive in every thread.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.views import accessors
from tilec.ir.buffers import FRAGMENT, scope_of
from tilec.ir.walk import block_of, threads_of, walk
from tilec.passes.settings import Settings


def merge_fragments(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that no later pass asks which threads use a fragment."""
    if len(walk(kernel, "tile.warp_specialize")) < 2:
        return
    kept: list[tuple[ir.OpView, set[int]]] = []
    for op in [op for op in walk(kernel, "tile.alloc") if scope_of(op.result) == FRAGMENT]:
        own = {thread for threads in {*map(threads_of, accessors(op.result))} for thread in threads}
        for earlier, users in kept:
            if users.isdisjoint(own) and _are_alike(earlier, op):
                users |= own
                op.result.replace_all_uses_with(earlier.result)
                op.erase()
                break
        else:
            kept.append((op, own))


def _are_alike(first: ir.OpView, second: ir.OpView) -> bool:
    attributes = [
        {name: value for name, value in op.attributes.items() if name != "label"} for op in (first, second)
    ]
    is_in_same_block = block_of(first) == block_of(second)
    return is_in_same_block and first.result.type == second.result.type and attributes[0] == attributes[1]
