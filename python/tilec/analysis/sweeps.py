"""Inverts a nest of loops that writes each element of a box once: which iteration writes which element.

for p in range(4):
    copy(..., s[16 * p : 16 * p + 16])          element i is written when p is i // 16
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tilec._mlir import ir
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.views import Location, label_of, locate, locate_element
from tilec.ir.buffers import shape_of
from tilec.ir.scalars import constant_value
from tilec.ir.walk import body, parents
from tilec.layout.distributed import Digit, fit_digits
from tilec.layout.index import Index, Variable, variables_of


@dataclass(frozen=True)
class Counter:
    """A variable's value at an element: `start`, plus the strides of the digits of each coordinate."""

    start: int
    digits: tuple[tuple[Digit, ...], ...]


@dataclass(frozen=True)
class Sweep:
    """The box of a buffer that a store, copy or fill writes. Coordinates count from its origin."""

    origin: tuple[int, ...]
    shape: tuple[int, ...]
    #: For the variable of each loop around the op.
    counters: dict[ir.Value, Counter]
    #: For each dimension of a copy or a fill.
    element: tuple[Counter, ...]


def sweep_of(writer: ir.OpView, statement: ir.OpView, indices: Indices) -> Sweep:
    """What `writer` writes in one run of `statement`, which is or holds it, if every branch leads to it.

    Raises:
        Declined: unless that is each element of a constant box, once.
    """
    around = [op.opview for op in parents(writer, statement.parent)]
    arguments = dict(pair for op in around if op.name != "scf.if" for pair in _ranges(op))
    ranges = {indices.variable(argument): values for argument, values in arguments.items()}
    own = []
    if writer.name == "tile.store":
        view, location = writer.buffer, locate_element(writer, indices)
    else:
        view, own = writer.target, [Variable(dim, 0, n - 1) for dim, n in enumerate(shape_of(writer.target))]
        location = locate(view, [*map(Index.of, own)], indices)
        ranges |= {variable: range(variable.high + 1) for variable in own}
    name, sizes = f"`{label_of(view)}`", shape_of(location.base)
    points = math.prod(map(len, ranges.values()))
    if not _is_plain(view, location) or not {*variables_of(location.coordinates)} <= {*ranges}:
        raise Declined(f"the part of {name} that is written is not known until the kernel runs")
    if not 0 < points <= math.prod(sizes):
        raise Declined(f"elements of {name} are written more than once")

    grid = dict(zip(ranges, (axis.ravel() for axis in np.meshgrid(*ranges.values())), strict=True))
    places = [np.broadcast_to(each.evaluate(grid.__getitem__), points) for each in location.coordinates]
    origin = tuple(int(each.min()) for each in places)
    shape = tuple(int(each.max()) + 1 - start for each, start in zip(places, origin, strict=True))
    is_inside = all(0 <= start <= size - n for start, n, size in zip(origin, shape, sizes, strict=True))
    if not is_inside or math.prod(shape) != points:
        raise Declined(f"the part of {name} that is written is not a box")
    positions = np.ravel_multi_index(
        [each - start for each, start in zip(places, origin, strict=True)], shape
    )
    if not np.bincount(positions, minlength=points).all():
        raise Declined(f"elements of {name} are written more than once")
    order = np.argsort(positions)
    counters = {variable: _fit(values[order].reshape(shape), name) for variable, values in grid.items()}
    return Sweep(
        origin,
        shape,
        {argument: counters[indices.variable(argument)] for argument in arguments},
        tuple(counters[variable] for variable in own),
    )


def _is_plain(view: ir.Value, location: Location) -> bool:
    is_whole_element = view.type.element_type == location.base.type.element_type
    return is_whole_element and location.remap is None and not location.clips and bool(location.coordinates)


def _ranges(loop: ir.OpView) -> list[tuple[ir.Value, range]]:
    bounds = [*map(constant_value, loop.operands)]
    if loop.name == "tile.parallel" and None not in bounds and not loop.in_order:
        return [(each, range(int(n or 0))) for each, n in zip(body(loop).arguments, bounds, strict=True)]
    if loop.name == "scf.for" and trip_count(loop) is not None and not loop.results:
        return [(loop.induction_variable, range(*(int(each or 0) for each in bounds)))]
    raise Declined("a loop around its load has no constant length")


def _fit(table: np.ndarray, name: str) -> Counter:
    start = int(table.flat[0])
    lines = [np.moveaxis(table, dim, 0).reshape(n, -1)[:, 0] - start for dim, n in enumerate(table.shape)]
    digits = tuple(each for line in lines if (each := fit_digits(line)) is not None)
    if len(digits) < table.ndim or not np.array_equal(start + sum(np.ix_(*lines)), table):
        raise Declined(f"the elements of {name} are written in an order that has no simple inverse")
    return Counter(start, digits)
