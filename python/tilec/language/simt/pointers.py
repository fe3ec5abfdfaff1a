"""Pointers, by which the instructions of one thread or warp name their operands.

A pointer is a buffer and the indices of an element. Offsets count elements in row-major order, before any
layout applies.
"""

from __future__ import annotations

import math
from typing import Any

from tilec._mlir import ir
from tilec.dtypes import dtype
from tilec.frontend.expressions import checks, lifting, messages, ranges
from tilec.frontend.expressions.shapes import Extent, product
from tilec.frontend.expressions.values import as_dtype
from tilec.frontend.source import error
from tilec.frontend.tracing.buffers import Buffer, Pointer, Region, as_region, is_place
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL
from tilec.language.core.mbarrier_arrays import Barrier
from tilec.language.core.views import view
from tilec.layout.index import flatten

__all__ = ["access_ptr", "address_of", "tvm_access_ptr", "type_annotation"]


def address_of(buffer_load: Any, span: Any = None) -> Pointer:
    """The address of an element."""
    return pointer(buffer_load, "the operand of T.address_of")


def access_ptr(
    base: Any,
    access_type: str = "r",
    *extents: Any,
    offset: Any = 0,
    extent: Any = None,
    ignore_last_ndim: int = 0,
) -> Pointer:
    """The address of an element. The compiler finds the kind and extent of each access by itself."""
    start = pointer(base, "the operand of T.access_ptr")
    kept = max(len(start.indices) - ignore_last_ndim, 0)
    indices = (*start.indices[:kept], *[0] * (len(start.indices) - kept))
    return pointer(Pointer(start.buffer, indices), "the operand of T.access_ptr", offset)


def type_annotation(dtype: Any) -> Any:
    return as_dtype(dtype)


def tvm_access_ptr(ptype: Any, data: Any, offset: Any, extent: Any = None, rw_mask: Any = None) -> Pointer:
    start = pointer(data, "the operand of T.tvm_access_ptr")
    return pointer(
        start, "the operand of T.tvm_access_ptr", rescale(offset, as_dtype(ptype), start.buffer.dtype)
    )


def rescale(count: Any, old: dtype, new: dtype) -> Any:
    """The number of elements of type `new` that have as many bits as `count` of type `old`."""
    old_bits, new_bits = old.bits * old.lanes, new.bits * new.lanes
    common = math.gcd(old_bits, new_bits)
    return count * (old_bits // common) // (new_bits // common)


def pointer(operand: Any, what: str, offset: Any = 0) -> Pointer:
    """The element that is `offset` after `operand`, which `what` names in messages."""
    if isinstance(operand, Barrier):
        operand = Pointer(operand.array, (operand.index,))
    if not isinstance(operand, Pointer):
        if not is_place(operand):
            raise error(
                f"{what} must be a buffer's `data` or the address of an element, "
                f"but is {messages.describe(operand)}"
            )
        region = as_region(operand, what)
        operand = Pointer(region.buffer, region.origin)
    return operand.advanced(checks.integer(offset, f"the offset of {what}"))


def run_at(start: Pointer, count: int, type: dtype, space: str, what: str) -> ir.Value:
    """The operand that is the `count` elements of `type` from `start`, which must be in `space`."""
    buffer, indices = start.buffer, start.indices
    if buffer.space == FRAGMENT and space == LOCAL:
        if any(ranges.bounds(each) != (0, 0) for each in indices[:-1]):
            raise error(f"{what} is in the fragment `{buffer.name}`, so it must be an offset from its `data`")
        buffer, indices = slots_of(buffer, what), indices[-1:]
    if buffer.space != space:
        raise error(f"{what} must be in {space} memory, but `{buffer.name}` is {buffer.space}")
    stored = buffer.dtype.element
    is_in_one_row = stored.mlir == type.mlir and bool(indices)
    if space != GLOBAL:
        is_in_one_row = is_in_one_row and ranges.is_within(indices[-1], 0, buffer.sizes[-1] - count)
    if not is_in_one_row:
        position = rescale(lifting.scalar(flatten(indices, buffer.sizes)), stored, type)
        size = rescale(math.prod(buffer.sizes), stored, type)
        least, greatest = ranges.bounds(position)
        if space == GLOBAL or greatest < 0 or least + count > size:
            raise error(f"{what} is {count} elements of {type}, which leave {start.buffer}")
        buffer, indices = _flat(buffer, size, type), (position,)
    return Region(buffer, indices, (*[1] * (len(indices) - 1), count)).operand([len(indices) - 1])


def flattened(start: Pointer) -> Pointer:
    """The same element in a view of one dimension, where a run may go on from one row into the next."""
    buffer = start.buffer
    if len(buffer.sizes) == 1:
        return start
    flat = _flat(buffer, product(buffer.sizes), buffer.dtype.element)
    return Pointer(flat, (flatten(start.indices, buffer.sizes),))


def slots_of(buffer: Buffer, what: str) -> Buffer:
    """The thread's own elements of a local buffer or a fragment, in one dimension."""
    if buffer.space != FRAGMENT:
        return buffer if buffer.ndim == 1 else _flat(buffer, math.prod(buffer.shape), buffer.dtype)
    if buffer.register_count is None:
        raise error(
            f"{what} is the fragment `{buffer.name}`, whose registers can be named only after "
            "T.annotate_layout has given it a regular T.Fragment; or use T.alloc_local"
        )
    own = Buffer([buffer.register_count], buffer.dtype.element, LOCAL, buffer.name)
    own.value = current().pure("tile.registers", [buffer.handle()], own.memref(own.sizes))
    return own


def _flat(buffer: Buffer, size: Extent, type: dtype) -> Buffer:
    flat = view(buffer, size, type)
    flat.name = buffer.name
    return flat
