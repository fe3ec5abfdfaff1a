"""Chooses the layouts of a kernel's fragments and parallel loops by their cost.

Layouts that gemms or the author fix spread first. What they do not reach falls into connected sets. In each,
candidates are seeded at its largest loops, spread to the rest, and priced as a whole. Nothing here needs to
be right: a loop that ends up apart from one of its fragments gets a conversion.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tilec._mlir import ir
from tilec.analysis.accesses import ELEMENT_OPS, accesses
from tilec.analysis.indices import Indices
from tilec.analysis.layout_costs import Costs
from tilec.analysis.pressure import FEWEST_OTHER_REGISTERS, Pressure, registers_of
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import accessors, is_punned, loop_shape
from tilec.ir.buffers import FRAGMENT, GLOBAL, scope_of, shape_of, storage_bits
from tilec.ir.layouts import distributed_layout, set_distributed_layout
from tilec.ir.walk import enclosing, integer_attribute, thread_count, walk
from tilec.layout.coalesced import coalesced
from tilec.layout.distributed import Distributed
from tilec.layout.scan import blocked
from tilec.layout.shared import CHUNK_BYTES
from tilec.passes.layout.seeds import Seeds
from tilec.passes.layout.spreading import Spreader, key_of
from tilec.passes.target import Target

#: A fragment up to this size that single threads index is kept whole in each of them.
_SMALL_ELEMENTS = 16
#: The costs are rough, so the usual layout stays unless the part that another changes is this much cheaper.
_MARGIN = 0.93
#: The same for a loop that would part from its fragments, which also takes registers and shared memory.
_DETACHING_MARGIN = 0.8
#: Candidates come from loops of this many different shapes in a set.
_SEED_SHAPES = 3
#: After pricing this many loops, a kernel gets the usual layouts for the rest.
_BUDGET = 20_000


@dataclass
class _Set:
    """Loops and fragments with no layout yet that accesses connect, with all whose cost depends on them."""

    loops: list[ir.OpView] = field(default_factory=list)
    fragments: list[ir.Value] = field(default_factory=list)
    priced_loops: dict[ir.Value, ir.OpView] = field(default_factory=dict)
    #: With scans.
    reductions: dict[ir.OpView, None] = field(default_factory=dict)


class Selection:
    def __init__(self, kernel: ir.OpView, target: Target) -> None:
        self._kernel, self._target, self._indices = kernel, target, Indices(kernel)
        self.costs = Costs(kernel, self._indices, target.prices, target.warp_size)
        self._fragments = [op.result for op in walk(kernel, "tile.alloc") if scope_of(op.result) == FRAGMENT]
        self._reductions = walk(kernel, "tile.reduce")
        self._loops = sorted(walk(kernel, "tile.parallel"), key=self._importance, reverse=True)
        self._ranks = {key_of(loop): rank for rank, loop in enumerate(self._loops)}
        # Stores come first: a loop can read a replicated fragment from anywhere, but must write every copy.
        self._uses = {
            key_of(loop): sorted(
                (each for each in accesses(loop) if each.scope == FRAGMENT and not is_punned(each.base)),
                key=lambda access: not access.writes,
            )
            for loop in self._loops
        }
        self._users: dict[ir.Value, dict[ir.Value, ir.OpView]] = collections.defaultdict(dict)
        for loop in self._loops:
            for use in self._uses[key_of(loop)]:
                self._users[use.base][key_of(loop)] = loop
        self._seeds: dict[ir.Value, Seeds] = {}
        self._priced = 0
        self.spreader = Spreader(self._loops, self._uses, self._reductions, self._indices)

    def run(self) -> None:
        uniformity = Uniformity(self._kernel)
        for fragment in filter(_is_open, self._fragments):
            if not shape_of(fragment) or uniformity.is_private(fragment):
                self._replicate(fragment)
        self.spreader.spread()
        reduced = {reduce.target for reduce in self._reductions}
        for fragment in filter(_is_open, self._fragments):
            is_small = math.prod(shape_of(fragment)) <= _SMALL_ELEMENTS
            if is_small and fragment not in reduced and any(_scalar_accesses(fragment)):
                self._replicate(fragment)
        self.spreader.spread()
        free = [loop for loop in self._loops if "layout" not in loop.attributes]
        for loop in free:
            while "layout" not in loop.attributes:
                self._choose(self._set_of(loop))
        self._complete([], self._fragments)
        for loop in free:
            if self._uses[key_of(loop)] and not loop.in_order and self._priced < _BUDGET:
                self._detach(loop)

    def _replicate(self, fragment: ir.Value) -> None:
        self.spreader.assign(fragment.owner, Distributed.replicated(shape_of(fragment), _holders(fragment)))

    def _importance(self, loop: ir.OpView) -> tuple[int, bool]:
        """Small tiles are cheap to replicate or convert, so large ones choose; global memory breaks ties."""
        return math.prod(loop_shape(loop, self._indices)), any(a.scope == GLOBAL for a in accesses(loop))

    def _set_of(self, first: ir.OpView) -> _Set:
        found, pending, seen = _Set(), [first], {key_of(first)}
        while pending:
            op = pending.pop()
            if op.name == "tile.parallel":
                found.loops.append(op)
                found.priced_loops[key_of(op)] = op
                neighbours = [use.base.owner for use in self._uses[key_of(op)]]
            else:
                reductions = accessors(op.result, "tile.reduce", "tile.scan")
                found.fragments.append(op.result)
                found.priced_loops |= self._users[op.result]
                found.reductions |= dict.fromkeys(reductions)
                ends = (side.owner for each in reductions for side in (each.source, each.target))
                neighbours = [*self._users[op.result].values(), *ends]
            for each in neighbours:
                if "layout" not in each.attributes and key_of(each) not in seen:
                    seen.add(key_of(each))
                    pending.append(each)
        found.loops.sort(key=lambda loop: self._ranks[key_of(loop)])
        return found

    def _choose(self, members: _Set) -> None:
        """Gives at least one of the loops its layout."""
        first = members.loops[0]
        best = first, self._seeds_of(first).usual()
        if self._priced < _BUDGET:
            fixed = sum(map(self.costs.of_memory, members.priced_loops.values()))
            least = fixed + _MARGIN * (self._try(members, *best, math.inf) - fixed)
            for candidate in self._candidates(members):
                if self._priced < _BUDGET and (cost := self._try(members, *candidate, least)) < least:
                    best, least = candidate, cost
        self.spreader.assign(*best)
        self.spreader.spread()

    def _detach(self, loop: ir.OpView) -> None:
        """Gives a loop the layout that suits its own accesses, if that repays converting its fragments."""
        costs, seeds, present = self.costs, self._seeds_of(loop), distributed_layout(loop)
        assert present is not None
        least = _DETACHING_MARGIN * costs.of_loop(loop)
        if least < costs.repeats(loop) * costs.prices.barrier or not seeds.is_contiguous:
            return
        best = present
        for layout in seeds.usual(), *seeds.others(reduces=False):
            if costs.of_own_work(loop, layout) < least:
                set_distributed_layout(loop, layout)
                self._priced += 1
                if (cost := costs.of_loop(loop)) < least:
                    best, least = layout, cost
        set_distributed_layout(loop, best)

    def _seeds_of(self, loop: ir.OpView) -> Seeds:
        if (key := key_of(loop)) not in self._seeds:
            self._seeds[key] = Seeds(loop, self._indices, self._target)
        return self._seeds[key]

    def _candidates(self, members: _Set) -> Iterator[tuple[ir.OpView, Distributed]]:
        by_shape: dict[tuple[int, ...], list[ir.OpView]] = {}
        for loop in members.loops:
            by_shape.setdefault(loop_shape(loop, self._indices), []).append(loop)

        def work(shape: tuple[int, ...]) -> float:
            return math.prod(shape) * sum(map(self.costs.repeats, by_shape[shape]))

        is_ordered = any("in_order" in loop.attributes for loop in members.loops)
        scanned = {integer_attribute(op, "dim") for op in members.reductions if op.name == "tile.scan"}
        shapes = sorted(by_shape, key=work, reverse=True)[:_SEED_SHAPES]
        # A much smaller loop would leave most threads of the others idle.
        for shape in (each for each in shapes if 16 * work(each) >= work(shapes[0])):
            layouts: dict[Distributed, ir.OpView] = {}
            for loop in by_shape[shape][:8]:
                seeds = self._seeds_of(loop)
                for layout in seeds.usual(), *seeds.others(bool(members.reductions) or is_ordered):
                    layouts.setdefault(layout, loop)
                    if layout.axes():
                        layouts.update({blocked(layout, dim): loop for dim in scanned if dim < len(shape)})
            yield from ((loop, layout) for layout, loop in layouts.items())

    def _try(self, members: _Set, seed: ir.OpView, layout: Distributed, limit: float) -> float:
        """The cost of the set with that seed and the usual layouts after it, or any number past `limit`."""
        if self.costs.of_own_work(seed, layout) > limit:
            return math.inf
        with self.spreader.trial():
            self.spreader.assign(seed, layout)
            self._complete(members.loops, members.fragments)
            self._complete([], [use.base for key in members.priced_loops for use in self._uses[key]])
            registers = self._peak_registers(members)
            factor, total = self.costs.slowdown(registers, thread_count(seed)), 0.0
            for cost in self._costs(members):
                self._priced += 1
                if (total := total + factor * cost) > limit:
                    break
        return total

    def _peak_registers(self, members: _Set) -> int:
        if not members.fragments:
            return FEWEST_OTHER_REGISTERS
        own = {each: registers_of(each) for each in members.fragments}
        return FEWEST_OTHER_REGISTERS + self._pressure.peak(registers=lambda buffer: own.get(buffer, 0))

    @functools.cached_property
    def _pressure(self) -> Pressure:
        return Pressure(self._kernel)

    def _costs(self, members: _Set) -> Iterator[float]:
        for op in members.reductions:
            yield self.costs.of_scan(op) if op.name == "tile.scan" else self.costs.of_reduction(op)
        yield from map(self.costs.of_loop, members.priced_loops.values())
        for fragment in members.fragments:
            yield from (self.costs.of_scalar_access(op, fragment) for op in _scalar_accesses(fragment))

    def _complete(self, loops: Sequence[ir.OpView], fragments: Sequence[ir.Value]) -> None:
        """Gives the usual layout to each that has none when its turn comes."""
        for loop in loops:
            self.spreader.spread()
            if "layout" not in loop.attributes:
                self.spreader.assign(loop, self._seeds_of(loop).usual())
        for fragment in sorted(filter(_is_open, fragments), key=lambda each: -math.prod(shape_of(each))):
            self.spreader.spread()
            if _is_open(fragment):
                self.spreader.assign(fragment.owner, _usual_layout(fragment))
        self.spreader.spread()


def _is_open(fragment: ir.Value) -> bool:
    return "layout" not in fragment.owner.attributes


def _scalar_accesses(fragment: ir.Value) -> Iterator[ir.OpView]:
    return (op for op in accessors(fragment, *ELEMENT_OPS) if not enclosing(op, "tile.parallel"))


def _holders(fragment: ir.Value) -> int:
    """How many threads a fragment is spread over: those that use it, wherever it is allocated."""
    return thread_count(next(iter(accessors(fragment)), fragment.owner))


def _usual_layout(fragment: ir.Value) -> Distributed:
    vector = 8 * CHUNK_BYTES // storage_bits(fragment.type.element_type)
    return coalesced(shape_of(fragment), _holders(fragment), vector)
