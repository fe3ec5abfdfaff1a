"""Drops the barriers, waits and fences whose work a neighbour does.

Each earlier pass orders what it adds without regard to the others. Two statements are *neighbours* if nothing
between them touches memory or other threads, even if one is at the near end of a loop that is sure to run.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable

from tilec._mlir import ir
from tilec.analysis.accesses import accesses, holds_ordered
from tilec.analysis.gemms import is_async_gemm
from tilec.analysis.indices import Indices, is_sure_to_run
from tilec.analysis.views import accessors
from tilec.ir.buffers import FRAGMENT, LOCAL, enum_case
from tilec.ir.walk import (
    LOOPS,
    block_of,
    body,
    enclosing,
    following,
    integer_attribute,
    preceding,
    statements,
    users,
    walk,
)
from tilec.passes.settings import Settings

#: On a release: one lane can make it for its warp without a warp barrier.
CONVERGED = "tile.converged"
#: On an acquire: the slot has never been used, so there is nothing to wait for.
UNUSED = "tile.unused"


def prune_barriers(kernel: ir.OpView, settings: Settings) -> None:
    indices = Indices(kernel)
    for op in walk(kernel, "tile.barrier", "tile.await"):
        if (later := _neighbour(op, indices, 1)) is not None and _covers(later, op):
            op.erase()
    for channel in walk(kernel, "tile.channel"):
        if len(acquires := users(channel.result, "tile.acquire")) == 1 and not enclosing(acquires[0], *LOOPS):
            acquires[0].attributes[UNUSED] = ir.UnitAttr.get()
    is_for_gemms_alone = functools.cache(_is_for_gemms_alone)
    for release in walk(kernel, "tile.release"):
        if is_for_gemms_alone(release.channel, *release.buffers):
            release.attributes[CONVERGED] = ir.UnitAttr.get()
        elif (fence := _repeated_fence(release, indices)) is not None:
            fence.erase()
            release.attributes[CONVERGED] = ir.UnitAttr.get()


def _neighbour(op: ir.OpView, indices: Indices, direction: int) -> ir.OpView | None:
    """The next one if `direction` is 1, and the last one if it is -1."""
    ops: Iterable[ir.OpView] = following(op) if direction == 1 else preceding(op)
    while (found := next(filter(_is_public, ops), None)) is not None and is_sure_to_run(found, indices):
        ops = statements(body(found))[::direction]
    return found


def _is_public(op: ir.OpView) -> bool:
    return holds_ordered(op) or any(a.scope not in (FRAGMENT, LOCAL) for a in accesses(op))


def _covers(later: ir.OpView, op: ir.OpView) -> bool:
    if later.name != op.name:
        return False
    if op.name == "tile.barrier":
        return not any(name in each.attributes for each in (op, later) for name in ("id", "warp"))
    are_loads = enum_case(op.queue) == enum_case(later.queue) == "load"
    return are_loads and integer_attribute(later, "pending") <= integer_attribute(op, "pending")


def _is_for_gemms_alone(channel: ir.Value, *buffers: ir.Value) -> bool:
    """The warp barrier would order the other lanes' reads, and their wait for the slot, before the release.

    A gemm's reads end for the whole warp at once, and it starts only when every lane has passed that wait.
    """
    readers = (op for buffer in buffers for op in accessors(buffer))
    if not all(is_async_gemm(op) or op.name in ("tile.bulk_load", "tile.release") for op in readers):
        return False
    for receive in users(channel, "tile.receive"):
        later = (op for op in following(receive) if is_async_gemm(op) or _releases(op, channel))
        if not any(map(is_async_gemm, itertools.islice(later, 1))):
            return False
    return True


def _releases(op: ir.OpView, channel: ir.Value) -> bool:
    return any(release.channel == channel for release in walk(op, "tile.release"))


def _repeated_fence(release: ir.OpView, indices: Indices) -> ir.OpView | None:
    """The fence before `release`, if the warp has just passed a fence and a barrier for another."""
    chain = [release]
    for name in ("tile.fence", "tile.release", "tile.fence"):
        op = _neighbour(chain[-1], indices, -1)
        if (
            op is None
            or op.name != name
            or (op.accumulators if name == "tile.fence" else "after_gemms" in op.attributes)
        ):
            return None
        chain.append(op)
    return chain[1] if block_of(chain[1]) == block_of(release) else None
