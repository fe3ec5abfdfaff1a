"""Allocates, signals and awaits mbarriers, by which threads, TMA and tensor cores synchronise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilec._mlir import ir
from tilec.frontend.expressions import checks, conversions, ranges
from tilec.frontend.expressions.values import INT32, UINT64
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing.builder import Kind
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import SHARED
from tilec.language.core.mbarrier_arrays import NUMBERED, Barrier, Barriers, as_barrier, emit_barrier_op

__all__ = [
    "alloc_barrier", "alloc_cluster_barrier", "barrier_arrive", "barrier_wait", "cp_async_barrier_noinc",
    "create_barriers", "create_list_of_mbarrier", "get_mbarrier", "mbarrier_arrive",
    "mbarrier_arrive_expect_tx", "mbarrier_expect_tx",
    "mbarrier_wait_parity", "ptx_arrive_barrier", "ptx_arrive_barrier_expect_tx",
    "ptx_arrive_cluster_barrier", "ptx_cp_async_barrier", "ptx_fence_barrier_init",
    "ptx_init_barrier_thread_count", "ptx_wait_barrier", "tcgen05_mma_arrive",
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
    counts = _counts(given)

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


def _counts(given: Sequence[Any]) -> list[int]:
    counts = [checks.static_integer(count, "`arrive_count`") for count in given]
    if not counts or not all(1 <= count <= _MOST_ARRIVALS for count in counts):
        raise error(f"a barrier counts 1 to {_MOST_ARRIVALS} arrivals, but got {counts}")
    return counts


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
    """`T.mbarrier_expect_tx`, and then `T.mbarrier_arrive`."""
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


# Barriers by number, and TVM's spellings


def create_list_of_mbarrier(*arrive_counts: Any) -> None:
    """Barriers that go by their numbers, with these counts. They may also be given as one list."""
    kernel = current().require_kernel("T.create_list_of_mbarrier")
    NUMBERED[kernel] = alloc_barrier(arrive_counts[0] if len(arrive_counts) == 1 else arrive_counts)
    NUMBERED[kernel].rename("barriers")


def create_barriers(barrier_count: int) -> None:
    """Barriers that go by their numbers. `T.ptx_init_barrier_thread_count` gives each its count."""
    create_list_of_mbarrier([1] * checks.static_integer(barrier_count, "`barrier_count`"))


def get_mbarrier(barrier_id: Any) -> Barrier:
    """The barrier with that number."""
    return as_barrier(barrier_id, "T.get_mbarrier")


def ptx_init_barrier_thread_count(barrier_id: Any, thread_count: int) -> None:
    """Sets the count that a barrier starts the kernel with. A run-time index sets all that it can be."""
    barrier, (count,) = as_barrier(barrier_id, "T.ptx_init_barrier_thread_count"), _counts([thread_count])
    array, (least, greatest) = barrier.array, ranges.bounds(barrier.index)
    loops = sum(scope.kind is Kind.LOOP for scope in current().scope.outward())
    if any(True for _ in array.value.uses) or loops > (least < greatest):
        raise unsupported(
            f"`{array.name}` can be initialised only once, before its first use; wait for its phases in turn"
        )
    attributes = array.value.owner.attributes
    counts = [count if least <= n <= greatest else old for n, old in enumerate(attributes["counts"])]
    attributes["counts"] = ir.DenseI64ArrayAttr.get(counts)


def ptx_fence_barrier_init() -> None:
    """Barriers are ready, for the whole cluster, before the kernel's body starts, so this adds nothing."""
    current().require_kernel("T.ptx_fence_barrier_init")


def ptx_arrive_barrier(barrier_id: Any) -> None:
    """`T.mbarrier_arrive`."""
    mbarrier_arrive(barrier_id)


def ptx_arrive_cluster_barrier(mbarrier: Any, cta_id: Any) -> None:
    """`T.mbarrier_arrive` in the block of that rank."""
    mbarrier_arrive(mbarrier, cta_id)


def ptx_arrive_barrier_expect_tx(barrier_id: Any, byte_count: Any) -> None:
    """`T.mbarrier_arrive_expect_tx`."""
    mbarrier_arrive_expect_tx(barrier_id, byte_count)


def ptx_wait_barrier(barrier_id: Any) -> None:
    """Waits for the barrier's first phase."""
    mbarrier_wait_parity(barrier_id, 0)


def ptx_cp_async_barrier(barrier_id: Any) -> None:
    """Makes the current phase wait for this thread's `T.ptx_cp_async` copies so far. It is no arrival."""
    emit_barrier_op("tile.arrive_after_loads", "T.ptx_cp_async_barrier", barrier_id, uncounted=True)
