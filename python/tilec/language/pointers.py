"""Pointers, which are how the instructions of one thread or warp name their operands.

A pointer is an element of a buffer. Offsets count elements in row-major order, before any layout applies.
"""

from __future__ import annotations

import math
from typing import Any

from tilec._mlir import ir
from tilec.dtypes import dtype
from tilec.frontend import arithmetic, ranges
from tilec.frontend.buffers import Buffer, Pointer, Region, as_region, is_place
from tilec.frontend.source import error
from tilec.frontend.tracer import current
from tilec.frontend.values import as_dtype
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL
from tilec.language.memory import view
from tilec.layout.index import flatten

__all__ = ["access_ptr", "address_of", "tvm_access_ptr", "type_annotation"]


def address_of(element: Any) -> Pointer:
    return pointer(element, "the operand of T.address_of")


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
    if not isinstance(operand, Pointer):
        if not is_place(operand):
            raise error(
                f"{what} must be a buffer's `data` or the address of an element, "
                f"but is {arithmetic.describe(operand)}"
            )
        region = as_region(operand, what)
        operand = Pointer(region.buffer, region.origin)
    buffer, indices = operand.buffer, list(operand.indices)
    carry = arithmetic.integer(offset, f"the offset of {what}") * buffer.dtype.lanes
    if ranges.bounds(carry) == (0, 0) or not indices:
        return operand
    if buffer.space == GLOBAL:
        for dim in range(len(indices) - 1, 0, -1):
            carry, indices[dim] = divmod(indices[dim] + carry, buffer.sizes[dim])
        indices[0] += carry
    else:
        indices[-1] += carry
    return Pointer(buffer, tuple(indices))


def run_at(start: Pointer, count: int, type: dtype, space: str, what: str) -> ir.Value:
    """The operand that is the `count` elements of `type` from `start`, which must be in `space`."""
    buffer, indices = start.buffer, start.indices
    if buffer.space == FRAGMENT and space == LOCAL:
        buffer, indices = _own_registers(buffer, indices, what), indices[-1:]
    if buffer.space != space:
        raise error(f"{what} must be in {space} memory, but `{buffer.name}` is {buffer.space}")
    stored = buffer.dtype.element
    is_in_one_row = stored.mlir == type.mlir and bool(indices)
    if space != GLOBAL:
        is_in_one_row = is_in_one_row and ranges.is_within(indices[-1], 0, buffer.sizes[-1] - count)
    if not is_in_one_row:
        position = rescale(arithmetic.scalar(flatten(indices, buffer.sizes)), stored, type)
        size = rescale(math.prod(buffer.sizes), stored, type)
        least, greatest = ranges.bounds(position)
        if space == GLOBAL or greatest < 0 or least + count > size:
            raise error(f"{what} is {count} elements of {type}, which leave {start.buffer}")
        name, buffer, indices = buffer.name, view(buffer, size, type), (position,)
        buffer.name = name
    return Region(buffer, indices, (*[1] * (len(indices) - 1), count)).operand([len(indices) - 1])


def _own_registers(fragment: Buffer, indices: tuple[Any, ...], what: str) -> Buffer:
    if fragment.register_count is None or any(ranges.bounds(each) != (0, 0) for each in indices[:-1]):
        raise error(
            f"{what} is the fragment `{fragment.name}`, whose registers can be named only by an offset from "
            "its `data`, after T.annotate_layout has given it a regular T.Fragment; or use T.alloc_local"
        )
    own = Buffer([fragment.register_count], fragment.dtype.element, LOCAL, fragment.name)
    own.value = current().pure("tile.registers", [fragment.handle()], own.memref(own.sizes))
    return own
