"""Decides how a parallel loop can make its updates, such as `total[i] += x[i, j]`, without losing any.

An update is a store to an element that the iteration has loaded. For each dimension of the loop:

1. If it is proved, or found by enumeration, that no two iterations along it update one element, it stays.
2. If enumeration finds two that do, they run in order.
3. If neither, as when the index comes from data, the update is atomic if it can be, or else runs in order.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tilec._mlir import ir, native
from tilec.analysis.accesses import accesses, is_written
from tilec.analysis.accumulations import Accumulation, accumulation_from
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.evaluation import evaluate, leaves_of
from tilec.analysis.indices import Indices
from tilec.analysis.injectivity import Agreement
from tilec.analysis.ownership import is_counted
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import base_of, chain, locate_element, loop_shape
from tilec.ir.buffers import LOCAL
from tilec.ir.scalars import constant_value
from tilec.ir.walk import body, is_defined_in, producer
from tilec.layout.index import Field, Index, Variable

#: The most points that are enumerated.
_MOST_POINTS = 1 << 20
#: What a run-time value is taken to be, in a search for two iterations that update one element.
_SAMPLE = 16


class Lanes(NamedTuple):
    """Iterations that differ in `variable // step % number` update different elements."""

    step: int
    number: int


ONE_LANE = Lanes(1, 1)


@dataclass
class UpdatePlan:
    #: The dimensions that run in order, with what is still independent in each.
    ordered: dict[int, Lanes] = field(default_factory=dict)
    #: The buffers whose updates make them so.
    ordered_buffers: set[ir.Value] = field(default_factory=set)
    atomics: list[Accumulation] = field(default_factory=list)
    #: The plan holds where all of these, which the loop does not change, are at least zero.
    assumptions: list[Index] = field(default_factory=list)


class Updates:
    """Plans the updates of a kernel's parallel loops."""

    def __init__(self, kernel: ir.OpView, indices: Indices) -> None:
        self._kernel, self.indices = kernel, indices

    @functools.cached_property
    def uniformity(self) -> Uniformity:
        return Uniformity(self._kernel)

    def plan(self, loop: ir.OpView, may_assume: bool) -> UpdatePlan:
        return _Loop(loop, self).plan(may_assume)


class _Loop:
    def __init__(self, loop: ir.OpView, kernel: Updates) -> None:
        self._loop, self._kernel, self._indices = loop, kernel, kernel.indices
        self._accesses, self._shape = accesses(loop), loop_shape(loop, kernel.indices)
        self._own = kernel.indices.loop_variables(loop)
        self._reads = {result: access for access in self._accesses for result in access.op.results}
        self._varies, self._number = functools.cache(self._may_vary), functools.cache(self._value_number)
        self._numbers: dict[Hashable, int] = {}
        self._firsts: dict[Hashable, Index] = {}

    def plan(self, may_assume: bool) -> UpdatePlan:
        plan, lanes = UpdatePlan(), dict[int, set[Lanes]]()
        for stores, loads in self._updates():
            coordinates = self._merged_coordinates(stores)
            unproved = self._unproved_dims(coordinates)
            assumptions: list[Index] = []
            if unproved and (fewer := self._unproved_dims(coordinates, assumptions)) < unproved:
                if may_assume:
                    plan.assumptions += assumptions
                    unproved = fewer
                ordered = self._resolve(stores, loads, unproved, plan, may_sample=may_assume)
            else:
                ordered = self._resolve(stores, loads, unproved, plan, may_sample=True)
            for dim in ordered:
                plan.ordered_buffers.add(base_of(stores[0].buffer))
                found = self._lanes(dim, coordinates)
                lanes[dim] = lanes.get(dim, found) & found
        for dim in sorted(lanes):
            plan.ordered[dim] = max(lanes[dim], key=lambda each: (each.number, -each.step))
        return plan

    def _resolve(
        self,
        stores: list[ir.OpView],
        loads: list[ir.OpView],
        unproved: set[int],
        plan: UpdatePlan,
        may_sample: bool,
    ) -> set[int]:
        """Returns the dimensions that must run in order, after adding to `plan` the atomics that can help."""
        unused = self._unused_dims(stores)
        if unproved <= unused:
            return unused
        colliding, is_exact = self._enumerate(stores)
        if is_exact:
            return colliding | unused
        if may_sample and colliding - unused:
            return unproved | unused
        if atomics := self._atomics(stores, loads):
            plan.atomics += atomics
            return set()
        # A butterfly or a rotation is no update of one element, so its author answers for its independence.
        return unused if any(map(self._mixes_elements, stores)) else unproved | unused

    # The updates

    def _updates(self) -> list[tuple[list[ir.OpView], list[ir.OpView]]]:
        """For each buffer, the stores that update it and the loads of their elements."""
        ops: dict[tuple[ir.Value, str], list[ir.OpView]] = {}
        for access in self._accesses:
            if access.scope != LOCAL:
                ops.setdefault((access.base, access.op.name), []).append(access.op)
        found = []
        for base in (base for base, name in ops if name == "tile.store" and (base, "tile.load") in ops):
            sides = ops[base, "tile.store"], ops[base, "tile.load"]
            common = set.intersection(*({*map(self._element, side)} for side in sides))
            stores, loads = ([op for op in side if self._element(op) in common] for side in sides)
            if stores:
                found.append((stores, loads))
        return found

    def _coordinates(self, op: ir.OpView) -> tuple[Index, ...]:
        """With one variable for values that are equal, such as two loads of `J[i]`."""
        coordinates = locate_element(op, self._indices).coordinates
        return tuple(
            each.substitute({v: self._first_like(v) for v in each.variables}) for each in coordinates
        )

    def _element(self, op: ir.OpView) -> Hashable:
        location = locate_element(op, self._indices)
        return location.base, self._coordinates(op), location.bit

    def _first_like(self, variable: Variable) -> Index:
        key = self._number(variable.source) if isinstance(variable.source, ir.Value) else variable
        return self._firsts.setdefault(key, Index.of(variable))

    def _value_number(self, value: ir.Value) -> Hashable:
        op = producer(value)
        if op is None or op.regions or not is_defined_in(value, self._loop):
            return value
        if not native.is_pure(op) and (op.name != "tile.load" or self._is_overwritten(value)):
            return value
        key = (
            op.name,
            value.result_number,
            value.type,
            *dict(op.attributes.items()).items(),
            *map(self._number, op.operands),
        )
        return self._numbers.setdefault(key, len(self._numbers))

    def _is_overwritten(self, value: ir.Value) -> bool:
        """Whether `value` is read from what the loop writes, and so may be different in every iteration."""
        return value in self._reads and is_written(self._reads[value].base, self._accesses)

    def _may_vary(self, variable: Variable) -> bool:
        if variable in self._own or not isinstance(variable.source, ir.Value):
            return True
        return any(
            (isinstance(value, ir.BlockArgument) and is_defined_in(value, self._loop))
            or self._is_overwritten(value)
            or self._kernel.uniformity.varies(value)
            for value in inputs_of([variable.source], self._loop)
        )

    def _is_uniform(self, index: Index) -> bool:
        return not any(map(self._varies, index.variables))

    # Which iterations meet

    def _merged_coordinates(self, stores: list[ir.OpView]) -> list[Index]:
        """Coordinates that cover all the stores: `j` and `j + 32` become `j + 32 * t`, for a new `t < 2`."""
        merged = []
        for alike in zip(*map(self._coordinates, stores), strict=True):
            first, *others = dict.fromkeys(alike)
            offsets = [each - first for each in others]
            if not offsets:
                merged.append(first)
            elif all(each.is_constant for each in offsets):
                step = math.gcd(*(each.constant for each in offsets))
                steps = [0, *(each.constant // step for each in offsets)]
                merged.append(first + Index.of(Variable("store", min(steps), max(steps))) * step)
            elif len(offsets) == 1 and self._is_uniform(offsets[0]):
                merged.append(first + offsets[0] * Index.of(Variable("store", 0, 1)))
        return merged

    def _unproved_dims(self, coordinates: list[Index], assumptions: list[Index] | None = None) -> set[int]:
        """With `assumptions`, the proof may make some, which it adds there."""

        def may_assume(bound: Index) -> bool:
            is_outside = not any(is_defined_in(each.source, self._loop) for each in bound.variables)
            return assumptions is not None and is_outside and bound.fits(64)

        extents = dict(zip(self._own, map(self._indices.exact, self._loop.operands), strict=True))
        agreement = Agreement(coordinates, self._indices, self._varies, extents, may_assume)
        if assumptions is not None:
            assumptions += agreement.assumptions
        return {dim for dim, each in enumerate(self._own) if each.high > 0 and each not in agreement.atoms}

    def _unused_dims(self, stores: list[ir.OpView]) -> set[int]:
        """Those that the index of some store does not depend on."""
        dims: set[int] = set()
        for store in stores:
            inputs = inputs_of([store.buffer, *store.indices], self._loop)
            if not any(map(self._is_overwritten, inputs)):
                variables = enumerate(body(self._loop).arguments)
                dims |= {dim for dim, each in variables if each not in inputs and self._shape[dim] > 1}
        return dims

    def _enumerate(self, stores: list[ir.OpView]) -> tuple[set[int], bool]:
        """The dimensions in which two iterations differ that update one element, and whether that is all.

        If the points are too many, it takes only the first iterations, and a sample of each run-time value.
        """
        places = self._without_common_offsets([*dict.fromkeys(map(self._coordinates, stores))])
        expressions = [each for place in places for each in place]
        leaves = [each for each in leaves_of(expressions, self._indices) if each not in self._own]
        inner = [each for each in leaves if self._varies(each)]
        if not all(map(is_counted, inner)):
            return set(), False
        outer = [each for each in leaves if each not in inner]
        variables, values = self._own + inner + outer, dict[Variable, Any]()
        shape = [each.high - each.low + 1 for each in variables]
        if not (is_exact := math.prod(shape) * len(places) <= _MOST_POINTS):
            values = {each: min(max(_SAMPLE, each.low), each.high) for each in outer}
            variables, outer = self._own + inner, []
            shape = _shortened(shape[: len(variables)], _MOST_POINTS // len(places))

        points = np.indices(shape).reshape(len(shape), -1)
        values |= {each: steps + each.low for each, steps in zip(variables, points, strict=True)}
        keys = [evaluate([Index(), *place, *map(Index.of, outer)], values, self._indices) for place in places]
        elements = np.hstack([[np.broadcast_to(row, points.shape[1]) for row in key] for key in keys])
        order = np.lexsort(elements)
        is_repeated = ~np.diff(elements[:, order]).any(axis=0)
        iterations = points[: len(self._own), order % points.shape[1]]
        return {*map(int, np.flatnonzero(np.diff(iterations)[:, is_repeated].any(axis=1)))}, is_exact

    def _without_common_offsets(self, places: list[tuple[Index, ...]]) -> list[list[Index]]:
        offsets = [
            Index(0, {atom: step for atom, step in each.terms.items() if self._is_uniform(Index.of(atom))})
            for each in places[0]
        ]
        return [[each - offset for each, offset in zip(place, offsets, strict=True)] for place in places]

    def _lanes(self, dim: int, coordinates: list[Index]) -> set[Lanes]:
        """The digits of a loop's variable that each decide a coordinate by themselves."""
        variable, found = self._own[dim], {ONE_LANE}
        for coordinate in coordinates if constant_value(self._loop.operands[dim]) is not None else ():
            match [atom for atom in coordinate.terms if not self._is_uniform(Index.of(atom))]:
                case [Field(base, step, count)] if base == Index.of(variable):
                    if (variable.high + 1) % (step * (count or 1)) == 0:
                        found.add(Lanes(step, count or (variable.high + 1) // step))
        return found

    # Atomics

    def _atomics(self, stores: list[ir.OpView], loads: list[ir.OpView]) -> list[Accumulation]:
        """One for each store, if all combine alike and so commute; else nothing."""
        found = [each for load in loads if (each := accumulation_from(load, self._indices))]
        if not len(found) == len(loads) == len(stores) or {each.store for each in found} != {*stores}:
            return []
        is_private = self._kernel.uniformity.is_private(base_of(stores[0].buffer))
        names_registers = any(op.name == "tile.registers" for op in chain(stores[0].buffer))
        is_possible = not (is_private or names_registers) and len({each.combiner for each in found}) == 1
        return found if is_possible and all(map(self._is_undisturbed, found)) else []

    def _is_undisturbed(self, update: Accumulation) -> bool:
        """Whether the store is to the loaded element, which the iteration leaves alone between the two."""
        ops = [access.op for access in self._accesses]
        base, place = base_of(update.load.buffer), self._coordinates(update.load)

        def is_elsewhere(op: ir.OpView) -> bool:
            if op.name != "tile.store" or base_of(op.buffer) != base:
                return False
            offsets = (a - b for a, b in zip(place, self._coordinates(op), strict=True))
            return any(each.low > 0 or each.high < 0 for each in offsets)

        between = self._accesses[ops.index(update.load) : ops.index(update.store)]
        return self._element(update.load) == self._element(update.store) and all(
            is_elsewhere(access.op) for access in between if access.writes and access.may_alias(base)
        )

    def _mixes_elements(self, store: ir.OpView) -> bool:
        """Whether the stored value comes from another element of the same buffer."""
        reads = (self._reads[each] for each in inputs_of([store.value], self._loop) if each in self._reads)
        same = (read.op for read in reads if read.base == base_of(store.buffer))
        return any(self._element(op) != self._element(store) for op in same)


def _shortened(shape: Sequence[int], room: int) -> list[int]:
    """All of `shape` if it has at most `room` points. Otherwise the longest dimensions are cut alike."""
    extents = list(shape)
    for done, dim in enumerate(np.argsort(np.array(shape, float))):
        extents[dim] = min(shape[dim], max(round(room ** (1 / (len(shape) - done))), 1))
        room //= extents[dim]
    return extents
