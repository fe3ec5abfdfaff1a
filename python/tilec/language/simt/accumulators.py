"""Clears and stores the registers in which a warp's `mma.sync` sums a tile of 16x16."""

from __future__ import annotations

from typing import Any

from tilec.frontend.expressions import checks
from tilec.frontend.source import unsupported
from tilec.frontend.tracing.buffers import Pointer
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import FRAGMENT, GLOBAL
from tilec.language.simt.pointers import pointer, slots_of
from tilec.layout.index import flatten, unflatten

__all__ = ["mma_fill", "mma_store", "mma_store_index_map"]

_WARP, _EXTENT = 32, 16


def mma_store_index_map(thread_id: Any, local_id: Any) -> tuple[Any, Any]:
    """The row and column that a lane's slot holds in two m16n8 accumulators side by side."""
    return local_id // 2 % 2 * 8 + thread_id // 4, local_id // 4 * 8 + thread_id % 4 * 2 + local_id % 2


def mma_fill(dtype: Any, local_size: int, local_ptr: Any, offset: Any) -> None:
    """Sets `local_size` of the thread's sums to zero, from `offset` on."""
    for slot in range(checks.static_integer(local_size, "`local_size`")):
        place = _element(local_ptr, offset + slot, "the target of T.mma_fill")
        place.buffer.write(place.indices, 0)


def mma_store(
    dtype: Any, m: int, n: int, dst_ptr: Any, src_ptr: Any, src_offset: Any, dst_stride: Any
) -> None:
    """Stores a warp's tile of sums, with its rows `dst_stride` elements apart."""
    if (checks.static_integer(m, "`m`"), checks.static_integer(n, "`n`")) != (_EXTENT, _EXTENT):
        raise unsupported(f"T.mma_store takes a tile of {_EXTENT}x{_EXTENT}, not {m}x{n}")
    lane = current().require_kernel("T.mma_store").thread % _WARP
    for slot in range(_EXTENT * _EXTENT // _WARP):
        row, column = mma_store_index_map(lane, slot)
        source = _element(src_ptr, src_offset + slot, "the source of T.mma_store")
        target = _element(dst_ptr, row * dst_stride + column, "the target of T.mma_store")
        target.buffer.write(target.indices, source.buffer.read(source.indices))


def _element(start: Any, offset: Any, what: str) -> Pointer:
    """In a fragment, the offset counts the thread's own registers."""
    place = pointer(start, what, offset)
    buffer = place.buffer
    if buffer.space == FRAGMENT:
        return Pointer(slots_of(buffer, what), place.indices[-1:])
    if buffer.space == GLOBAL:
        return place
    return Pointer(buffer, tuple(unflatten(flatten(place.indices, buffer.sizes), buffer.sizes)))
