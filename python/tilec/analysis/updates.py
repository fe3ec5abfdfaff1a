"""Which iterations of a parallel loop update one element, as those of a row do in `total[i] += x[i, j]`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec.analysis.accesses import accesses, is_written
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.indices import Indices, divisor_of_remainder
from tilec.analysis.ownership import is_counted
from tilec.analysis.views import box_swept_by, locate_element, loop_shape
from tilec.ir.buffers import LOCAL
from tilec.ir.scalars import constant_value
from tilec.ir.walk import body, is_defined_in, is_produced_by
from tilec.layout.index import Field, Index, Variable, variables_of

#: How many of a loop's first iterations are searched for two that update one element.
_MOST_POINTS = 1 << 20
#: What the search takes a run-time factor to be, so that `x[i * n + j]` repeats no element.
_USUAL_STRIDE = _MOST_POINTS + 7


class Lanes(NamedTuple):
    """Iterations that differ in `variable // step % number` update different elements."""

    step: int
    number: int


ONE_LANE = Lanes(1, 1)


def ordered_dims(loop: ir.OpView, indices: Indices) -> dict[int, Lanes]:
    """The dimensions along which iterations update one element, and what is still independent in each."""
    inside, shape = accesses(loop), loop_shape(loop, indices)
    elements = [access for access in inside if access.scope != LOCAL and access.op.name != "tile.atomic"]
    loaded = {locate_element(access.op, indices) for access in elements if access.op.name == "tile.load"}
    read_by = {result: access for access in inside for result in access.op.results}
    updates: dict[int, list[ir.OpView]] = {}
    for access in elements:
        if access.op.name == "tile.store" and locate_element(access.op, indices) in loaded:
            dims = _colliding_dims(loop, access.op, indices)
            inputs = inputs_of([access.view, *access.op.indices], loop)
            # An index that is read from what the loop writes may be different in every iteration.
            if not any(is_written(read_by[value].base, inside) for value in inputs if value in read_by):
                variables = enumerate(body(loop).arguments)
                dims |= {dim for dim, each in variables if each not in inputs and shape[dim] > 1}
            for dim in dims:
                updates.setdefault(dim, []).append(access.op)
    return {
        dim: max(
            set.intersection(*(_lanes(loop, dim, store, indices) for store in stores)),
            key=lambda lanes: (lanes.number, -lanes.step),
        )
        for dim, stores in sorted(updates.items())
    }


def _colliding_dims(loop: ir.OpView, store: ir.OpView, indices: Indices) -> set[int]:
    """Those in which two iterations differ that store to one element, as in `total[e // 8] += x[e]`.

    It finds none if the element depends on data, as the author then answers for the iterations' independence.
    """
    coordinates, own = locate_element(store, indices).coordinates, indices.loop_variables(loop)
    inner, divisions, pending = list[Variable](), dict[Variable, _Division](), [*variables_of(coordinates)]
    for each in pending:
        if each in own or each is indices.thread or not is_defined_in(each.source, loop):
            continue
        if is_counted(each):
            inner.append(each)
        elif division := _as_division(each.source, indices):
            divisions[each] = division
            pending += (new for new in variables_of(division[1:]) if new not in pending)
        else:
            return set()
    if not inner and not divisions and box_swept_by(loop, store, indices) is not None:
        return set()

    shape = [*loop_shape(loop, indices), *(each.high - each.low + 1 for each in inner)]
    points = np.indices(_searched(shape)).reshape(len(shape), -1)
    grid = {each: steps + each.low for each, steps in zip(own + inner, points, strict=True)}
    grid = _least_divisors([division.divisor for division in divisions.values()]) | grid

    def value_of(variable: Variable) -> Any:
        if variable in divisions:
            function, dividend, divisor = divisions[variable]
            return function(dividend.evaluate(value_of), np.maximum(divisor.evaluate(value_of), 1))
        return grid.get(variable, _clamped(_USUAL_STRIDE, variable))

    values = (each.evaluate(value_of) for each in coordinates)
    elements = np.stack([np.broadcast_to(value, points.shape[1]) for value in (0, *values)])
    order = np.lexsort(elements)
    is_repeated = ~np.diff(elements[:, order]).any(axis=0)
    differs = np.diff(points[: len(own), order])[:, is_repeated].any(axis=1)
    return {int(dim) for dim in np.flatnonzero(differs)}


class _Division(NamedTuple):
    function: Callable[[Any, Any], Any]
    dividend: Index
    divisor: Index


def _as_division(value: ir.Value, indices: Indices) -> _Division | None:
    """A quotient or a remainder whose divisor is known only at run time, which no `Index` can hold."""
    if is_produced_by(value, "arith.floordivsi", "arith.divsi", "arith.divui"):
        return _Division(operator.floordiv, *map(indices.of, value.owner.operands))
    if is_produced_by(value, "arith.remsi", "arith.remui"):
        return _Division(operator.mod, *map(indices.of, value.owner.operands))
    if is_produced_by(value, "arith.subi") and (divisor := divisor_of_remainder(value.owner)) is not None:
        return _Division(operator.mod, indices.of(value.owner.lhs), indices.of(divisor))
    return None


def _least_divisors(divisors: list[Index]) -> dict[Variable, Any]:
    """Values that make each divisor small but more than 1, so that `x[e // n]` and `x[e % n]` both repeat."""
    for bit in range(1, 32):
        values = {each: _clamped(1 << bit, each) for each in variables_of(divisors)}
        if all(divisor.evaluate(values.__getitem__) > 1 for divisor in divisors):
            break
    return values


def _clamped(value: int, variable: Variable) -> int:
    return min(max(value, variable.low), variable.high)


def _searched(shape: Sequence[int]) -> list[int]:
    """All of `shape` if that is few enough points. Otherwise the longest dimensions are cut alike."""
    extents, room = list(shape), _MOST_POINTS
    for done, dim in enumerate(np.argsort(shape)):
        extents[dim] = min(shape[dim], round(room ** (1 / (len(shape) - done))))
        room //= extents[dim]
    return extents


def _lanes(loop: ir.OpView, dim: int, store: ir.OpView, indices: Indices) -> set[Lanes]:
    """The digits of a loop's variable that each decide a coordinate of `store` by themselves."""
    variable, extent = indices.loop_variables(loop)[dim], constant_value(loop.operands[dim])

    def varies(each: Variable) -> bool:
        return each is indices.thread or is_defined_in(each.source, loop)

    found = {ONE_LANE}
    for coordinate in locate_element(store, indices).coordinates if isinstance(extent, int) else ():
        match [atom for atom in coordinate.terms if any(map(varies, Index.of(atom).variables))]:
            case [Field(base, step, count)] if base == Index.of(variable):
                if (variable.high + 1) % (step * (count or 1)) == 0:
                    found.add(Lanes(step, count or (variable.high + 1) // step))
    return found
