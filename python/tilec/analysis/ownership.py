"""Which thread touches which element, found by enumerating an access over all threads and iterations.

Tables cost a millisecond and never give up, where inverting an index expression often would.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilec._mlir import ir
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.views import Location, box_swept_by, locate_element, loop_shape
from tilec.ir.buffers import shape_of
from tilec.ir.layouts import distributed_layout
from tilec.ir.walk import COUNTED_LOOPS, enclosing, threads_of
from tilec.layout.distributed import Distributed
from tilec.layout.index import Index, Variable, flatten, variables_of

_MAX_POINTS = 1 << 21
#: A thread keeps copies of at most this many elements, or else of one for each of its iterations.
_MOST_COPIED = 64
#: A coordinate of this many bits, times the size of a tile, still fits NumPy's integers.
_TABLE_BITS = 40


@dataclass(frozen=True)
class Table:
    """The value of each variable, in arrays with one row per thread and one column for each time it runs."""

    values: dict[Variable, np.ndarray]
    #: Counted from the first of the group, as layouts count.
    thread: np.ndarray
    #: False where the loop's layout is padded.
    is_run: np.ndarray

    def evaluate(self, index: Index) -> np.ndarray:
        return np.broadcast_to(index.evaluate(self.values.__getitem__), self.thread.shape)


def is_counted(variable: Variable) -> bool:
    """Whether `variable` is that of a serial loop with constant bounds."""
    if not isinstance(variable.source, ir.BlockArgument):
        return False
    loop = variable.source.owner.owner
    return loop.operation.name in COUNTED_LOOPS and trip_count(loop) is not None


def tabulate(op: ir.OpView, expressions: Sequence[Index], indices: Indices) -> Table | None:
    """Enumerates the variables of `expressions` at `op`, in a parallel loop with a layout or outside any.

    Variables that are not the loop's take every value in their range. Returns None if that is too many.
    """
    loop, threads = enclosing(op, "tile.parallel"), threads_of(op)
    own = [] if loop is None else indices.loop_variables(loop)
    layout = None if loop is None else distributed_layout(loop)
    free = [each for each in variables_of(expressions) if each not in own and each is not indices.thread]
    sizes = [len(threads), layout.register_count if layout else 1]
    sizes += (variable.high - variable.low + 1 for variable in free)
    if math.prod(sizes) > _MAX_POINTS:
        return None

    shape = sizes[0], math.prod(sizes[1:])
    # Threads and columns stay on their own axes for as long as they can, which saves most of the work.
    thread = np.arange(shape[0])[:, None]
    register, *steps = np.indices(sizes[1:]).reshape(len(sizes) - 1, 1, -1)
    values = {indices.thread: thread + threads.start} | {
        each: step + each.low for each, step in zip(free, steps, strict=True)
    }
    is_run = np.ones(shape, bool)
    if layout is not None:
        for variable, value in zip(own, layout.coordinates(thread, register), strict=True):
            values[variable] = value
            is_run &= value <= variable.high
    whole = {variable: np.broadcast_to(value, shape) for variable, value in values.items()}
    return Table(whole, np.broadcast_to(thread, shape), is_run)


def _is_broadcast(loop: ir.OpView, location: Location, indices: Indices) -> bool:
    """Whether every thread has iterations, and they all touch the same elements."""
    own = {*indices.loop_variables(loop), indices.thread}
    is_busy = math.prod(loop_shape(loop, indices)) >= len(threads_of(loop)) > 1
    return is_busy and own.isdisjoint(variables_of(location.coordinates))


def _tabulate_access(
    loop: ir.OpView, op: ir.OpView, indices: Indices
) -> tuple[Table, list[np.ndarray]] | None:
    """The elements of a fragment that `op` touches, if they follow from the loops around it alone."""
    location = locate_element(op, indices)
    known = [*indices.loop_variables(loop), indices.thread]
    if not all(variable in known or is_counted(variable) for variable in variables_of(location.coordinates)):
        return None
    table = tabulate(op, location.coordinates, indices)
    return None if table is None else (table, [*map(table.evaluate, location.coordinates)])


def is_local(loop: ir.OpView, op: ir.OpView, indices: Indices) -> bool:
    """Whether each thread can do its share of `op`, a load or store in `loop`, on registers of its own.

    1. It holds every element that it touches.
    2. It keeps that element in the register that thread 0 would use, so that the code names one register.
    3. A store reaches every copy of the element.
    """
    location = locate_element(op, indices)
    layout, loop_layout = distributed_layout(location.base.owner), distributed_layout(loop)
    assert layout is not None and loop_layout is not None
    if op.name == "tile.store" and layout.copies != loop_layout.copies:
        return False
    is_by_iteration = any(each in indices.loop_variables(loop) for each in variables_of(location.coordinates))
    if layout.is_replicated and (loop_layout.is_replicated or not is_by_iteration):
        return True
    if layout == loop_layout and location.coordinates == tuple(map(Index.of, indices.loop_variables(loop))):
        return True
    if _is_broadcast(loop, location, indices) or (found := _tabulate_access(loop, op, indices)) is None:
        return False
    table, coordinates = found
    matters = table.is_run.copy()
    for coordinate, extent in zip(coordinates, shape_of(location.base), strict=True):
        matters &= (coordinate >= 0) & (coordinate < extent)
    register = layout.register_of(coordinates)
    return bool((layout.holds(table.thread[:, :1], coordinates) & (register == register[:1]))[matters].all())


def layout_for_fragment(loop: ir.OpView, op: ir.OpView, indices: Indices) -> Distributed | None:
    """The layout that gives each thread the elements that it touches in `op`, if they cover the fragment.

    Threads do not hold copies of all that a long inner loop reads. Shared memory serves that better.
    """
    location = locate_element(op, indices)
    layout = distributed_layout(loop)
    assert layout is not None
    shape, most = shape_of(location.base), max(layout.register_count, _MOST_COPIED)
    if math.prod(shape) > most and _is_broadcast(loop, location, indices):
        return None
    if location.coordinates != tuple(map(Index.of, indices.loop_variables(loop))):
        found = _tabulate_access(loop, op, indices)
        layout = found and Distributed.fit(found[1])
    is_wasteful = layout and layout.copies > 1 and layout.register_count > most
    return layout if layout and layout.covers(shape) and not is_wasteful else None


def layout_for_loop(loop: ir.OpView, op: ir.OpView, indices: Indices) -> Distributed | None:
    """The layout that runs each iteration where its element in `op` is, if each has an element of its own."""
    location = locate_element(op, indices)
    layout = distributed_layout(location.base.owner)
    assert layout is not None
    shape, variables = loop_shape(loop, indices), indices.loop_variables(loop)
    if location.coordinates == tuple(map(Index.of, variables)) and shape == shape_of(location.base):
        return layout
    is_unbounded = not all(coordinate.fits(_TABLE_BITS) for coordinate in location.coordinates)
    if is_unbounded or math.prod(shape) > math.prod(layout.padded):
        return None

    # Other loops' variables are fixed at their first value. `is_local` checks the rest.
    held = layout.table()
    if (box := box_swept_by(loop, op, indices)) is not None:
        origin = [start.evaluate(lambda variable: variable.low) for start in box.origin]
        relative = [coordinate - start for coordinate, start in zip(held, origin, strict=True)]
        is_touched = np.ones((layout.thread_count, layout.register_count), bool)
        for coordinate, extent in zip(relative, box.extents, strict=True):
            is_touched &= (coordinate >= 0) & (coordinate < extent)
        dims = iter(box.dims)
        iterations = [
            relative[next(dims)] if extent > 1 else np.zeros(is_touched.shape, int) for extent in shape
        ]
    else:
        grid = dict(zip(variables, np.indices(shape).reshape(len(shape), -1), strict=True))
        coordinates = [each.evaluate(lambda v: grid.get(v, v.low)) for each in location.coordinates]
        touched = np.broadcast_to(flatten(coordinates, layout.padded), math.prod(shape))
        if len(np.unique(touched)) < len(touched) or not 0 <= touched.min() <= touched.max() < math.prod(
            layout.padded
        ):
            return None
        iteration_at = np.full(math.prod(layout.padded), -1)
        iteration_at[touched] = np.arange(len(touched))
        numbers = iteration_at[flatten(held, layout.padded)]
        is_touched = numbers >= 0
        if not is_touched[:, is_touched.any(axis=0)].all():
            return None
        iterations = [grid[variable][numbers] for variable in variables]

    registers = is_touched.any(axis=0)
    fitted = Distributed.fit([table[:, registers] for table in iterations]) if registers.any() else None
    return fitted if fitted and fitted.covers(shape) else None
