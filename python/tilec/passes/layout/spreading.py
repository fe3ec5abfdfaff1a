"""Spreads layouts between loops, fragments and reductions, and takes them back after a trial.

A loop runs each iteration where its element of a fragment is, a fragment keeps each element where a loop
touches it, and a reduction's result is held by all who held a part of it.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import heapq
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tilec._mlir import ir
from tilec.analysis import ownership
from tilec.analysis.accesses import Access
from tilec.analysis.indices import Indices
from tilec.analysis.replicas import needs_one_thread_each
from tilec.analysis.views import loop_shape
from tilec.ir.buffers import shape_of
from tilec.ir.layouts import distributed_layout, set_distributed_layout
from tilec.ir.walk import body, integer_attribute, thread_count
from tilec.layout.distributed import Distributed


def key_of(op: ir.OpView) -> ir.Value:
    """Stands for a loop or an allocation in a table, since an op's own hash changes with its layout."""
    return body(op).arguments[0] if op.name == "tile.parallel" else op.result


class _Link(NamedTuple):
    """Links of lower rank spread first. `derive` gives the target's layout from the source's, if any."""

    rank: int
    source: ir.OpView
    target: ir.OpView
    derive: Callable[[Distributed], Distributed | None]


class Spreader:
    def __init__(
        self,
        loops: Sequence[ir.OpView],
        uses: Mapping[ir.Value, Sequence[Access]],
        reductions: Sequence[ir.OpView],
        indices: Indices,
    ) -> None:
        """`loops` are in order of importance, and `uses` has each one's accesses to fragments, by its key."""
        self._indices = indices
        pairs = [(loop, use) for loop in loops for use in uses[key_of(loop)]]
        edges = itertools.chain(
            ((op.source.owner, op.target.owner, functools.partial(_reduced, op)) for op in reductions),
            ((loop, use.base.owner, functools.partial(self._for_fragment, loop, use)) for loop, use in pairs),
            ((use.base.owner, loop, functools.partial(self._for_loop, loop, use)) for loop, use in pairs),
        )
        self._links: dict[ir.Value, list[_Link]] = collections.defaultdict(list)
        self._ready: list[_Link] = []
        self._derived: dict[Hashable, Distributed | None] = {}
        #: The ops that have been given layouts here, in order.
        self.assigned: list[ir.OpView] = []
        for link in (_Link(rank, *edge) for rank, edge in enumerate(edges)):
            self._links[key_of(link.source)].append(link)
            if "layout" in link.source.attributes:
                self._ready.append(link)

    def assign(self, op: ir.OpView, layout: Distributed) -> None:
        set_distributed_layout(op, layout)
        self.assigned.append(op)
        for link in self._links.get(key_of(op), ()):
            heapq.heappush(self._ready, link)

    def spread(self) -> None:
        while self._ready:
            link = heapq.heappop(self._ready)
            if "layout" not in link.target.attributes and (source := distributed_layout(link.source)):
                if (key := (link.rank, source)) not in self._derived:
                    self._derived[key] = link.derive(source)
                if layout := self._derived[key]:
                    self.assign(link.target, layout)

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """Layouts that are given in this block are taken away after it."""
        count = len(self.assigned)
        yield
        self.undo(count)

    def undo(self, kept: int = 0) -> None:
        self._ready.clear()
        while len(self.assigned) > kept:
            del self.assigned.pop().attributes["layout"]

    def _for_fragment(self, loop: ir.OpView, use: Access, iterations: Distributed) -> Distributed | None:
        return ownership.layout_for_fragment(loop, use.op, self._indices)

    def _for_loop(self, loop: ir.OpView, use: Access, held: Distributed) -> Distributed | None:
        shape = loop_shape(loop, self._indices)
        layout: Distributed | None
        if held.is_replicated and math.prod(shape) <= math.prod(held.padded):
            layout = Distributed.replicated(shape, thread_count(loop))
        else:
            layout = ownership.layout_for_loop(loop, use.op, self._indices) if shape_of(use.base) else None
            if layout and layout.copies > held.copies:
                # Threads with different elements would share an iteration, so the access is not local anyway.
                return None
        return layout if layout and (layout.copies == 1 or not needs_one_thread_each(loop)) else None


def _reduced(reduce: ir.OpView, source: Distributed) -> Distributed | None:
    return source.without(integer_attribute(reduce, "dim"))
