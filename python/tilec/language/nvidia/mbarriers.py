"""Allocates, signals and awaits mbarriers, by which threads, TMA and tensor cores synchronise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilec._mlir import ir
from tilec.frontend.expressions import checks, conversions, ranges
from tilec.frontend.expressions.values import INT32, UINT64
from tilec.frontend.source import error
from tilec.frontend.tracing.builder import Kind
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import SHARED
from tilec.language.core.mbarrier_arrays import Barriers, emit_barrier_op

__all__ = [
    "alloc_barrier", "alloc_cluster_barrier", "barrier_arrive", "barrier_wait", "cp_async_barrier_noinc",
    "mbarrier_arrive", "mbarrier_arrive_expect_tx", "mbarrier_expect_tx", "mbarrier_wait_parity",
    "tcgen05_mma_arrive",
]  # fmt: skip

_MOST_ARRIVALS = 2**20 - 1


def alloc_barrier(arrive_count: int | Sequence[int]) -> Barriers:
    """One barrier for each count, which is the number of arrivals that ends a phase."""
    return _allocate(arrive_count, is_of_cluster=False)


def alloc_cluster_barrier(arrive_count: int | Sequence[int]) -> Barriers:
    """With `use_2cta`, the even block's barrier counts the bytes that both blocks of its pair load."""
    return _allocate(arrive_count, is_of_cluster=True)


def _allocate(arrive_count: int | Sequence[int], is_of_cluster: bool) -> Barriers:
    tracer = current()
    tracer.require_kernel("T.alloc_barrier")
    given = arrive_count if isinstance(arrive_count, Sequence) else [arrive_count]
    counts = [checks.static_integer(count, "`arrive_count`") for count in given]
    if not counts or not all(1 <= count <= _MOST_ARRIVALS for count in counts):
        raise error(f"a barrier counts 1 to {_MOST_ARRIVALS} arrivals, but got {arrive_count}")

    def build() -> Barriers:
        barriers = Barriers((len(counts),), UINT64, SHARED)
        attributes = {
            "label": "barrier",
            "counts": ir.DenseI64ArrayAttr.get(counts),
            "cluster": is_of_cluster,
        }
        barriers.value = tracer.create(
            "tile.mbarriers", [], [ir.Type.parse("!tile.mbarriers")], attributes
        ).result
        return barriers

    scope = tracer.enclosing(Kind.KERNEL)
    assert scope is not None
    return tracer.within(scope, build)


def mbarrier_arrive(mbarrier: Any, cta_id: Any = None) -> None:
    """Counts one arrival for each thread that runs it: here, or in the block whose rank is `cta_id`."""
    size = current().require_kernel("T.barrier_arrive").cluster_size
    least, greatest = ranges.bounds(checks.integer(0 if cta_id is None else cta_id, "`cta_id`"))
    if greatest < 0 or least >= size:
        raise error(f"the cluster's blocks have ranks 0 to {size - 1}, but `cta_id` is {cta_id}")
    if cta_id is None or size == 1:
        emit_barrier_op("tile.arrive", "T.barrier_arrive", mbarrier)
    else:
        emit_barrier_op("tile.arrive_in_block", "T.barrier_arrive", mbarrier, cta_id)


def mbarrier_wait_parity(mbarrier: Any, parity: Any) -> None:
    """Waits for a phase of that parity to end. On a new barrier, 1 passes at once."""
    emit_barrier_op("tile.wait", "T.barrier_wait", mbarrier, conversions.cast(parity, INT32) & 1)


barrier_arrive, barrier_wait = mbarrier_arrive, mbarrier_wait_parity


def mbarrier_expect_tx(mbarrier: Any, tx: Any) -> None:
    """Makes the current phase wait for `tx` more bytes, for each thread that runs it."""
    emit_barrier_op("tile.expect", "T.mbarrier_expect_tx", mbarrier, tx)


def mbarrier_arrive_expect_tx(mbarrier: Any, tx: Any) -> None:
    emit_barrier_op("tile.arrive", "T.mbarrier_arrive_expect_tx", mbarrier, tx)


def cp_async_barrier_noinc(barrier: Any) -> None:
    """Each thread arrives once its `T.ptx_cp_async` copies so far have finished, and goes on meanwhile."""
    emit_barrier_op("tile.arrive_after_loads", "T.cp_async_barrier_noinc", barrier)


def tcgen05_mma_arrive(mbar: Any, arrive_2cta: bool = False) -> None:
    """`tcgen05.commit`: arrives once, here or in both blocks of the pair, when the earlier gemms finish."""
    what, is_pair = "T.tcgen05_mma_arrive", bool(checks.static_integer(arrive_2cta, "`arrive_2cta`"))
    if is_pair:
        require_pairs(f"{what} with `arrive_2cta`")
    emit_barrier_op("tile.arrive_after_gemms", what, mbar, pair=is_pair)


def require_pairs(what: str) -> None:
    if current().require_kernel(what).cluster_size % 2:
        raise error(f"{what} needs pairs of blocks; use T.ClusterKernel with cluster_dims=2")
