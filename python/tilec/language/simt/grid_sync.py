"""A barrier for all the blocks of a launch."""

from __future__ import annotations

import functools
import operator

from tilec._mlir import ir
from tilec.frontend.expressions import arithmetic, conversions
from tilec.frontend.expressions.values import INT32, UINT32
from tilec.frontend.source import error
from tilec.frontend.tracing import control, kernels
from tilec.frontend.tracing.buffers import Buffer
from tilec.frontend.tracing.tracer import current
from tilec.language.core.memory import alloc_global
from tilec.language.simt.atomics import atomic_add, atomic_load
from tilec.language.simt.barriers import sync_threads

__all__ = ["sync_grid"]

_SIGN = conversions.cast(2**31, UINT32)


def sync_grid() -> None:
    """Waits for every block of the grid. Writes before it are visible to every thread after it.

    One thread of each block adds to a counter. The addends sum to 2**31, so the counter's sign flips
    when the last block arrives, and its other bits are then zero again for the next barrier.
    """
    tracer = current()
    kernel = tracer.require_block("T.sync_grid")
    if tracer.early_return is not None:
        raise error("every thread must reach T.sync_grid, so it cannot follow a `return`")
    if tracer.is_on_some_threads():
        raise error("every thread must reach T.sync_grid, so it cannot be in a branch on the thread's number")
    if kernel.arrivals is None:
        kernel.op.attributes["cooperative"] = ir.UnitAttr.get()
        kernel.arrivals = _new_counter()
    counter = kernel.arrivals

    sync_threads()
    with control.when(kernel.thread == 0):
        is_first = functools.reduce(operator.or_, kernel.indices) == 0
        others = functools.reduce(operator.mul, kernel.grid) - 1
        # The first block adds 2**31 less the others' ones, modulo 2**32.
        addend = arithmetic.select(
            is_first, _SIGN - conversions.cast(others, UINT32), conversions.cast(1, UINT32)
        )
        before = atomic_add(counter[0], addend, "release", return_prev=True)
        with control.while_loop(lambda: (atomic_load(counter[0], "acquire") ^ before) >= 0):
            pass
    sync_threads()


def _new_counter() -> Buffer:
    """Scratch memory, and a kernel before the open one that zeroes it."""
    tracer, counter = current(), alloc_global((1,), INT32)
    counter.value.owner.base.owner.attributes["grid_barrier"] = ir.UnitAttr.get()

    def clear() -> None:
        with kernels.Kernel([1], threads=1):
            counter[0] = 0

    kernel, tracer.kernel = tracer.kernel, None
    tracer.on_host(clear)
    tracer.kernel = kernel
    return counter
