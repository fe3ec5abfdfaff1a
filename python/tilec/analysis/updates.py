"""Which iterations of a parallel loop update one element, as those of a row do in `total[i] += x[i, j]`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec.analysis.accesses import accesses, is_written
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.indices import Indices
from tilec.analysis.ownership import is_counted
from tilec.analysis.views import box_swept_by, locate_element, loop_shape
from tilec.ir.buffers import LOCAL
from tilec.ir.scalars import constant_value
from tilec.ir.walk import body, is_defined_in
from tilec.layout.index import Field, Index, Variable, variables_of

#: How many of a loop's first iterations are searched for two that update one element.
_MOST_POINTS = 1 << 20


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
    others = (each for each in variables_of(coordinates) if each not in own and each is not indices.thread)
    if box_swept_by(loop, store, indices) is not None or any(
        is_defined_in(each.source, loop) and not is_counted(each) for each in others
    ):
        return set()
    points = np.indices(_searched(loop_shape(loop, indices))).reshape(len(own), -1)
    grid = dict(zip(own, points, strict=True))
    values = (each.evaluate(lambda v: grid.get(v, min(max(v.low, 1), v.high))) for each in coordinates)
    elements = np.stack([np.broadcast_to(value, points.shape[1]) for value in (0, *values)])
    order = np.lexsort(elements)
    is_repeated = ~np.diff(elements[:, order]).any(axis=0)
    return {int(dim) for dim in np.flatnonzero(np.diff(points[:, order])[:, is_repeated].any(axis=1))}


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
