"""Reductions and scans along one dimension of a tile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilec.frontend.expressions import checks, conversions
from tilec.frontend.expressions.shapes import format_shape, same_shape
from tilec.frontend.expressions.values import BOOL, Reference
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import Region, as_region, new_buffer
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL, SHARED, enum_attribute
from tilec.language.core import combiners
from tilec.language.tile.copies import copy

__all__ = [
    "all_of", "any_of", "cummax", "cumsum", "reduce", "reduce_absmax", "reduce_abssum", "reduce_bitand",
    "reduce_bitor", "reduce_bitxor", "reduce_max", "reduce_min", "reduce_sum",
]  # fmt: skip


def _operands(src: Any, dst: Any, dim: Any, what: str) -> tuple[Region, Region, int]:
    source, target = as_region(src, f"the source of {what}"), as_region(dst, f"the result of {what}")
    for region in (source, target):
        if region.buffer.space == GLOBAL:
            raise error(
                f"{what} works on fragments and shared buffers, but `{region.name}` is global; "
                "T.copy it first"
            )
        if region.dtype.lanes > 1 or not all(isinstance(extent, int) for extent in region.extents):
            raise error(f"{what} needs a tile of scalars whose size is known while tracing, but got {region}")
    if (source.buffer.space == LOCAL) != (target.buffer.space == LOCAL):
        raise error(
            f"{what} needs both or neither of `{source.name}` and `{target.name}` to be local to a thread"
        )
    axis, rank = checks.static_integer(dim, "`dim`"), len(source.extents)
    if not -rank <= axis < rank:
        raise error(
            f"{what} has dim={axis}, but `{source.name}` has shape {format_shape(source.extents)}; "
            "dimensions count from 0"
        )
    return source, target, axis % rank


def _paired_dims(
    source: Region, axis: int, target: Region, has_axis: bool
) -> tuple[list[int], list[int] | None]:
    """The dimensions that take part on each side. A whole buffer keeps those of extent 1 if it can."""
    long_dims = sorted({*source.long_dims, axis})
    is_whole = same_shape(source.extents, source.buffer.sizes)
    for dims in (list(range(len(source.extents))), long_dims) if is_whole else (long_dims,):
        target_dims = _dims_with_extents(target, [source.extents[d] for d in dims if has_axis or d != axis])
        if target_dims is not None:
            break
    return dims, target_dims


def _dims_with_extents(region: Region, extents: list[int]) -> list[int] | None:
    """Dimensions of `region` that have these extents, if all its others have extent 1."""
    dims: list[int] = []
    for dim, extent in enumerate(region.extents):
        if extents[len(dims) : len(dims) + 1] == [extent]:
            dims.append(dim)
        elif extent != 1:
            return None
    return dims if len(dims) == len(extents) else None


def reduce(
    buffer: Any,
    out: Any,
    reduce_type: str,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Any = None,
) -> None:
    """Combines `buffer` along `dim` in the dtype of `out`. Without `clear`, the old `out` counts once too."""
    what, is_absolute = f"T.reduce_{reduce_type}", reduce_type.startswith("abs")
    combiner = combiners.NAMES.get(reduce_type.removeprefix("abs"))
    if combiner is None:
        raise error(
            f"the reductions are {', '.join(combiners.NAMES)}, abssum and absmax, but got {reduce_type!r}"
        )
    source, target, axis = _operands(buffer, out, dim, what)
    combiners.check(combiner, target.dtype, target.name)
    if nan_propagate and target.dtype.is_float and combiner in ("max", "min"):
        combiner += "_nan"
    dims, target_dims = _paired_dims(source, axis, target, has_axis=False)
    if target_dims is None:
        expected = [extent for d, extent in enumerate(source.extents) if d != axis] or [1]
        raise error(
            f"{what} of `{source.name}`, of shape {format_shape(source.extents)}, "
            f"along dim {axis} gives shape {format_shape(expected)}, "
            f"but `{target.name}` has {format_shape(target.extents)}; allocate it so, or change `dim`"
        )
    accumulate = not checks.static_integer(clear, "`clear`")
    if source.buffer.space != LOCAL:
        current().require_block(what)
        attributes = {"dim": dims.index(axis), "absolute": is_absolute, "accumulate": accumulate}
        operands = [source.operand(dims), target.operand(target_dims)]
        current().effect(
            "tile.reduce", operands, [], {"combiner": enum_attribute("combiner", combiner), **attributes}
        )
        return
    others = [d for d in dims if d != axis]
    with control.nest([source.extents[d] for d in others]) as offsets:
        place = target.place(target_dims, offsets)
        total = Reference(new_buffer((), target.dtype, LOCAL, target.name))
        total.store(
            target.buffer.read(place) if accumulate else combiners.before_first(combiner, target.dtype)
        )
        with control.serial(0, source.extents[axis]) as k:
            element = conversions.cast(
                source.buffer.read(source.place([*others, axis], [*offsets, k])), target.dtype
            )
            total.store(combiners.combine(combiner, total.load(), abs(element) if is_absolute else element))
        target.buffer.write(place, total)


def _reduction(reduce_type: str) -> Callable[..., None]:
    def apply(
        buffer: Any,
        out: Any,
        dim: int = -1,
        clear: bool = True,
        batch: int = 1,
        nan_propagate: bool = False,
        annotations: Any = None,
    ) -> None:
        reduce(buffer, out, reduce_type, dim, clear, batch, nan_propagate)

    apply.__name__ = apply.__qualname__ = f"reduce_{reduce_type}"
    return apply


reduce_sum, reduce_max, reduce_min, reduce_absmax = map(_reduction, ("sum", "max", "min", "absmax"))
reduce_bitand, reduce_bitor, reduce_bitxor = map(_reduction, ("bitand", "bitor", "bitxor"))


def reduce_abssum(buffer: Any, out: Any, dim: int = -1, batch: int = 1, annotations: Any = None) -> None:
    reduce(buffer, out, "abssum", dim)


def _scan(combiner: str, what: str, src: Any, dst: Any, dim: int, reverse: bool) -> None:
    source, target, axis = _operands(src, src if dst is None else dst, dim, what)
    dims, target_dims = _paired_dims(source, axis, target, has_axis=True)
    if target_dims is None:
        raise error(f"{what} needs equal shapes, but got {source} and {target}")
    is_reversed = bool(checks.static_integer(reverse, "`reverse`"))
    if source.buffer.space != LOCAL:
        current().require_block(what)
        attributes = {
            "combiner": enum_attribute("combiner", combiner),
            "dim": dims.index(axis),
            "reverse": is_reversed,
        }
        current().effect("tile.scan", [source.operand(dims), target.operand(target_dims)], [], attributes)
        return
    length = source.extents[axis]
    with control.nest([1 if d == axis else source.extents[d] for d in dims]) as offsets:
        total = Reference(new_buffer((), target.dtype, LOCAL, target.name))
        total.store(combiners.before_first(combiner, target.dtype))
        with control.serial(0, length) as k:
            offsets[dims.index(axis)] = length - 1 - k if is_reversed else k
            element = conversions.cast(source.buffer.read(source.place(dims, offsets)), target.dtype)
            total.store(combiners.combine(combiner, total.load(), element))
            target.buffer.write(target.place(target_dims, offsets), total)


def cumsum(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Any = None) -> None:
    """Inclusive prefix sums, in place if there is no `dst`."""
    _scan("add", "T.cumsum", src, dst, dim, reverse)


def cummax(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Any = None) -> None:
    _scan("max", "T.cummax", src, dst, dim, reverse)


def _test_elements(combiner: str, what: str, buffer: Any) -> Any:
    """Each thread tests the region by itself."""
    region = as_region(buffer, f"the operand of {what}")
    if region.buffer.space == FRAGMENT:
        current().require_block(what)
        shared = new_buffer(region.extents, region.dtype, SHARED, region.name)
        copy(region, shared)
        region = as_region(shared, what)
    result = Reference(new_buffer((), BOOL, LOCAL, what))
    result.store(combiners.identity(combiner, BOOL))
    with control.nest([region.extents[dim] for dim in region.long_dims]) as offsets:
        element = region.buffer.read(region.place(region.long_dims, offsets))
        result.store(combiners.combine(combiner, result.load(), conversions.cast(element, BOOL)))
    return result.load()


def any_of(buffer: Any) -> Any:
    return _test_elements("or", "T.any_of", buffer)


def all_of(buffer: Any) -> Any:
    return _test_elements("and", "T.all_of", buffer)
