"""Barriers for a block, a warp or a number of threads."""

from __future__ import annotations

from typing import Any

from tilec.frontend.expressions import arithmetic, checks, conversions, lifting
from tilec.frontend.expressions.values import INT32
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing.buffers import new_buffer
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import SHARED, enum_attribute
from tilec.language.core.threads import ALL_LANES, WARP_SIZE
from tilec.language.simt.shuffles import lane_mask

__all__ = [
    "sync_threads", "sync_warp", "syncthreads_and", "syncthreads_count", "syncthreads_or", "tvm_storage_sync",
]  # fmt: skip


def numbered_barrier(barrier_id: int | None, arrive_count: int | None) -> dict[str, int]:
    """The attributes of an op on one of the hardware's 16 barriers."""
    threads = current().require_kernel("a barrier").threads
    number = checks.static_integer(barrier_id or 0, "`barrier_id`")
    whole = arithmetic.ceildiv(threads, WARP_SIZE) * WARP_SIZE
    count = whole if arrive_count is None else checks.static_integer(arrive_count, "`arrive_count`")
    if not 0 <= number < 16 or not 0 < count <= whole or count % WARP_SIZE:
        raise error(
            f"a barrier has an id from 0 to 15 and counts whole warps of the block's {threads} "
            f"threads, but got id {number} and count {count}"
        )
    return {"id": number, "count": count}


def sync_threads(barrier_id: int | None = None, arrive_count: int | None = None) -> None:
    """Waits for the block, or for `arrive_count` threads at a numbered barrier."""
    current().require_block("T.sync_threads")
    is_numbered = barrier_id is not None or arrive_count is not None
    current().effect(
        "tile.barrier", [], [], numbered_barrier(barrier_id, arrive_count) if is_numbered else {}
    )


def sync_warp(mask: Any = None) -> None:
    """Waits for the warp, or for the lanes in `mask`, which must all call it with that mask."""
    tracer = current()
    tracer.require_kernel("T.sync_warp")
    lanes = lane_mask(ALL_LANES if mask is None else mask)
    if conversions.truth(lanes == -1) is True:
        tracer.effect("tile.barrier", [], [], {"warp": True})
    else:
        tracer.effect("tile.sync_lanes", [tracer.value(lanes)])


def tvm_storage_sync(storage_scope: str) -> None:
    if storage_scope not in ("warp", "shared", "shared.dyn"):
        raise unsupported(f"a barrier for the scope {storage_scope!r} is not supported; use two kernels")
    (sync_warp if storage_scope == "warp" else sync_threads)()


def syncthreads_count(predicate: Any) -> Any:
    """Waits for the block, and gives the number of its threads whose `predicate` is true."""
    tracer = current()
    kernel = tracer.require_block("T.syncthreads_count")
    votes, total = new_buffer(kernel.threads, INT32, SHARED, "votes"), new_buffer((), INT32, SHARED, "count")
    if tracer.is_on_some_threads():
        tracer.effect("tile.fill", [tracer.value(lifting.scalar(0)), votes.handle()])
    votes[kernel.thread] = conversions.truth(predicate)
    attributes = {"combiner": enum_attribute("combiner", "add"), "dim": 0}
    tracer.effect("tile.reduce", [votes.handle(), total.handle()], [], attributes)
    return total[()]


def syncthreads_and(predicate: Any) -> Any:
    return conversions.cast(syncthreads_count(arithmetic.logical_not(predicate)) == 0, INT32)


def syncthreads_or(predicate: Any) -> Any:
    return conversions.cast(syncthreads_count(predicate) != 0, INT32)
