"""`T.tvm_thread_allreduce`: a reduction across threads, with any associative and commutative function."""

from __future__ import annotations

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tilec.frontend.expressions import checks, conversions, lifting
from tilec.frontend.expressions.values import UINT32, Operation, Scalar
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import as_region, new_buffer
from tilec.frontend.tracing.builder import Kind
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import LOCAL, SHARED
from tilec.language.core.threads import WARP_SIZE
from tilec.language.simt.shuffles import shfl_xor

__all__ = ["comm_reducer", "tvm_thread_allreduce"]


@dataclass(frozen=True)
class comm_reducer:
    """`combiner(*left, *right)` gives as many values as `identity` has."""

    combiner: Callable[..., Any]
    identity: Sequence[Any]

    def combine(self, left: Sequence[Scalar], right: Sequence[Scalar]) -> list[Scalar]:
        result = self.combiner(*left, *right)
        results = result if isinstance(result, (tuple, list)) else [result]
        if len(results) != len(left):
            raise error(f"the reducer's function must give {len(left)} values, but gave {len(results)}")
        return [conversions.cast(new, old.dtype) for new, old in zip(results, left, strict=True)]


_reducer: contextvars.ContextVar[comm_reducer | None] = contextvars.ContextVar("reducer", default=None)


@contextlib.contextmanager
def reducing_with(reducer: Any) -> Iterator[None]:
    """Gives the all-reduces in its body their function."""
    if not isinstance(reducer, comm_reducer):
        raise error(f'"reduce_scope" is an attribute of a T.comm_reducer, but got {reducer!r}')
    token = _reducer.set(reducer)
    try:
        yield
    finally:
        _reducer.reset(token)


def tvm_thread_allreduce(size: Any, *arguments: Any, dtype: Any = None) -> None:
    """`(n, n values, condition, n results, thread indices...)`.

    Threads that differ only in those indices combine their values, and each of them gets the results.
    A thread whose condition is false gives the identity.
    """
    current().require_block("T.tvm_thread_allreduce")
    count, reducer = checks.static_integer(size, "the number of values"), _reducer.get()
    if reducer is None:
        raise error(
            'T.tvm_thread_allreduce must be inside `with T.attr(T.comm_reducer(...), "reduce_scope", 0)`'
        )
    if count != len(reducer.identity) or len(arguments) < 2 * count + 2:
        raise error(
            f"this reducer combines {len(reducer.identity)} values, so T.tvm_thread_allreduce takes that "
            "number, the values, a condition, as many elements for the results, and thread indices"
        )
    results = [
        as_region(each, "a result of T.tvm_thread_allreduce") for each in arguments[count + 1 :][:count]
    ]
    values = [
        control.choose(arguments[count], *(conversions.cast(each, result.dtype) for each in pair))
        for result, *pair in zip(results, arguments, reducer.identity, strict=False)
    ]
    for stride, extent in dict.fromkeys(map(_axis, arguments[2 * count + 1 :])):
        lanes = math.gcd(extent, WARP_SIZE // stride) if WARP_SIZE % stride == 0 else 1
        values = _within_warps(reducer, values, stride, lanes)
        values = _through_shared(reducer, values, stride * lanes, extent // lanes)
    for result, value in zip(results, values, strict=True):
        result.buffer.write(result.origin, value)


def _axis(index: Any) -> tuple[int, int]:
    """The step in the thread number between neighbours along a thread index, and how many there are."""
    kernel, index = current().require_kernel("T.tvm_thread_allreduce"), lifting.scalar(index)
    while isinstance(index, Operation) and index.name == "cast":
        index = index.operands[0]
    for dim, extent in enumerate(kernel.block_shape):
        if index is kernel.thread_index(dim):
            return math.prod(kernel.block_shape[:dim]), extent
    raise error(f"T.tvm_thread_allreduce reduces along a T.get_thread_binding, but got `{index}`")


def _within_warps(reducer: comm_reducer, values: list[Scalar], stride: int, lanes: int) -> list[Scalar]:
    tracer, mask = current(), conversions.cast(-1, UINT32)
    kernel = tracer.require_kernel("T.tvm_thread_allreduce")
    if kernel.threads % WARP_SIZE or tracer.early_return or tracer.scope.kind is not Kind.KERNEL:
        # The warp's other lanes may be inactive, so the mask names only this group.
        group = conversions.cast(sum(1 << lane * stride for lane in range(lanes)), UINT32)
        first = kernel.thread % WARP_SIZE - kernel.thread // stride % lanes * stride
        mask = group << conversions.cast(first, UINT32)
    for bit in range(lanes.bit_length() - 1):
        values = reducer.combine(values, [shfl_xor(each, stride << bit, mask=mask) for each in values])
    return values


def _through_shared(reducer: comm_reducer, values: list[Scalar], stride: int, count: int) -> list[Scalar]:
    if count == 1:
        return values
    kernel = current().require_kernel("T.tvm_thread_allreduce")
    parts = [new_buffer(kernel.threads, each.dtype, SHARED, "all-reduce") for each in values]
    totals = [new_buffer((), each.dtype, LOCAL, "all-reduce") for each in values]
    first = kernel.thread // (stride * count) * (stride * count) + kernel.thread % stride
    for part, value in zip(parts, values, strict=True):
        part[kernel.thread] = value
    for part, total in zip(parts, totals, strict=True):
        total[()] = part[first]
    with control.serial(1, count) as step:
        combined = reducer.combine(
            [each[()] for each in totals], [each[first + step * stride] for each in parts]
        )
        for total, value in zip(totals, combined, strict=True):
            total[()] = value
    return [total[()] for total in totals]
