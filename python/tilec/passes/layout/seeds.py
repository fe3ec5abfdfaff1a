"""The layouts that are worth trying for a parallel loop that nothing else decides."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

from tilec._mlir import ir
from tilec.analysis.accesses import ELEMENT_OPS, Access, accesses, is_plain_addition
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.indices import Indices
from tilec.analysis.lookahead import is_in_pipeline
from tilec.analysis.moves import move_into
from tilec.analysis.views import locate_element, loop_shape
from tilec.ir.buffers import GLOBAL, SHARED, storage_bits
from tilec.ir.walk import body, is_defined_in, is_produced_by, statements, thread_count
from tilec.layout.coalesced import coalesced
from tilec.layout.distributed import Digit, Distributed
from tilec.layout.shared import CHUNK_BYTES, LINE_BYTES
from tilec.passes.target import Target

#: No layout is tried that gives a thread more iterations than this, or than the usual layout's times two.
_MOST_ITERATIONS = 64
_VECTORS = (16, 8, 4, 2, 1)
#: A row that has this many runs may end within its last.
_FEWEST_RAGGED_RUNS = 32


class Seeds:
    def __init__(self, loop: ir.OpView, indices: Indices, target: Target) -> None:
        self._loop = loop
        self._shape, self._threads, self._target = loop_shape(loop, indices), thread_count(loop), target
        #: Each access to memory that is contiguous along a dimension, the most important first.
        self._contiguous = [*_contiguous(loop, indices)]
        self.is_contiguous = bool(self._contiguous)

    def usual(self) -> Distributed:
        """Runs of 16 bytes, along the dimension in which the most important access is contiguous."""
        if not self._contiguous:
            return coalesced(self._shape, self._threads, CHUNK_BYTES // 4)
        inner = self._contiguous[0][0]
        same = [access for dim, access in self._contiguous if dim == inner]
        widths = [storage_bits(access.view.type.element_type) for access in same]
        vector = max(8 * CHUNK_BYTES // max(widths), 32 // min(widths))
        for op in (access.op for access in same if access.op.name == "tile.atomic"):
            vector = min(vector, self._target.atomic_lanes(op.result.type) if is_plain_addition(op) else 1)
        # Less than a word cannot be moved asynchronously.
        least = 32 // min(widths) if any(move_into(access.op) for access in same) else 1
        # A thread that has few rows of a gather loads few indices, and keeps few addresses.
        spans = {inner: LINE_BYTES // CHUNK_BYTES} if self._gathers_rows(inner) else None
        return coalesced(self._shape, self._threads, vector, self._order(inner), least, spans)

    def _gathers_rows(self, inner: int) -> bool:
        """Whether it is a pipeline's load of rows whose numbers it loads too, enough for all the threads."""
        rows = math.prod(self._shape) // self._shape[inner]
        if not is_in_pipeline(self._loop) or rows * (LINE_BYTES // CHUNK_BYTES) % self._threads:
            return False
        moves = filter(None, map(move_into, statements(body(self._loop))))
        inputs = inputs_of((value for move in moves for value in move.load.operands), self._loop)
        return any(is_produced_by(each, "tile.load") and is_defined_in(each, self._loop) for each in inputs)

    def others(self, reduces: bool) -> Collection[Distributed]:
        """Each length of run along each contiguous dimension.

        Where the tile is reduced, also layouts that keep a dimension within a warp or within a thread.
        """
        shape, usual = self._shape, self.usual()
        dims = dict.fromkeys(dim for dim, _ in self._contiguous) or [len(shape) - 1]
        long = [dim for dim, extent in enumerate(shape) if extent > 1]
        spans: list[dict[int, int]] = [{}]
        if reduces and len(long) > 1:
            spans += ({dim: most} for dim in long for most in (self._target.warp_size, 8, 1))
            spans += ({dim: 1 for dim in long if dim != kept} for kept in long)
        layouts = (
            _repeated(
                coalesced(_padded(shape, inner, vector), threads, vector, self._order(inner), vector, span),
                self._threads,
            )
            for inner, vector, span in itertools.product(dims, _VECTORS, spans)
            if shape[inner] % vector == 0 or shape[inner] >= _FEWEST_RAGGED_RUNS * vector
            for threads in {self._threads, self._fewest_threads(vector) if reduces else self._threads}
        )
        most = max(_MOST_ITERATIONS, 2 * usual.register_count)
        return {each: None for each in layouts if each != usual and each.register_count <= most}

    def _fewest_threads(self, vector: int) -> int:
        """That have a run each. The others can then hold copies, and need not take part in a reduction."""
        counts = (count for count in range(1, self._threads) if self._threads % count == 0)
        return next((count for count in counts if count * vector >= math.prod(self._shape)), self._threads)

    def _order(self, inner: int) -> Sequence[int]:
        return [inner, *(dim for dim in reversed(range(len(self._shape))) if dim != inner)]


def _padded(shape: Sequence[int], dim: int, unit: int) -> list[int]:
    return [extent + -extent % unit * (each == dim) for each, extent in enumerate(shape)]


def _repeated(layout: Distributed, threads: int) -> Distributed:
    return Distributed(
        layout.padded, (*layout.threads, Digit(threads // layout.thread_count, 0)), layout.registers
    )


def _contiguous(loop: ir.OpView, indices: Indices) -> Iterator[tuple[int, Access]]:
    variables, shape = indices.loop_variables(loop), loop_shape(loop, indices)
    found = []
    for access in accesses(loop):
        if access.scope not in (GLOBAL, SHARED) or access.op.name not in ELEMENT_OPS:
            continue
        coordinates = locate_element(access.op, indices).coordinates
        used = [dim for dim, each in enumerate(variables) if any(each in at.variables for at in coordinates)]
        if dims := [dim for dim in reversed(used) if variables[dim] in coordinates[-1].variables]:
            inner = min(dims, key=lambda dim: abs(coordinates[-1].coefficient(variables[dim]) or 1))
            # An access that many iterations share, such as to a row's scale, matters little.
            elements = math.prod(shape[dim] for dim in used)
            found.append(((-elements, access.scope != GLOBAL, not access.writes), inner, access))
    return ((inner, access) for _, inner, access in sorted(found, key=lambda each: each[0]))
