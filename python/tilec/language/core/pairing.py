"""Gives the two regions of a copy equal extents, and loops over their elements together.

In `T.copy(A[i, j], tile)`, for instance, the point `A[i, j]` becomes a region with the shape of `tile`.
Atomics on regions pair their operands in the same way.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilec._mlir import ir
from tilec.analysis.views import base_of
from tilec.frontend.expressions import arithmetic, conversions, lifting, ranges
from tilec.frontend.expressions.shapes import Extent, format_shape, same_shape
from tilec.frontend.expressions.values import Operation, Scalar
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import Buffer, Region, as_region, new_buffer
from tilec.frontend.tracing.builder import Kind
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL, SHARED, TMEM

_LOCALITY = {GLOBAL: 0, SHARED: 1, TMEM: 1, FRAGMENT: 2, LOCAL: 2}


@dataclasses.dataclass(frozen=True)
class Side:
    """A region, and its dimensions that run along those of the other side."""

    region: Region
    dims: Sequence[int]
    #: For a dimension of a tile whose slice may be shorter than the copy, the slice's extent.
    limits: Mapping[int, Extent] = dataclasses.field(default_factory=dict)

    @property
    def extents(self) -> list[Extent]:
        return [self.region.extents[dim] for dim in self.dims]

    def place(self, offsets: Sequence[Any]) -> list[Any]:
        return self.region.place(self.dims, offsets)

    def is_inside(self, offsets: Sequence[Any]) -> Any:
        """Whether an element is in its buffer and slice. Global accesses check that themselves."""
        inside, buffer, place = True, self.region.buffer, self.place(offsets)
        for dim in self.dims if buffer.space not in (GLOBAL, TMEM) else ():
            least, greatest = ranges.bounds(place[dim])
            inside &= (least >= 0 or place[dim] >= 0) & (
                greatest < ranges.bounds(buffer.sizes[dim])[0] or place[dim] < buffer.sizes[dim]
            )
        for dim, offset in zip(self.dims, offsets, strict=True):
            if dim in self.limits:
                inside &= offset < self.limits[dim]
        return inside

    @property
    def is_box(self) -> bool:
        """Whether a `tile.slice` can name it: its size is static, and it leaves no unchecked buffer."""
        if self.region.buffer.is_dynamic or not all(isinstance(extent, int) for extent in self.extents):
            return False
        corners = [0] * len(self.dims), [extent - 1 for extent in self.extents]
        return all(self.is_inside(corner) is True for corner in corners)

    def read(self, offsets: Sequence[Any]) -> Any:
        value = self.region.buffer.read(self.place(offsets))
        inside = self.is_inside(offsets)
        return value if inside is True else control.choose(inside, value, conversions.cast(0, value.dtype))

    def resized(self, extents: Sequence[Extent]) -> Side:
        sizes = list(self.region.extents)
        for dim, extent in zip(self.dims, extents, strict=True):
            sizes[dim] = extent
        return Side(dataclasses.replace(self.region, extents=tuple(sizes)), self.dims)

    def stretched(self, extents: Sequence[Extent]) -> Side:
        """With the extents of the other side of a copy, but still ending where its own slice does."""
        region, buffer, limits = self.region, self.region.buffer, {}
        for dim, extent in zip(self.dims, extents, strict=True):
            start = lifting.scalar(region.origin[dim])
            stop = _stop_of(start, lifting.scalar(region.extents[dim]))
            if _reaches(stop, start + extent, buffer.sizes[dim]) or _is_at_least(region.extents[dim], extent):
                continue
            if buffer.space == TMEM:
                raise error(f"{region} is smaller than the other side, and tensor memory cannot be clipped")
            if buffer.space == GLOBAL:
                buffer = buffer.clipped(dim, stop)
            else:
                limits[dim] = region.extents[dim]
        return Side(dataclasses.replace(self.resized(extents).region, buffer=buffer), self.dims, limits)


def _stop_of(start: Scalar, extent: Scalar) -> Scalar:
    is_difference = isinstance(extent, Operation) and extent.name == "sub" and extent.operands[1] is start
    return extent.operands[0] if is_difference else start + extent


def _is_at_least(a: Extent, b: Extent) -> bool:
    return ranges.bounds(arithmetic.difference(a, b))[0] >= 0


def _reaches(stop: Scalar, *ends: Extent) -> bool:
    """Whether `stop` is sure to be at or past one of `ends`, as `T.min(start + 64, size)` may be."""
    if any(_is_at_least(stop, end) for end in ends):
        return True
    if not isinstance(stop, Operation) or stop.dtype.bits < 32:
        return False
    if stop.name == "cast":
        return ranges.bounds(stop) == ranges.bounds(stop.operands[0]) and _reaches(stop.operands[0], *ends)
    sides = (_reaches(each, *ends) for each in stop.operands)
    return any(sides) if stop.name == "max" else stop.name == "min" and all(sides)


def pair(src: Any, dst: Any, what: str, allows_tmem: bool = False) -> tuple[Side, Side]:
    """The two sides of `what`, with equal extents."""
    source = as_region(src, f"the source of {what}", allows_tmem)
    target = as_region(dst, f"the destination of {what}", allows_tmem)
    if source.dtype.lanes != target.dtype.lanes:
        raise error(
            f"{what} cannot convert {source.dtype} in `{source.name}` to {target.dtype} in `{target.name}`"
        )
    if source.is_point != target.is_point:
        source, target = _spread(source, target, what), _spread(target, source, what)
    # Dimensions of extent 1 stay if that lets both sides be used as they are.
    if same_shape(source.extents, target.extents) and _is_whole(source) and _is_whole(target):
        return Side(source, range(len(source.extents))), Side(target, range(len(target.extents)))
    a, b = Side(source, source.long_dims), Side(target, target.long_dims)
    problem = f"{what} from {_describe(src, source)} to {_describe(dst, target)}"
    if isinstance(src, Buffer) and isinstance(dst, Buffer) and not same_shape(a.extents, b.extents):
        raise error(f"{problem} needs equal shapes; slice the larger one")
    a, b = _with_equal_rank(a, b), _with_equal_rank(b, a)
    if len(a.dims) != len(b.dims):
        raise error(
            f"{problem} needs as many dimensions longer than 1 on each side; T.reshape can add or remove some"
        )
    target_leads = _LOCALITY[target.buffer.space] > _LOCALITY[source.buffer.space]
    if target_leads and any(
        conversions.truth(y < x) is True for x, y in zip(a.extents, b.extents, strict=True)
    ):
        raise error(f"{problem} would drop part of the source; slice it to the destination's size")
    extents = b.extents if target_leads else a.extents
    return a.stretched(extents), b.stretched(extents)


def snapshot(source: Side, target: Side) -> Side:
    """`source`, or a copy of it if writing `target` element by element might change it.

    Whether two tensors overlap is known only at a launch, so a pass handles that case.
    """
    buffer, other = source.region.buffer, target.region.buffer
    if buffer.space == GLOBAL or base_of(buffer.handle()) != base_of(other.handle()) or not source.dims:
        return source
    if buffer.is_dynamic:
        kept = as_region(new_buffer(buffer.sizes, buffer.dtype.element, SHARED, buffer.name), "a copy")
        move_elements(
            source,
            side := Side(dataclasses.replace(source.region, buffer=kept.buffer), source.dims, source.limits),
        )
        return side
    shape = [
        extent if isinstance(extent, int) else max(buffer.sizes[a], other.sizes[b])
        for extent, a, b in zip(source.extents, source.dims, target.dims, strict=True)
    ]
    space = LOCAL if buffer.space == LOCAL else FRAGMENT
    kept = as_region(new_buffer(shape, buffer.dtype.element, space, buffer.name), "a copy")
    side = Side(kept, range(len(shape))).resized(source.extents)
    move_elements(source, side)
    return side


def move_elements(source: Side, target: Side) -> None:
    """Reads all of `source` before it writes `target`."""
    source = snapshot(source, target)
    with each_element(source, target) as offsets:
        target.region.buffer.write(target.place(offsets), source.read(offsets))


def move_tile(source: Side, target: Side, hints: Mapping[str, Any] | None = None) -> ir.Operation | None:
    """Copies in one op, which it returns, if both sides are boxes. Otherwise it goes element by element."""
    if source.dims and source.is_box and target.is_box:
        operands = [side.region.operand(side.dims) for side in (source, target)]
        return current().effect("tile.copy", operands, [], hints)
    move_elements(source, target)
    return None


def _is_whole(region: Region) -> bool:
    return same_shape(region.extents, region.buffer.sizes) and same_shape(
        region.origin, [0] * len(region.origin)
    )


def _describe(operand: Any, region: Region) -> str:
    return (
        f"`{region.name}` of shape {format_shape(region.extents)}"
        if isinstance(operand, Buffer)
        else repr(region)
    )


def _spread(point: Region, other: Region, what: str) -> Region:
    """Gives a point the other side's extents, in its trailing dimensions."""
    if not point.is_point:
        return point
    rank, extents = len(point.origin), other.extents
    if len(extents) > rank:
        # Drop the indexed dimensions first, as NumPy does, and then as few as possible. Columns stay columns.
        dims = [dim for dim in range(len(extents)) if dim in other.long_dims or dim not in other.indexed_dims]
        dropped = [dim for dim in dims if dim not in other.long_dims][: max(len(dims) - rank, 0)]
        extents = tuple(extents[dim] for dim in dims if dim not in dropped)
    if len(extents) > rank:
        raise error(
            f"{what} cannot fit {other} into `{point.name}`, "
            f"which has shape {format_shape(point.buffer.shape)}"
        )
    return Region(point.buffer, point.origin, (1,) * (rank - len(extents)) + extents)


def _with_equal_rank(side: Side, other: Side) -> Side:
    """A run-time extent may be 1, so it can pair with a dimension of extent 1 that was dropped."""
    missing = len(other.dims) - len(side.dims)
    rank = len(side.region.extents)
    if missing > 0 and rank >= len(other.dims):
        padded = Side(side.region, range(rank - len(other.dims), rank))
        pairs = zip(padded.dims, other.extents, strict=True)
        if set(side.dims) <= set(padded.dims) and all(
            dim in side.dims or not isinstance(x, int) for dim, x in pairs
        ):
            return padded
    return side


@contextlib.contextmanager
def each_element(*sides: Side) -> Iterator[list[Any]]:
    """Opens a loop over sides of equal extents, and gives the offsets. A local buffer makes it per-thread."""
    extents = sides[0].extents
    spaces = [side.region.buffer.space for side in sides]
    limits = list(extents)
    # A loop over a fragment needs static extents, so it covers all that could be meant.
    for side in (side for side in sides if side.region.buffer.space == FRAGMENT):
        for position, dim in enumerate(side.dims):
            if not isinstance(limits[position], int):
                limits[position] = side.region.buffer.sizes[dim]
    is_per_thread = LOCAL in spaces or (not extents and current().enclosing(Kind.PARALLEL))
    with control.nest(limits) if is_per_thread else control.parallel(limits) as offsets:
        is_wanted: Any = True
        for offset, limit, extent in zip(offsets, limits, extents, strict=True):
            is_wanted &= limit is extent or offset < extent
        with control.when(is_wanted & sides[-1].is_inside(offsets)):
            yield offsets
