"""Kernels, the indices of blocks and threads, and exchanges between threads."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from tilec.frontend import arithmetic, control, kernels
from tilec.frontend.buffers import new_buffer
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracer import Kind, current
from tilec.frontend.values import BOOL, INT32, UINT32, UINT64, Operation, Scalar
from tilec.ir.buffers import SHARED, enum_attribute
from tilec.language import combiners

__all__ = [
    "Kernel", "all_sync", "any_sync", "ballot", "ballot_sync", "get_block_binding", "get_block_bindings",
    "get_block_extent", "get_block_extents", "get_lane_idx", "get_thread_binding", "get_thread_bindings",
    "get_thread_extent", "get_thread_extents", "get_warp_group_idx", "get_warp_idx", "get_warp_idx_sync",
    "shfl_down", "shfl_sync", "shfl_up", "shfl_xor", "sync_threads", "sync_warp", "syncthreads_and",
    "syncthreads_count", "syncthreads_or", "thread_binding", "thread_return", "tvm_storage_sync",
    "tvm_warp_shuffle", "tvm_warp_shuffle_down", "tvm_warp_shuffle_up", "warp_reduce_bitand",
    "warp_reduce_bitor", "warp_reduce_max", "warp_reduce_min", "warp_reduce_sum",
]  # fmt: skip

#: On every target, so that a program means one thing. An AMD wave holds two warps.
WARP_SIZE = 32
_ALL_LANES = 0xFFFFFFFF


def Kernel(
    *blocks: Any,
    threads: Any = None,
    is_cpu: bool = False,
    prelude: str | None = None,
    cluster_dims: Any = None,
) -> kernels.Kernel:
    """Opens a launch of a grid of `blocks`, each of `threads` threads (128 by default)."""
    if prelude:
        raise unsupported(
            "`prelude` needs a C compiler, which tilec does not use; write the helper as a @T.macro"
        )
    if is_cpu:
        raise unsupported(
            'CPU kernels are not supported; any kernel runs on a CPU with execution_backend="sim"'
        )
    return kernels.Kernel(blocks or (1,), 128 if threads is None else threads, cluster_dims)


def _kernel() -> kernels.Kernel:
    return current().require_kernel("a block or thread index")


def _axis(dim: Any) -> int:
    if dim not in (0, 1, 2):
        raise error(f"`dim` must be 0, 1 or 2, but is {dim}")
    return int(dim)


def get_thread_bindings() -> list[Scalar]:
    return [_kernel().thread_index(dim) for dim in range(3)]


def get_thread_extents() -> list[int]:
    return list(_kernel().block_shape)


def get_block_bindings() -> list[Any]:
    return list(_kernel().indices)


def get_block_extents() -> list[Any]:
    return [arithmetic.plain(size) for size in _kernel().grid]


def get_thread_binding(dim: int = 0) -> Scalar:
    return get_thread_bindings()[_axis(dim)]


def get_thread_extent(dim: int = 0) -> int:
    return get_thread_extents()[_axis(dim)]


def get_block_binding(dim: int = 0) -> Any:
    return [*get_block_bindings(), 0, 0][_axis(dim)]


def get_block_extent(dim: int = 0) -> Any:
    return [*get_block_extents(), 1, 1][_axis(dim)]


class _ThreadAxis(Operation, control.Loop):
    """A thread index that can also follow `for ... in`."""

    def __new__(cls, index: Scalar) -> _ThreadAxis:
        self = object.__new__(cls)
        self.name, self.dtype, self.operands = "cast", index.dtype, (index,)
        return self

    def __init__(self, index: Scalar) -> None:
        control.Loop.__init__(self, lambda: contextlib.nullcontext(index))


def thread_binding(
    start: Any, stop: Any = None, thread: str | None = None, *, annotations: Any = None
) -> Any:
    """The thread index along one axis, whose extent must be the kernel's."""
    if isinstance(stop, str):
        stop, thread = None, stop
    first, last = (0, start) if stop is None else (start, stop)
    axes = [f"threadIdx.{letter}" for letter in "xyz"]
    if thread not in axes:
        raise error(f"`thread` must be one of {', '.join(axes)}, but is {thread!r}")
    extent = get_thread_extent(axes.index(thread))
    if (
        arithmetic.static_integer(first, "the start") != 0
        or arithmetic.static_integer(last, "the stop") != extent
    ):
        raise error(
            f"{thread} runs from 0 to {extent} in this kernel, but T.thread_binding has {first} to {last}"
        )
    return _ThreadAxis(get_thread_binding(axes.index(thread)))


def get_lane_idx(warp_size: int | None = None) -> Any:
    return _kernel().thread % (warp_size or WARP_SIZE)


def get_warp_idx(warp_size: int | None = None) -> Any:
    return _kernel().thread // (warp_size or WARP_SIZE)


get_warp_idx_sync = get_warp_idx


def get_warp_group_idx(warp_size: int | None = None, warps_per_group: int | None = None) -> Any:
    return get_warp_idx(warp_size) // (warps_per_group or 4)


def thread_return() -> None:
    """Ends this thread."""
    tracer = current()
    tracer.require_kernel("T.thread_return")
    if tracer.enclosing(Kind.PARALLEL):
        raise error(
            "a thread runs many iterations of T.Parallel, so it cannot return from one; use `continue`"
        )
    tracer.effect("tile.exit")


# Barriers


def numbered_barrier(barrier_id: int | None, arrive_count: int | None) -> dict[str, int]:
    """The attributes of an op on one of the hardware's 16 barriers."""
    threads = _kernel().threads
    number = arithmetic.static_integer(barrier_id or 0, "`barrier_id`")
    whole = arithmetic.ceildiv(threads, WARP_SIZE) * WARP_SIZE
    count = whole if arrive_count is None else arithmetic.static_integer(arrive_count, "`arrive_count`")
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
    current().require_kernel("T.sync_warp")
    if mask is not None and arithmetic.truth(arithmetic.cast(mask, UINT32) == _ALL_LANES) is not True:
        raise unsupported("T.sync_warp waits for the whole warp; a partial `mask` is not supported")
    current().effect("tile.barrier", [], [], {"warp": True})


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
        tracer.effect("tile.fill", [tracer.value(arithmetic.scalar(0)), votes.handle()])
    votes[kernel.thread] = arithmetic.truth(predicate)
    attributes = {"combiner": enum_attribute("combiner", "add"), "dim": 0}
    tracer.effect("tile.reduce", [votes.handle(), total.handle()], [], attributes)
    return total[()]


def syncthreads_and(predicate: Any) -> Any:
    return arithmetic.cast(syncthreads_count(predicate) == _kernel().threads, INT32)


def syncthreads_or(predicate: Any) -> Any:
    return arithmetic.cast(syncthreads_count(predicate) != 0, INT32)


# Exchanges within a warp


@arithmetic.lanewise
def _shuffle(mode: str, operand: Any, lane: Any, width: Any, mask: Any) -> Scalar:
    tracer, value = current(), arithmetic.scalar(operand)
    tracer.require_kernel("a shuffle")
    if value.dtype.is_float and value.dtype.bits <= 8:
        bits = arithmetic.reinterpret(value, f"uint{value.dtype.bits}")
        return arithmetic.reinterpret(_shuffle(mode, bits, lane, width, mask), value.dtype)
    group = arithmetic.static_integer(width, "`width`")
    if group not in (1, 2, 4, 8, 16, 32):
        advice = "; a warp is half a wave on AMD's GPUs" if group == 2 * WARP_SIZE else ""
        raise error(f"`width` must be a power of two up to {WARP_SIZE}, but is {group}{advice}")
    words = [arithmetic.cast(arithmetic.integer(x, "a lane or mask"), INT32) for x in (lane, mask)]
    attributes = {"mode": enum_attribute("shuffle", mode), "width": group}
    op = tracer.effect(
        "tile.shuffle", tracer.values([value, *words]), [tracer.scalar_type(value.dtype)], attributes
    )
    return tracer.result(op.result, value.dtype)


def shfl_sync(value: Any, srcLane: Any, width: int = WARP_SIZE, mask: Any = _ALL_LANES) -> Any:
    return _shuffle("index", value, srcLane, width, mask)


def _relative_shuffle(mode: str) -> Callable[..., Any]:
    def apply(value: Any, delta: Any, width: int = WARP_SIZE, mask: Any = _ALL_LANES) -> Any:
        return _shuffle(mode, value, delta, width, mask)

    return apply


def _mask_first(mode: str) -> Callable[..., Any]:
    def apply(mask: Any, value: Any, lane: Any, width: int, warp_size: int) -> Any:
        return _shuffle(mode, value, lane, width, mask)

    return apply


shfl_xor, shfl_up, shfl_down = map(_relative_shuffle, ("xor", "up", "down"))
tvm_warp_shuffle, tvm_warp_shuffle_up, tvm_warp_shuffle_down = map(_mask_first, ("index", "up", "down"))


def _ballot(predicate: Any, mask: Any) -> Scalar:
    tracer = current()
    tracer.require_kernel("a vote")
    operands = tracer.values([arithmetic.cast(predicate, BOOL), arithmetic.cast(mask, INT32)])
    return tracer.result(tracer.effect("tile.ballot", operands, [tracer.scalar_type(UINT32)]).result, UINT32)


def ballot_sync(predicate: Any, mask: Any = _ALL_LANES) -> Any:
    """A uint64 with a bit set for each lane in `mask` whose `predicate` is true."""
    return arithmetic.cast(_ballot(predicate, mask), UINT64)


def ballot(predicate: Any) -> Any:
    return ballot_sync(predicate)


def any_sync(predicate: Any, mask: Any = _ALL_LANES) -> Any:
    return arithmetic.cast(_ballot(predicate, mask) != 0, INT32)


def all_sync(predicate: Any, mask: Any = _ALL_LANES) -> Any:
    return arithmetic.cast(_ballot(arithmetic.logical_not(predicate), mask) == 0, INT32)


def _warp_reduction(combiner: str) -> Callable[[Any], Any]:
    @arithmetic.lanewise
    def apply(value: Any) -> Any:
        threads = current().require_kernel("a warp reduction").threads
        if threads % WARP_SIZE:
            raise error(
                f"a warp reduction needs whole warps of {WARP_SIZE} threads, but the block has {threads}"
            )
        total = arithmetic.scalar(value)
        for distance in (16, 8, 4, 2, 1):
            total = combiners.combine(combiner, total, shfl_xor(total, distance))
        return total

    return apply


warp_reduce_sum, warp_reduce_max, warp_reduce_min = map(_warp_reduction, ("add", "max", "min"))
warp_reduce_bitand, warp_reduce_bitor = map(_warp_reduction, ("and", "or"))
