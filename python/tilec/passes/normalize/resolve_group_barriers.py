"""Decides which threads each of the author's barriers in a group waits for."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.uniformity import Uniformity
from tilec.ir.walk import enclosing, integer_attribute, set_integer_attribute, threads_of, walk
from tilec.passes.settings import Settings


def resolve_group_barriers(kernel: ir.OpView, settings: Settings) -> None:
    """Afterwards a plain barrier is for its group, and one for other threads has a number."""
    barriers = [op for op in walk(kernel, "tile.barrier") if not op.warp and enclosing(op, "tile.partition")]
    if not settings.options.barriers:
        _widen([op for op in barriers if op.id is None], kernel)
    if barriers and walk(kernel, "tile.mbarriers", "tile.barrier_arrive"):
        _unnumber([op for op in barriers if op.count is not None], kernel)


def _widen(plain: list[ir.OpView], kernel: ir.OpView) -> None:
    """An author who places all barriers writes `__syncthreads()` in each role, for the roles to meet at."""
    if {thread for op in plain for thread in threads_of(op)} == set(threads_of(kernel)):
        for op in plain:
            set_integer_attribute(op, "id", 0)


def _unnumber(numbered: list[ir.OpView], kernel: ir.OpView) -> None:
    """A number that only one group uses, for all its threads, is as good as the group's own barrier.

    Later passes count on that one, and so add no second barrier beside it.
    """
    users: dict[int, list[ir.OpView]] = {}
    for op in walk(kernel, "tile.barrier", "tile.barrier_arrive"):
        if "id" in op.attributes:
            users.setdefault(integer_attribute(op, "id"), []).append(op)
    uniformity = Uniformity(kernel)
    for ops in users.values():
        threads = threads_of(ops[0])
        if all(
            op in numbered
            and threads_of(op) == threads
            and integer_attribute(op, "count") == len(threads)
            and not uniformity.is_divergent(op)
            for op in ops
        ):
            for op in ops:
                del op.attributes["id"], op.attributes["count"]
