"""Allocates buffers in each memory space."""

from __future__ import annotations

from typing import Any

from tilec._mlir import ir
from tilec.frontend.expressions import arithmetic, conversions
from tilec.frontend.expressions.shapes import as_shape, product
from tilec.frontend.expressions.values import INT64, Reference, as_dtype
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing.buffers import Buffer, new_buffer, new_tensor
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL, SHARED
from tilec.language.core.views import make_tensor

__all__ = [
    "alloc_buffer", "alloc_fragment", "alloc_global", "alloc_local", "alloc_shared", "alloc_var",
    "decl_buffer", "sblock_alloc_buffer",
]  # fmt: skip

_SPACES = {
    "global": GLOBAL,
    "shared": SHARED,
    "shared.dyn": SHARED,
    "local.fragment": FRAGMENT,
    "local": LOCAL,
    "local.var": LOCAL,
}


def alloc_buffer(
    shape: Any, dtype: Any = "float32", *, scope: str = "global", annotations: Any = None
) -> Buffer:
    """A buffer in the memory that `scope` names."""
    if isinstance(dtype, int):
        raise error("a buffer's sizes are one argument; write T.alloc_shared((m, n), dtype), or likewise")
    if scope not in _SPACES:
        raise unsupported(f"the scope {scope!r} is not supported; the scopes are {', '.join(_SPACES)}")
    return _scratch(shape, dtype) if scope == "global" else new_buffer(shape, dtype, _SPACES[scope])


sblock_alloc_buffer = alloc_buffer


def decl_buffer(
    shape: Any, dtype: Any = "float32", data: Any = None, strides: Any = None, *, scope: str = "global"
) -> Any:
    """A view of what `data` points to, or without that a new buffer."""
    return (
        alloc_buffer(shape, dtype, scope=scope) if data is None else make_tensor(data, shape, dtype, strides)
    )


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
