"""Gives every fragment and every parallel loop a layout. This never fails.

Layouts spread from those that gemms require: a loop runs each iteration where its element of a fragment is,
and a fragment keeps each element where a loop touches it. What nothing reaches gets a coalesced layout, from
which spreading goes on. None of that needs to be right. Every access is checked afterwards, and a statement
with one that is not local to the thread works on a copy of the fragment in shared memory.
"""

from __future__ import annotations

import collections
import functools
import heapq
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from tilec import limits
from tilec._mlir import ir
from tilec.analysis import ownership
from tilec.analysis.accesses import ELEMENT_OPS, Access, accesses, is_plain_addition
from tilec.analysis.indices import Indices
from tilec.analysis.moves import move_into
from tilec.analysis.replicas import needs_one_thread_each
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import (
    accessors,
    is_punned,
    locate_element,
    loop_shape,
)
from tilec.ir.buffers import FRAGMENT, GLOBAL, SHARED, scope_of, shape_of, storage_bits
from tilec.ir.context import source_line
from tilec.ir.layouts import distributed_layout, set_distributed_layout
from tilec.ir.walk import (
    body,
    enclosing,
    integer_attribute,
    thread_count,
    walk,
)
from tilec.layout.coalesced import coalesced
from tilec.layout.distributed import Distributed
from tilec.layout.shared import CHUNK_BYTES
from tilec.passes.layout.localize_accesses import localize_accesses
from tilec.passes.settings import Settings
from tilec.passes.target import Target

#: A fragment up to this size that single threads index is kept whole in each of them.
_SMALL_ELEMENTS = 16
#: A thread keeps copies of at most this many elements, or else of one for each of its iterations.
_MOST_COPIED = 64


def infer_layouts(kernel: ir.OpView, settings: Settings) -> None:
    _Inference(kernel, settings.target).run()
    localize_accesses(kernel, settings.target)


def _layout_of(buffer: ir.Value) -> Distributed | None:
    return distributed_layout(buffer.owner)


def _holders(fragment: ir.Value) -> int:
    """How many threads a fragment is spread over: those that use it, wherever it is allocated."""
    return thread_count(next(iter(accessors(fragment)), fragment.owner))


class _Link(NamedTuple):
    rank: int
    spread: Callable[[], None]


def _key_of(op: ir.OpView) -> ir.Value:
    """Stands for a loop or an allocation in a table, since an op's own hash changes with its layout."""
    return body(op).arguments[0] if op.name == "tile.parallel" else op.result


class _Inference:
    def __init__(self, kernel: ir.OpView, target: Target) -> None:
        self._kernel, self._target = kernel, target
        self._indices = Indices(kernel)
        self._fragments = [op.result for op in walk(kernel, "tile.alloc") if scope_of(op.result) == FRAGMENT]
        self._reductions = walk(kernel, "tile.reduce")
        # Stores come first: a loop can read a replicated fragment from anywhere, but must write every copy.
        self._uses = {
            loop: sorted(
                (
                    access
                    for access in accesses(loop)
                    if access.scope == FRAGMENT and not is_punned(access.base)
                ),
                key=lambda access: not access.writes,
            )
            for loop in sorted(walk(kernel, "tile.parallel"), key=self._importance, reverse=True)
        }
        # Layouts spread along these, each kind by rank, from the op whose layout has just been set.
        self._links: dict[ir.Value, list[_Link]] = collections.defaultdict(list)
        self._ready: list[_Link] = []
        ranks = itertools.count()
        for reduce in self._reductions:
            self._link(reduce.source.owner, next(ranks), self._spread_to_reduction, reduce)
        pairs = [(loop, use) for loop, uses in self._uses.items() for use in uses]
        for loop, use in pairs:
            self._link(loop, next(ranks), self._spread_to_fragment, loop, use)
        for loop, use in pairs:
            self._link(use.base.owner, next(ranks), self._spread_to_loop, loop, use)

    def _link(self, source: ir.OpView, rank: int, spread: Callable[..., None], *arguments: object) -> None:
        link = _Link(rank, functools.partial(spread, *arguments))
        if "layout" in source.attributes:
            heapq.heappush(self._ready, link)
        else:
            self._links[_key_of(source)].append(link)

    def _assign(self, op: ir.OpView, layout: Distributed) -> None:
        set_distributed_layout(op, layout)
        for link in self._links.pop(_key_of(op), ()):
            heapq.heappush(self._ready, link)

    def run(self) -> None:
        uniformity = Uniformity(self._kernel)
        for fragment in self._unassigned():
            if not shape_of(fragment) or uniformity.is_private(fragment):
                self._replicate(fragment)
        self._spread()
        reduced = {reduce.target for reduce in self._reductions}
        for fragment in self._unassigned():
            is_indexed = any(
                op.name in ELEMENT_OPS and not enclosing(op, "tile.parallel") for op in accessors(fragment)
            )
            if is_indexed and fragment not in reduced and math.prod(shape_of(fragment)) <= _SMALL_ELEMENTS:
                self._replicate(fragment)
        for loop in self._uses:
            self._spread()
            if distributed_layout(loop) is None:
                self._assign(loop, self._coalesced(loop))
        for fragment in sorted(self._fragments, key=lambda fragment: -math.prod(shape_of(fragment))):
            self._spread()
            if _layout_of(fragment) is None:
                self._assign(fragment.owner, _default_layout(fragment))

    def _unassigned(self) -> list[ir.Value]:
        return [fragment for fragment in self._fragments if _layout_of(fragment) is None]

    def _replicate(self, fragment: ir.Value) -> None:
        self._assign(fragment.owner, Distributed.replicated(shape_of(fragment), _holders(fragment)))

    def _importance(self, loop: ir.OpView) -> tuple[int, bool]:
        """Small tiles are cheap to replicate or convert, so large ones choose; global memory breaks ties."""
        return math.prod(loop_shape(loop, self._indices)), any(a.scope == GLOBAL for a in accesses(loop))

    def _spread(self) -> None:
        while self._ready:
            heapq.heappop(self._ready).spread()

    def _spread_to_reduction(self, reduce: ir.OpView) -> None:
        source = None if _layout_of(reduce.target) else _layout_of(reduce.source)
        if layout := source and source.without(integer_attribute(reduce, "dim")):
            self._assign(reduce.target.owner, layout)

    def _spread_to_fragment(self, loop: ir.OpView, use: Access) -> None:
        is_open = "layout" not in use.base.owner.attributes
        layout = ownership.layout_for_fragment(loop, use.op, self._indices) if is_open else None
        if layout and not _is_wasteful(layout, loop):
            limits.ELEMENTS_PER_THREAD.check(layout.register_count, lambda: source_line(loop.location))
            self._assign(use.base.owner, layout)

    def _spread_to_loop(self, loop: ir.OpView, use: Access) -> None:
        layout = None if "layout" in loop.attributes else self._layout_for_loop(loop, use)
        if layout and (layout.copies == 1 or not needs_one_thread_each(loop)):
            self._assign(loop, layout)

    def _layout_for_loop(self, loop: ir.OpView, use: Access) -> Distributed | None:
        layout, shape = _layout_of(use.base), loop_shape(loop, self._indices)
        if layout and layout.is_replicated and math.prod(shape) <= math.prod(layout.padded):
            return Distributed.replicated(shape, thread_count(loop))
        return ownership.layout_for_loop(loop, use.op, self._indices) if shape_of(use.base) else None

    def _coalesced(self, loop: ir.OpView) -> Distributed:
        """Runs along the dimension in which the loop's most important access to memory is contiguous."""
        shape, variables = loop_shape(loop, self._indices), self._indices.loop_variables(loop)
        memory = [a for a in accesses(loop) if a.scope in (GLOBAL, SHARED) and a.op.name in ELEMENT_OPS]
        contiguous = []
        for access in sorted(memory, key=lambda access: (access.scope != GLOBAL, not access.writes)):
            coordinates = locate_element(access.op, self._indices).coordinates
            dims = [
                dim
                for dim, variable in enumerate(variables)
                if coordinates and variable in coordinates[-1].variables
            ]
            if dims:
                dim = min(
                    reversed(dims), key=lambda dim: abs(coordinates[-1].coefficient(variables[dim]) or 1)
                )
                contiguous.append((dim, access))
        if not contiguous:
            return coalesced(shape, thread_count(loop), CHUNK_BYTES // 4)

        inner = contiguous[0][0]
        same = [access for dim, access in contiguous if dim == inner]
        widths = [storage_bits(access.view.type.element_type) for access in same]
        vector = max(8 * CHUNK_BYTES // max(widths), 32 // min(widths))
        for op in (access.op for access in same if access.op.name == "tile.atomic"):
            vector = min(vector, self._target.atomic_lanes(op.result.type) if is_plain_addition(op) else 1)
        order = [inner, *(dim for dim in reversed(range(len(shape))) if dim != inner)]
        # Less than a word cannot be moved asynchronously.
        least = 32 // min(widths) if any(move_into(access.op) for access in same) else 1
        return coalesced(shape, thread_count(loop), vector, order, least)


def _is_wasteful(layout: Distributed, loop: ir.OpView) -> bool:
    """Whether threads would hold copies of all that an inner loop reads. Shared memory serves that better."""
    iterations = distributed_layout(loop)
    assert iterations is not None
    return layout.copies > 1 and layout.register_count > max(iterations.register_count, _MOST_COPIED)


def _default_layout(fragment: ir.Value) -> Distributed:
    vector = 8 * CHUNK_BYTES // storage_bits(fragment.type.element_type)
    return coalesced(shape_of(fragment), _holders(fragment), vector)
