"""Gives every parallel loop constant extents and independent iterations."""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.analysis.accesses import accesses, is_written
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.indices import Indices
from tilec.analysis.ownership import is_counted
from tilec.analysis.views import box_swept_by, locate_element, loop_shape
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, LOCAL
from tilec.ir.scalars import constant_value, i32
from tilec.ir.walk import body, is_defined_in, statements, terminator, thread_count, walk
from tilec.layout.index import variables_of
from tilec.passes.settings import Settings

#: A loop of dynamic extent is run in chunks of about this many iterations for each thread.
_CHUNK_PER_THREAD = 8
#: How many of a loop's first iterations are searched for two that update one element.
_MOST_POINTS = 1 << 16


def normalize_loops(kernel: ir.OpView, settings: Settings) -> None:
    indices = Indices(kernel)
    loops = [(loop, loop_shape(loop, indices)) for loop in walk(kernel, "tile.parallel")]
    for loop, shape in loops:
        if min(shape) > 0:
            serial = _accumulating_dims(loop, indices)
            for dim in reversed(serial):
                _serialize(loop, dim)
            _make_static(loop, [1 if dim in serial else extent for dim, extent in enumerate(shape)])
    for loop, shape in loops:
        if min(shape) <= 0:
            loop.erase()


def _accumulating_dims(loop: ir.OpView, indices: Indices) -> list[int]:
    """The dimensions along which iterations update one element, as `j` does in `total[i] += x[i, j]`."""
    inside = accesses(loop)
    elements = [access for access in inside if access.scope != LOCAL and access.op.name != "tile.atomic"]
    loaded = {locate_element(access.op, indices) for access in elements if access.op.name == "tile.load"}
    read_by = {result: access for access in inside for result in access.op.results}
    dims: set[int] = set()
    for access in elements:
        if access.op.name == "tile.store" and locate_element(access.op, indices) in loaded:
            dims.update(_colliding_dims(loop, access.op, indices))
            inputs = inputs_of([access.view, *access.op.indices], loop)
            # An index that is read from what the loop writes may be different in every iteration.
            if not any(is_written(read_by[value].base, inside) for value in inputs if value in read_by):
                shape, variables = loop_shape(loop, indices), body(loop).arguments
                dims.update(
                    dim for dim, each in enumerate(variables) if each not in inputs and shape[dim] > 1
                )
    return sorted(dims)


def _colliding_dims(loop: ir.OpView, store: ir.OpView, indices: Indices) -> list[int]:
    """Those in which two iterations differ that store to one element, as in `total[e // 8] += x[e]`.

    It finds none if the element depends on data, as the author then answers for the iterations' independence.
    """
    coordinates, own = locate_element(store, indices).coordinates, indices.loop_variables(loop)
    others = (each for each in variables_of(coordinates) if each not in own and each is not indices.thread)
    if box_swept_by(loop, store, indices) is not None or any(
        is_defined_in(each.source, loop) and not is_counted(each) for each in others
    ):
        return []
    shape = loop_shape(loop, indices)
    shape = tuple(min(extent, round(_MOST_POINTS ** (1 / len(shape)))) for extent in shape)
    points = np.indices(shape).reshape(len(shape), -1)
    grid = dict(zip(own, points, strict=True))
    values = (each.evaluate(lambda v: grid.get(v, min(max(v.low, 1), v.high))) for each in coordinates)
    elements = np.stack([np.broadcast_to(value, points.shape[1]) for value in (0, *values)])
    order = np.lexsort(elements)
    is_repeated = ~np.diff(elements[:, order]).any(axis=0)
    return [int(dim) for dim in np.flatnonzero(np.diff(points[:, order])[:, is_repeated].any(axis=1))]


def _serialize(loop: ir.OpView, dim: int) -> None:
    build.remark(
        loop,
        f"dimension {dim} of this parallel loop runs serially, because its iterations update one element",
    )
    work = statements(body(loop))
    with (
        build.before(terminator(body(loop)), loop.location),
        build.serial(i32(0), loop.operands[dim]) as inner,
    ):
        pass
    build.move_to_end(work, inner.body)
    build.replace_uses(body(loop).arguments[dim], inner.induction_variable, inner)
    with build.before(loop):
        loop.operands[dim] = i32(1)


def _make_static(loop: ir.OpView, bounds: list[int]) -> None:
    """Runs a dynamic dimension up to a constant, under a condition; in chunks, if it has no small bound."""
    room = thread_count(loop) * _CHUNK_PER_THREAD
    has_fragments = any(access.scope == FRAGMENT for access in accesses(loop))
    for dim in reversed(range(len(bounds))):
        extent, variable = loop.operands[dim], body(loop).arguments[dim]
        size = bounds[dim]
        if constant_value(extent) is None:
            if size > (room if not has_fragments else max(room, 1024)):
                size = room
            work = statements(body(loop))
            with build.before(loop):
                loop.operands[dim], start = i32(size), i32(0)
                if size < bounds[dim]:
                    with build.serial(start, extent, i32(size)) as chunks:
                        start = chunks.induction_variable
                    build.move_to_end([loop], chunks.body)
            with ir.InsertionPoint.at_block_terminator(body(loop)), loop.location:
                position = arith.addi(start, variable)
                with build.when(arith.cmpi(arith.CmpIPredicate.slt, position, extent)) as branch:
                    build.move_to_end(work, body(branch))
            build.replace_uses(variable, position, branch)
        room = max(room // size, 1)
