"""Views memory with another shape or dtype: `T.view`, `T.reshape` and `T.make_tensor`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilec.dtypes import dtype as Dtype
from tilec.frontend.expressions import checks, conversions, messages
from tilec.frontend.expressions.shapes import (
    Extent,
    as_shape,
    format_shape,
    product,
    row_major_strides,
    same_shape,
)
from tilec.frontend.expressions.values import INT64, as_dtype
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import Buffer, Pointer, Region, Window, as_region, new_tensor
from tilec.frontend.tracing.signature import Address, tensor_type
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import GLOBAL, TMEM
from tilec.layout.index import flatten

__all__ = ["make_tensor", "make_tensor_from_addr", "reshape", "view"]


def make_tensor(
    ptr: Any, shape: Any, dtype: Any = "float32", strides: Any = None, storage_scope: str = "global"
) -> Any:
    """The tensor at a `T.ptr` parameter, at an address that the kernel computed, or within a buffer."""
    tracer, type = current(), tensor_type(shape, dtype, strides)
    if isinstance(ptr, Address):
        base = ptr.argument.value
    elif isinstance(ptr, Pointer) and ptr.buffer.space != GLOBAL:
        return view(_run_from(ptr, product([*type.shape, _bits(type.dtype)])), shape, dtype, strides)
    elif isinstance(ptr, Pointer):
        if not same_shape(ptr.indices, [0] * len(ptr.indices)):
            raise unsupported(
                f"a tensor must start where `{ptr.buffer.name}` does; T.reshape a slice of that one"
            )
        base = ptr.buffer.base
    elif (address := checks.integer(ptr, "an address")).dtype == INT64 and storage_scope == "global":
        base = tracer.value(address)
    else:
        raise error(f"an address is in global memory and has 64 bits, but got {messages.describe(ptr)}")
    return new_tensor(base, type.shape, type.dtype, type.given_strides, None)


make_tensor_from_addr = make_tensor


def _run_from(pointer: Pointer, bits: Extent) -> Buffer | Region:
    """The elements that fill that many bits from a pointer on."""
    buffer = pointer.buffer
    count, start = bits // buffer.dtype.bits, flatten(pointer.indices, buffer.sizes)
    if same_shape([start, count], [0, product(buffer.sizes)]):
        return buffer
    return view(buffer, [product(buffer.sizes)], buffer.dtype.element)[start : start + count]


def reshape(src: Buffer | Region, shape: Any) -> Any:
    """The same elements, in row-major order, with another shape."""
    return view(src, shape)


def view(src: Buffer | Region, shape: Any = None, dtype: Any = None, strides: Any = None) -> Any:
    """The bits of a buffer, or of a contiguous slice, with another shape or dtype.

    With no shape, the last dimension makes up the difference. Only a whole tensor's view takes `strides`.
    """
    if not isinstance(src, (Buffer, Region)):
        raise error(f"only a buffer or a slice can be viewed or reshaped, but got {src!r}")
    source = as_region(src, "the source of a view", allows_tmem=True)
    buffer, type = source.buffer, src.dtype if dtype is None else as_dtype(dtype)
    if buffer.space == TMEM:
        raise error(f"`{src.name}` is in tensor memory, so it cannot be viewed or reshaped; slice it instead")
    extents = _default_shape(source, type) if shape is None else as_shape(shape)
    message = (
        f"a view has as many bits as its source, but `{src.name}` is {format_shape(src.shape)} of "
        f"{src.dtype} and the view is {format_shape(extents)} of {type}"
    )
    _require(product([*source.extents, src.dtype.bits]) == product([*extents, _bits(type)]), message)
    if strides is not None and src is buffer and buffer.space == GLOBAL:
        _check_plain(buffer, first_dim=buffer.ndim)
        return make_tensor(buffer.data, extents, type, strides)
    if strides is not None and not same_shape(strides, row_major_strides(extents)):
        raise unsupported(f"a view of {src!r} must be row-major; only that of a whole tensor takes strides")
    if buffer.space != GLOBAL:
        return _view_on_chip(source, extents, type)
    if src is buffer:
        _check_plain(buffer, first_dim=0)
        return new_tensor(buffer.base, extents, type, None, None)
    return _window(source, extents, type)


def _bits(type: Dtype) -> int:
    return type.bits * type.lanes


def _default_shape(source: Region, type: Dtype) -> tuple[Extent, ...]:
    extents = [extent for dim, extent in enumerate(source.extents) if dim not in source.indexed_dims]
    if not extents or (not source.buffer.shape and _bits(type) == _bits(source.dtype)):
        return ()
    last = extents[-1] if source.dtype.bits == _bits(type) else extents[-1] * source.dtype.bits // _bits(type)
    return as_shape([*extents[:-1], last])


def _require(condition: Any, message: str) -> None:
    if conversions.truth(condition) is False:
        raise error(message)
    control.check(condition, lambda: message)


def _check_plain(tensor: Buffer, first_dim: int) -> None:
    strides, shape = tensor.strides[first_dim:], tensor.shape[first_dim:]
    if tensor.handle().owner.name == "tile.remap" or not same_shape(strides, row_major_strides(shape)):
        raise error(f"`{tensor.name}` is not contiguous and row-major, so it cannot be viewed or reshaped")


def _first_spanned(source: Region) -> int:
    """The first dimension in which a region has several elements. It must be whole in the later ones."""
    first = min(source.long_dims, default=max(len(source.extents) - 1, 0))
    inner = slice(first + 1, None)
    is_whole = same_shape(source.extents[inner], source.buffer.sizes[inner])
    if not is_whole or not same_shape(source.origin[inner], [0] * len(source.origin[inner])):
        raise error(
            f"{source} is not contiguous, so it cannot be viewed or reshaped; T.copy it to a tile first"
        )
    return first


def _check_aligned(source: Region, offsets_bits: Sequence[Extent], type: Dtype) -> None:
    unit = max(_bits(type), 8)
    for bits in offsets_bits if source.dtype.bits % unit else ():
        _require(
            bits % unit == 0, f"a view of `{source.name}` as {type} must start at a multiple of {unit} bits"
        )


def _view_on_chip(source: Region, shape: Sequence[Extent], type: Dtype) -> Buffer:
    buffer, dims = source.buffer, range(_first_spanned(source), len(source.extents))
    result = Buffer(shape, type, buffer.space)
    if not all(isinstance(size, int) for size in (*source.extents, *result.sizes)):
        raise error(f"the sizes of a view of `{buffer.name}` must be known while tracing")
    _check_aligned(source, [flatten(source.origin, buffer.sizes) * buffer.dtype.bits], type)
    operand = buffer.handle() if same_shape(source.extents, buffer.sizes) else source.operand(dims)
    result.value = current().create("tile.view", [operand], [result.memref(result.sizes)]).result
    return result


def _window(source: Region, shape: Sequence[Extent], type: Dtype) -> Window:
    """Describes the tensor again, with a leading dimension for each start of the slice.

    So the view keeps the tensor's address, and with that its alignment, TMA and bounds checks.
    """
    buffer, first = source.buffer, _first_spanned(source)
    if buffer.dtype.lanes > 1:
        raise unsupported(
            f"a slice of `{buffer.name}` cannot be viewed, since that holds vectors; view it whole"
        )
    start, extent, size = source.origin[first], source.extents[first], buffer.shape[first]
    _check_plain(buffer, first + same_shape([extent], [1]))
    outer = list(zip(source.origin[: first + 1], buffer.shape, buffer.strides, strict=False))
    if same_shape([start, extent], [0, size]):
        outer.pop()
    elif conversions.truth((start % extent == 0) & (size % extent == 0)) is True:
        outer[-1] = start // extent, size // extent, buffer.strides[first] * extent
    else:
        _require(
            (start >= 0) & (start + extent <= size),
            f"a slice of `{buffer.name}` that is viewed must be within it",
        )
        outer[-1] = start, size - extent + 1, buffer.strides[first]
    steps = [product([stride, buffer.dtype.bits]) for _, _, stride in outer]
    _check_aligned(source, steps, type)
    strides = [*(step // _bits(type) for step in steps), *row_major_strides(shape)]
    whole = tensor_type([*(size for _, size, _ in outer), *shape], type, strides)
    tensor = new_tensor(buffer.base, whole.shape, type, whole.strides, buffer.name)
    origin = (*(start for start, _, _ in outer), *[0] * len(shape))
    extents = (*[1] * len(outer), *tensor.sizes[len(outer) :])
    return Window(tensor, origin, extents, indexed_dims=tuple(range(len(outer))))
