"""Warp specialisation by hand: `T.ws`, `setmaxnreg`, and asynchronous TMA copies and wgmmas."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator
from typing import Any

from tilec.frontend.expressions import arithmetic, checks, conversions, ranges
from tilec.frontend.expressions.values import INT32, Scalar
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL, SHARED, enum_attribute
from tilec.language.core.mbarrier_arrays import barrier_operands
from tilec.language.core.pairing import pair
from tilec.language.core.threads import WARP_SIZE
from tilec.language.simt.barriers import numbered_barrier
from tilec.language.simt.pointers import pointer
from tilec.language.tile.copies import eviction_hint
from tilec.language.tile.matmul import GemmWarpPolicy, check_annotations, emit_gemm

__all__ = [
    "WarpSpecialize", "dec_max_nreg", "fence_proxy_async", "inc_max_nreg", "named_barrier_arrive",
    "set_max_nreg", "shuffle_elect", "tma_copy", "tma_store_arrive", "tma_store_wait", "wait_wgmma",
    "warpgroup_arrive", "warpgroup_commit_batch", "warpgroup_fence_operand", "warpgroup_wait", "wgmma_gemm",
    "wgmma_mma", "ws",
]  # fmt: skip

_WARPGROUP = 4 * WARP_SIZE


@contextlib.contextmanager
def ws(*warp_group_idx: int) -> Iterator[None]:
    """Runs the body on those groups of 128 threads, as a branch on the thread's number would."""
    kernel = current().require_block("T.ws")
    numbers = [checks.static_integer(each, "a warpgroup's number") for each in warp_group_idx]
    count = arithmetic.ceildiv(kernel.threads, _WARPGROUP)
    if not numbers or not all(0 <= number < count for number in numbers):
        raise error(
            f"a block of {kernel.threads} threads has warpgroups 0 to {count - 1}, but T.ws got {numbers}"
        )
    with control.when(functools.reduce(operator.or_, (kernel.thread // _WARPGROUP == n for n in numbers))):
        yield


WarpSpecialize = ws


def shuffle_elect(thread_extent: int) -> Any:
    """True in the first of every `thread_extent` threads; or, for 0, of the block."""
    thread = current().require_kernel("T.shuffle_elect").thread
    extent = _count(thread_extent, "`thread_extent`")
    return (thread % extent if extent else thread) == 0


def named_barrier_arrive(barrier_id: int, thread_count: int) -> None:
    """Counts towards `T.sync_threads(barrier_id, thread_count)` without waiting."""
    current().require_block("T.named_barrier_arrive")
    current().effect("tile.barrier_arrive", [], [], numbered_barrier(barrier_id, thread_count))


def _count(value: Any, what: str) -> int:
    if (count := checks.static_integer(value, what)) < 0:
        raise error(f"{what} cannot be negative, but is {count}")
    return count


# Registers


def set_max_nreg(reg_count: int, is_inc: int) -> None:
    """Has a warpgroup give up registers, or wait to take those that others gave up."""
    current().require_block("T.set_max_nreg")
    count = checks.static_integer(reg_count, "`reg_count`")
    if not 24 <= count <= 256 or count % 8:
        raise error(f"a thread can have 24 to 256 registers, in multiples of 8, but got {count}")
    is_increase = bool(checks.static_integer(is_inc, "`is_inc`"))
    current().effect("tile.set_registers", [], [], {"count": count, "increase": is_increase})


def inc_max_nreg(reg_count: int) -> None:
    set_max_nreg(reg_count, True)


def dec_max_nreg(reg_count: int) -> None:
    set_max_nreg(reg_count, False)


# TMA


def tma_copy(
    src: Any,
    dst: Any,
    *,
    barrier: Any = None,
    cluster_mask: Any = None,
    leader_scope_threads: int | None = None,
    eviction_policy: str | None = None,
    annotations: Any = None,
) -> None:
    """Starts a TMA copy from one thread, or from the first of every `leader_scope_threads`.

    A load adds its bytes to the current phase of `barrier`, but does not arrive there. A store is one group
    for `T.tma_store_wait`. With `cluster_mask`, the lowest block in it multicasts its load to them all.
    """
    tracer = current()
    tracer.require_block("T.tma_copy")
    source, target = pair(src, dst, "T.tma_copy")
    spaces = source.region.buffer.space, target.region.buffer.space
    if spaces not in ((GLOBAL, SHARED), (SHARED, GLOBAL)):
        raise error(f"T.tma_copy is between global and shared memory, but got {spaces[0]} to {spaces[1]}")
    if source.region.dtype.mlir != target.region.dtype.mlir:
        raise error(f"T.tma_copy cannot convert {source.region.dtype} to {target.region.dtype}; use T.copy")
    if not (source.dims and source.is_box and target.is_box):
        raise error(
            "T.tma_copy needs a tile whose size is known while tracing and that lies within its shared "
            f"buffer, but got {source.region} and {target.region}"
        )
    is_load = spaces[0] == GLOBAL
    if is_load != (barrier is not None):
        raise error("T.tma_copy needs `barrier` for a load, and takes none for a store")
    if cluster_mask is not None and not is_load:
        raise error("`cluster_mask` is for loads only")
    masks = _multicast(cluster_mask)

    with control.when(leader_scope_threads is None or shuffle_elect(leader_scope_threads)):
        operands = [side.region.operand(side.dims) for side in (source, target)]
        attributes = {
            "per_thread": leader_scope_threads is not None,
            "eviction": eviction_hint(eviction_policy),
        }
        if is_load:
            operands += [*barrier_operands(barrier, "T.tma_copy"), *tracer.values(masks)]
            tracer.effect("tile.bulk_fetch", operands, [], attributes)
        else:
            tracer.effect("tile.bulk_store", operands, [], attributes | {"manual": True})


def _multicast(cluster_mask: Any) -> list[Scalar]:
    """The mask as the op's optional operand: none, unless the cluster has several blocks."""
    if cluster_mask is None:
        return []
    mask = checks.integer(cluster_mask, "`cluster_mask`")
    size, (least, greatest) = current().require_kernel("T.tma_copy").cluster_size, ranges.bounds(mask)
    if greatest < 1 or least >= 1 << size:
        raise error(
            f"`cluster_mask` has a bit for each of the cluster's {size} blocks, but is {cluster_mask}"
        )
    return [conversions.cast(mask, INT32)] if size > 1 else []


def tma_store_arrive() -> None:
    """Closes a group of this thread's TMA stores. `T.tma_copy` closes its own, so the group may be empty."""
    _commit("T.tma_store_arrive", "store")


def tma_store_wait(count: int = 0, read: bool = True) -> None:
    """Waits until all but the last `count` stores have read their sources; or, if not `read`, finished."""
    _await("T.tma_store_wait", "store", count, written=not read)


def fence_proxy_async() -> None:
    """Makes this thread's writes visible to TMA and wgmma. The compiler also adds such fences itself."""
    current().require_kernel("T.fence_proxy_async")
    current().effect("tile.fence")


def _commit(what: str, queue: str) -> None:
    current().require_block(what)
    current().effect("tile.commit_group", [], [], {"queue": enum_attribute("queue", queue)})


def _await(what: str, queue: str, pending: Any, written: bool = False) -> None:
    current().require_block(what)
    attributes = {"queue": enum_attribute("queue", queue), "pending": _count(pending, f"the count of {what}")}
    current().effect("tile.await", [], [], attributes | {"written": written})


# Tensor cores


def wgmma_gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: int = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    annotations: Any = None,
) -> None:
    """Starts `T.gemm` as one group of wgmmas, which `T.wait_wgmma` waits for."""
    check_annotations(annotations, "T.wgmma_gemm")
    emit_gemm(A, B, C, transpose_A, transpose_B, policy, clear_accum, manual=FRAGMENT)


def wait_wgmma(id: int) -> None:
    """Waits for all but the latest `id` of the warpgroup's gemms."""
    _await("T.wait_wgmma", "gemm", id)


def warpgroup_wait(num_mma: int) -> None:
    """`T.wait_wgmma`."""
    _await("T.warpgroup_wait", "gemm", num_mma)


def warpgroup_commit_batch() -> None:
    """Closes a group of the warpgroup's wgmmas. `T.wgmma_gemm` closes its own, so the group may be empty."""
    _commit("T.warpgroup_commit_batch", "gemm")


def warpgroup_arrive() -> None:
    """`wgmma.fence`. The compiler puts one before each wgmma that needs it, so this adds nothing."""
    current().require_block("T.warpgroup_arrive")


def warpgroup_fence_operand(
    buffer_or_ptr: Any, offset: Any = 0, num_regs: Any = None, dtype: Any = None
) -> None:
    """Keeps uses of an accumulator on their side of a wgmma or a wait, as the compiler always does."""
    current().require_kernel("T.warpgroup_fence_operand")
    buffer = pointer(buffer_or_ptr, "the operand of T.warpgroup_fence_operand").buffer
    if buffer.space not in (FRAGMENT, LOCAL):
        raise error(f"T.warpgroup_fence_operand is for registers, but `{buffer.name}` is {buffer.space}")


wgmma_mma = wgmma_gemm
