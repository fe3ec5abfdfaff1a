"""Allocates buffers in each memory space, and views a buffer with another shape or dtype."""

from __future__ import annotations

from typing import Any

from tilec._mlir import ir
from tilec.frontend.expressions import arithmetic, checks, conversions, messages
from tilec.frontend.expressions.shapes import as_shape, format_shape, product, row_major_strides, same_shape
from tilec.frontend.expressions.values import INT64, Reference, as_dtype
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing.buffers import Buffer, Pointer, new_buffer, new_tensor
from tilec.frontend.tracing.signature import Address, tensor_type
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL, SHARED, TMEM

__all__ = [
    "alloc_buffer", "alloc_fragment", "alloc_global", "alloc_local", "alloc_shared", "alloc_var",
    "make_tensor", "make_tensor_from_addr", "reshape", "view",
]  # fmt: skip

_SPACES = {
    "global": GLOBAL,
    "shared": SHARED,
    "shared.dyn": SHARED,
    "local.fragment": FRAGMENT,
    "local": LOCAL,
    "local.var": LOCAL,
}


def alloc_buffer(shape: Any, dtype: Any = "float32", *, scope: str = "global") -> Buffer:
    if isinstance(dtype, int):
        raise error("a buffer's sizes are one argument; write T.alloc_shared((m, n), dtype), or likewise")
    if scope not in _SPACES:
        raise unsupported(f"the scope {scope!r} is not supported; the scopes are {', '.join(_SPACES)}")
    return _scratch(shape, dtype) if scope == "global" else new_buffer(shape, dtype, _SPACES[scope])


def alloc_shared(shape: Any, dtype: Any, scope: str = "shared.dyn") -> Buffer:
    """Memory that the threads of one block share."""
    return alloc_buffer(shape, dtype, scope=scope)


def alloc_fragment(shape: Any, dtype: Any, scope: str = "local.fragment") -> Buffer:
    """One tile, spread over the registers of the block."""
    return alloc_buffer(shape, dtype, scope=scope)


def alloc_local(shape: Any, dtype: Any, scope: str = "local") -> Buffer:
    """An array of which each thread has its own copy."""
    return alloc_buffer(shape, dtype, scope=scope)


def alloc_global(shape: Any, dtype: Any, scope: str = "global") -> Buffer:
    """Device memory that lasts for one call, and that all the program's kernels see."""
    return alloc_buffer(shape, dtype, scope=scope)


def _scratch(shape: Any, dtype: Any) -> Buffer:
    tracer, extents, type = current(), as_shape(shape), as_dtype(dtype)

    def build() -> Buffer:
        bits = conversions.cast(product(extents), INT64) * (type.bits * type.lanes)
        size = tracer.value(arithmetic.ceildiv(bits, 8))
        address = tracer.create("tile.scratch", [size], [ir.Type.parse("!tile.ptr")]).result
        return new_tensor(address, extents, type, None, None)

    return tracer.on_host(build)


def alloc_var(dtype: Any, *arguments: Any, scope: str = "local.var", init: Any = None) -> Reference:
    """A scalar that each thread can assign to. `arguments` are an initial value, a scope, or both."""
    values = [x for x in (*arguments, init) if x is not None and not isinstance(x, str)]
    if len(values) > 1:
        raise error("T.alloc_var was given more than one initial value")
    for name in (x for x in (*arguments, scope) if isinstance(x, str)):
        if _SPACES.get(name) != LOCAL:
            raise error(f"a variable belongs to one thread, so its scope cannot be {name!r}")
    variable = Reference(new_buffer((), dtype, LOCAL))
    variable.store(values[0] if values else 0)
    return variable


def make_tensor(ptr: Any, shape: Any, dtype: Any = "float32", strides: Any = None) -> Buffer:
    """The tensor at a `T.ptr` parameter, or at an address that the kernel computed."""
    tracer, type = current(), tensor_type(shape, dtype, strides)
    if isinstance(ptr, Address):
        base = ptr.argument.value
    elif isinstance(ptr, Pointer):
        if not same_shape(ptr.indices, [0] * len(ptr.indices)):
            raise unsupported(f"a tensor must start where `{ptr.buffer.name}` does; slice that one instead")
        if ptr.buffer.space != GLOBAL:
            return view(ptr.buffer, shape, dtype)
        base = ptr.buffer.base
    elif (address := checks.integer(ptr, "an address")).dtype == INT64:
        base = tracer.value(address)
    else:
        raise error(f"an address has 64 bits, but got {messages.describe(ptr)}")
    return new_tensor(base, type.shape, type.dtype, type.given_strides, None)


make_tensor_from_addr = make_tensor


def reshape(src: Buffer, shape: Any) -> Buffer:
    return view(src, shape)


def view(src: Buffer, shape: Any = None, dtype: Any = None) -> Buffer:
    """The same bits with another shape or dtype.

    With no shape, the last dimension makes up the difference.
    """
    if not isinstance(src, Buffer):
        raise error(f"only a whole buffer can be viewed or reshaped, but got {src!r}")
    if src.space == TMEM:
        raise error(f"`{src.name}` is in tensor memory, so it cannot be viewed or reshaped; slice it instead")
    type = src.dtype if dtype is None else as_dtype(dtype)
    old_bits, new_bits = src.dtype.bits * src.dtype.lanes, type.bits * type.lanes
    if shape is None and old_bits != new_bits and src.shape:
        shape = (*src.shape[:-1], src.shape[-1] * old_bits // new_bits)
    extents = src.shape if shape is None else as_shape(shape)
    is_equal = conversions.truth(product([*src.shape, old_bits]) == product([*extents, new_bits]))
    message = (
        f"a view has as many bits as its source, but `{src.name}` is {format_shape(src.shape)} of "
        f"{src.dtype} and the view is {format_shape(extents)} of {type}"
    )
    if is_equal is False:
        raise error(message)
    tracer, source = current(), src.handle()
    if src.space != GLOBAL:
        result = Buffer(extents, type, src.space)
        result.value = tracer.create("tile.view", [source], [result.memref(result.sizes)]).result
        return result
    if source.owner.name == "tile.remap" or not same_shape(src.strides, row_major_strides(src.shape)):
        raise error(f"`{src.name}` is not contiguous and row-major, so it cannot be viewed or reshaped")
    if is_equal is not True:
        tracer.effect("tile.assert", [tracer.value(is_equal)], [], {"message": message})
    return new_tensor(src.base, extents, type, None, None)
