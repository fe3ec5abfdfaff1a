"""`T.Kernel`, and the functions that give the indices of a block, a thread, a lane and a warp."""

from __future__ import annotations

import contextlib
from typing import Any

from tilec.frontend.expressions import checks, lifting
from tilec.frontend.expressions.values import Operation, Scalar
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing import control, kernels
from tilec.frontend.tracing.builder import Kind
from tilec.frontend.tracing.tracer import current, current_if_any
from tilec.language.core.sources import add_source

__all__ = [
    "Kernel", "KernelLaunchFrame",
    "get_block_binding", "get_block_bindings", "get_block_extent", "get_block_extents",
    "get_lane_idx", "get_thread_binding", "get_thread_bindings", "get_thread_extent", "get_thread_extents",
    "get_warp_group_idx", "get_warp_idx", "get_warp_idx_sync", "thread_binding", "thread_return",
]  # fmt: skip

#: On every target, so that a program means one thing. An AMD wave holds two warps.
WARP_SIZE = 32
ALL_LANES = 0xFFFFFFFF


def Kernel(
    *blocks: Any,
    threads: Any = None,
    is_cpu: bool = False,
    prelude: str | None = None,
    cluster_dims: Any = None,
    name: str | None = None,
) -> kernels.Kernel:
    """Opens a launch of a grid of `blocks`, each of `threads` threads (128 by default).

    `prelude` is as for `T.import_source`. `name` has no effect: a kernel is named after its program.
    """
    if prelude:
        add_source(prelude, "`prelude`")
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
    return [lifting.plain(size) for size in _kernel().grid]


def get_thread_binding(dim: int = 0) -> Scalar:
    return get_thread_bindings()[_axis(dim)]


def get_thread_extent(dim: int = 0) -> int:
    return get_thread_extents()[_axis(dim)]


def get_block_binding(dim: int = 0) -> Any:
    return [*get_block_bindings(), 0, 0][_axis(dim)]


def get_block_extent(dim: int = 0) -> Any:
    return [*get_block_extents(), 1, 1][_axis(dim)]


class KernelLaunchFrame:
    """The open kernel, for macros that ask it for their indices."""

    get_thread_binding = staticmethod(get_thread_binding)
    get_thread_bindings = staticmethod(get_thread_bindings)
    get_thread_extent = staticmethod(get_thread_extent)
    get_thread_extents = staticmethod(get_thread_extents)
    get_block_binding = staticmethod(get_block_binding)
    get_block_bindings = staticmethod(get_block_bindings)
    get_block_extent = staticmethod(get_block_extent)
    get_block_extents = staticmethod(get_block_extents)

    @classmethod
    def Current(cls) -> KernelLaunchFrame | None:
        """None outside a kernel."""
        tracer = current_if_any()
        return cls() if tracer is not None and tracer.kernel is not None else None

    def get_num_threads(self) -> int:
        return _kernel().threads

    num_threads = property(get_num_threads)
    threads = property(lambda self: get_thread_bindings())
    blocks = property(lambda self: get_block_bindings())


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
    if checks.static_integer(first, "the start") != 0 or checks.static_integer(last, "the stop") != extent:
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
