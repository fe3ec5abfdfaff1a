"""Reducers: tiles that the iterations of parallel loops contribute to.

Each thread gathers its contributions in a local copy. Finalising combines the copies, first within each warp
and then across the warps, into the fragment that the reducer's name stands for.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tilec._mlir import ir
from tilec.errors import CompileError
from tilec.frontend.expressions import arithmetic, conversions, lifting
from tilec.frontend.expressions.shapes import as_shape, same_shape
from tilec.frontend.expressions.values import Load, Operation, Scalar, as_dtype
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import Buffer, allocate, as_region, new_buffer
from tilec.frontend.tracing.builder import Kind
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import FRAGMENT, LOCAL, SHARED, enum_attribute
from tilec.ir.context import source_line
from tilec.language.core import combiners
from tilec.language.core.pairing import Side, move_tile
from tilec.language.core.threads import WARP_SIZE
from tilec.language.simt import atomics
from tilec.language.simt.shuffles import shfl_down, shfl_xor
from tilec.layout.index import unflatten

__all__ = ["alloc_reducer", "finalize_reducer", "reducer_init", "reducer_update"]


class Reducer(Buffer):
    def __init__(self, shape: Any, dtype: Any, combiner: str) -> None:
        super().__init__(as_shape(shape), as_dtype(dtype), FRAGMENT)
        allocate(self)
        self.combiner = combiner
        self.partial = new_buffer(self.shape, self.dtype, LOCAL, "partial results")
        self.is_gathering = False
        self._earlier_users: set[ir.Operation] = set()

    def start(self) -> None:
        tracer = current()
        tracer.require_block("starting a reducer")
        identity = tracer.value(combiners.identity(self.combiner, self.dtype))
        tracer.effect("tile.fill", [identity, self.partial.handle()])
        self.is_gathering, self._earlier_users = True, self._users()

    def _users(self) -> set[ir.Operation]:
        return {use.owner.operation for use in self.value.uses}

    def contribute(self, place: Sequence[Scalar], value: Any) -> None:
        if not self.is_gathering:
            raise error(
                f"the reducer `{self.name}` is updated before T.reducer_init, or after T.finalize_reducer"
            )
        atomics.update(self.combiner, self.partial, place, value, {})

    def write(self, place: Sequence[Any], value: Any, **atomicity: Any) -> None:
        """While gathering, `r[i] = r[i] + v` contributes `v`."""
        if not self.is_gathering:
            super().write(place, value, **atomicity)
            return
        old, new = self.read(place), _uncast(lifting.scalar(value))
        terms = new.operands if isinstance(new, Operation) and new.name == self.combiner else ()
        others = [term for term in terms if _uncast(term) is not old]
        if len(terms) != 2 or len(others) != 1:
            form = "r[i] += v" if self.combiner == "add" else f"r[i] = T.{self.combiner}(r[i], v)"
            raise error(
                f"until it is finalised, the reducer `{self.name}` can only be updated as in `{form}`"
            )
        self.contribute(old.operands, others[0])

    def finish(self) -> None:
        tracer = current()
        kernel = tracer.require_block("T.finalize_reducer")
        if not self.is_gathering:
            raise error(f"the reducer `{self.name}` is finalised without having been started")
        for op in self._users() - self._earlier_users:
            if op.name != "tile.fill" and (not op.results or any(op.result.uses)):
                raise CompileError(
                    f"the reducer `{self.name}` is used before it is finalised", source_line(op.location)
                )
        sums = new_buffer(
            (arithmetic.ceildiv(kernel.threads, WARP_SIZE), *self.shape), self.dtype, SHARED, self.name
        )
        if tracer.is_on_some_threads():
            nothing = conversions.cast(combiners.identity(self.combiner, self.dtype), self.dtype)
            tracer.effect("tile.fill", [tracer.value(nothing), sums.handle()])
        self._combine_lanes(kernel.thread, kernel.threads, sums)
        attributes = {"combiner": enum_attribute("combiner", self.combiner), "dim": 0, "accumulate": True}
        tracer.effect("tile.reduce", [sums.handle(), self.handle()], [], attributes)
        self.is_gathering = False

    def _combine_lanes(self, thread: Scalar, threads: int, sums: Buffer) -> None:
        """Writes each warp's row of `sums`.

        While their number is even, two lanes divide the results between them, and each sends only the other's
        half. This lane is then left with `count` of them, from `first` on.
        """
        warp, lane = divmod(thread, WARP_SIZE)
        lanes = arithmetic.minimum(threads - warp * WARP_SIZE, WARP_SIZE)
        is_ragged = threads % WARP_SIZE != 0
        everyone = conversions.cast(-1, "uint32")
        mask = everyone >> conversions.cast(WARP_SIZE - lanes, "uint32") if is_ragged else -1
        first: Any = 0
        count, distance = math.prod(self.shape), WARP_SIZE // 2
        while distance and count % 2 == 0 and not is_ragged:
            count, bit = count // 2, lane // distance % 2
            with control.nest([count], "tile.unroll") as (number,):
                low, high = (self.partial.read(unflatten(number + n, self.shape)) for n in (0, count))
                kept, sent = arithmetic.select(bit == 1, high, low), arithmetic.select(bit == 1, low, high)
                total = combiners.combine(self.combiner, kept, shfl_xor(sent, distance))
                self.partial.write(unflatten(number, self.shape), total)
            first, distance = first + bit * count, distance // 2
        with control.nest([count], "tile.unroll") as (number,):
            total = self.partial.read(unflatten(number, self.shape))
            for step in (distance >> level for level in range(distance.bit_length())):
                combined = combiners.combine(self.combiner, total, shfl_down(total, step, mask=mask))
                total = arithmetic.select(lane + step < lanes, combined, total) if is_ragged else combined
            with control.when(lane % max(2 * distance, 1) == 0):
                sums.write([warp, *unflatten(first + number, self.shape)], total)


def _uncast(node: Scalar) -> Scalar:
    return node.operands[0] if isinstance(node, Operation) and node.name == "cast" else node


def _reducer(operand: Any, what: str) -> Reducer:
    if not isinstance(operand, Reducer):
        raise error(f"{what} needs a reducer from T.alloc_reducer, but got {operand!r}")
    return operand


def alloc_reducer(shape: Any, dtype: Any, op: str = "sum", replication: str | None = None) -> Reducer:
    if op not in combiners.NAMES:
        raise error(f"`op` must be one of {', '.join(combiners.NAMES)}, but is {op!r}")
    combiners.check(combiners.NAMES[op], as_dtype(dtype), "the reducer")
    return Reducer(shape, dtype, combiners.NAMES[op])


def reducer_init(reducer: Any, init: Any = None) -> None:
    """Starts a reducer. `init` counts as one contribution."""
    tracer, reducer = current(), _reducer(reducer, "T.reducer_init")
    start = combiners.identity(reducer.combiner, reducer.dtype) if init is None else init
    value = tracer.value(conversions.cast(start, reducer.dtype))
    reducer.start()
    tracer.effect("tile.fill", [value, reducer.handle()])


def reducer_update(target: Any, value: Any) -> None:
    """Contributes `value` to the element `target`, once for each iteration of the enclosing T.Parallel."""
    if not isinstance(target, Load):
        raise error(f"T.reducer_update needs one element of a reducer, but got {target!r}")
    reducer = _reducer(target.buffer, "T.reducer_update")
    if current().enclosing(Kind.PARALLEL) is None:
        raise error("T.reducer_update must be inside a T.Parallel loop, whose iterations are what it counts")
    reducer.contribute(target.indices, value)


def finalize_reducer(reducer: Any, dst: Any = None, batch: int = 1, annotations: Any = None) -> None:
    """Combines the contributions, and copies the result to `dst` if there is one."""
    _reducer(reducer, "T.finalize_reducer").finish()
    if dst is not None:
        regions = as_region(reducer, "a reducer"), as_region(dst, "the destination of T.finalize_reducer")
        source, target = (Side(region, region.long_dims) for region in regions)
        if not same_shape(source.extents, target.extents):
            raise error(f"T.finalize_reducer needs equal shapes, but got {reducer} and {target.region}")
        move_tile(source, target)
