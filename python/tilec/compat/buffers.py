"""`tilelang.utils.language`: what a macro asks about the buffers, regions and elements that it is given."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tilec.dtypes import dtype
from tilec.frontend.expressions import conversions
from tilec.frontend.expressions.shapes import product
from tilec.frontend.expressions.values import Reference
from tilec.frontend.tracing.buffers import Region, as_region
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL, SHARED, TMEM

__all__ = [
    "array_reduce", "bits_product", "get_buffer_elems", "is_fragment", "is_full_region", "is_global",
    "is_local", "is_local_var", "is_shared", "is_shared_dynamic", "is_tensor_memory", "linear_index",
    "prim_expr_equal", "retrieve_dtype", "retrieve_offset", "retrieve_shape", "retrieve_stride",
    "to_buffer_region",
]  # fmt: skip


def to_buffer_region(obj: Any) -> Region:
    return as_region(obj, "the argument", allows_tmem=True)


def _is_in(space: str) -> Callable[..., bool]:
    return lambda buffer, allow_dynamic=True: to_buffer_region(buffer).buffer.space == space


is_global, is_local, is_fragment, is_tensor_memory = map(_is_in, (GLOBAL, LOCAL, FRAGMENT, TMEM))
is_shared = is_shared_dynamic = _is_in(SHARED)
array_reduce = math.prod


def is_local_var(buffer: Any) -> bool:
    return isinstance(buffer, Reference) and is_local(buffer)


def prim_expr_equal(lhs: Any, rhs: Any) -> bool:
    """Whether tracing can tell that they are equal."""
    return conversions.truth(lhs == rhs) is True


def is_full_region(buffer_region: Any) -> bool:
    region = to_buffer_region(buffer_region)
    return all(map(prim_expr_equal, region.extents, region.buffer.sizes))


def retrieve_shape(obj: Any) -> list[Any]:
    return list(to_buffer_region(obj).shape)


def retrieve_stride(obj: Any) -> list[Any]:
    return list(to_buffer_region(obj).buffer.strides)


def retrieve_offset(obj: Any) -> list[Any]:
    return list(to_buffer_region(obj).origin)


def retrieve_dtype(obj: Any) -> dtype:
    return to_buffer_region(obj).dtype


def get_buffer_elems(buffer: Any) -> Any:
    return product(buffer.shape)


def bits_product(shape: Sequence[Any], type: Any) -> Any:
    return product([*shape, dtype(type).bits * dtype(type).lanes])


def linear_index(*arguments: Any) -> Any:
    """The row-major position of some indices, which the extents of all but the first follow."""
    indices, extents = arguments[: (len(arguments) + 1) // 2], arguments[(len(arguments) + 1) // 2 :]
    position = indices[0]
    for index, extent in zip(indices[1:], extents, strict=True):
        position = position * extent + index
    return position
