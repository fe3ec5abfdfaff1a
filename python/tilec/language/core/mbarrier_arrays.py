"""Arrays of mbarriers as values in a kernel, and how an op names one of their elements.

The functions that allocate, signal and await them are in `nvidia/mbarriers.py`. This much is here because
`T.gemm` takes an mbarrier too.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any, NoReturn

from tilec._mlir import ir
from tilec.frontend.expressions import checks, conversions
from tilec.frontend.expressions.values import INT32, Scalar
from tilec.frontend.source import error
from tilec.frontend.tracing.buffers import Buffer
from tilec.frontend.tracing.builder import Kind
from tilec.frontend.tracing.kernels import Kernel
from tilec.frontend.tracing.tracer import current


class Barriers(Buffer):
    """What `T.alloc_barrier` returns. An array of one also stands for its element."""

    def __getitem__(self, key: Any) -> Barrier:
        ((index,),) = self._places(self._keys(key))
        return Barrier(self, conversions.cast(index, INT32))

    def handle(self) -> NoReturn:
        raise error(f"`{self.name}` holds barriers, which can only be arrived at and waited for")

    def operand(self) -> ir.Value:
        return super().handle()


@dataclass(frozen=True, eq=False)
class Barrier:
    array: Barriers
    index: Scalar


#: The array of each kernel whose barriers go by their numbers, as in TVM and in older TileLang.
NUMBERED: weakref.WeakKeyDictionary[Kernel, Barriers] = weakref.WeakKeyDictionary()


def as_barrier(barrier: Any, what: str) -> Barrier:
    """A barrier, from itself, an array of one, or its number."""
    numbered = NUMBERED.get(current().require_kernel(what))
    if numbered is not None and isinstance(barrier, (int, Scalar)):
        return numbered[barrier]
    if isinstance(barrier, Barriers):
        if barrier.shape != (1,):
            raise error(f"{what} needs one barrier, but `{barrier.name}` has {barrier.shape[0]}; index it")
        barrier = barrier[0]
    if not isinstance(barrier, Barrier):
        raise error(f"{what} needs a barrier from T.alloc_barrier, but got {barrier!r}")
    return barrier


def barrier_operands(barrier: Any, what: str) -> list[ir.Value]:
    """The array and the index by which an op names `barrier`."""
    barrier = as_barrier(barrier, what)
    return [barrier.array.operand(), current().value(barrier.index)]


def emit_barrier_op(name: str, what: str, barrier: Any, *numbers: Any, **attributes: bool) -> None:
    """Emits the op `name` on `barrier`, with `numbers` as int32 operands. Messages call it `what`."""
    tracer = current()
    tracer.require_kernel(what)
    if tracer.enclosing(Kind.PARALLEL):
        raise error(f"{what} counts threads and not iterations, so it cannot be inside a T.Parallel loop")
    words = [conversions.cast(checks.integer(each, f"an operand of {what}"), INT32) for each in numbers]
    tracer.effect(name, [*barrier_operands(barrier, what), *tracer.values(words)], [], attributes)
