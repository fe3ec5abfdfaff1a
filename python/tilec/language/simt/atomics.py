"""Atomic accesses to global and shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilec._mlir import ir
from tilec.frontend.expressions import checks, conversions, lifting
from tilec.frontend.expressions.values import Scalar, Vector
from tilec.frontend.source import error
from tilec.frontend.tracing.buffers import Buffer, Region, as_region, is_place
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import GLOBAL, SHARED, enum_attribute
from tilec.language.core import combiners
from tilec.language.core.pairing import Side, each_element, pair, snapshot

__all__ = [
    "atomic_add", "atomic_addx2", "atomic_addx4", "atomic_and", "atomic_load", "atomic_max", "atomic_min",
    "atomic_or", "atomic_store", "atomic_xor",
]  # fmt: skip

_ORDERS = ("relaxed", "consume", "acquire", "release", "acq_rel", "seq_cst")
_SCOPES = ("device", "system")

Attributes = dict[str, ir.Attribute | None]


def _atomicity(name: str | None, scope: str | None, excluded: Sequence[str] = ()) -> Attributes:
    allowed = [order for order in _ORDERS if order not in excluded]
    if name is not None and name not in allowed:
        raise error(f"`memory_order` must be one of {', '.join(allowed)}, but is {name!r}")
    if scope not in (None, *_SCOPES):
        raise error(f"`scope` must be {' or '.join(_SCOPES)}, but is {scope!r}")
    return {
        "order": None if name is None else enum_attribute("order", "acquire" if name == "consume" else name),
        "among": None if scope is None else ir.StringAttr.get(scope),
    }


def _target(dst: Any, what: str) -> Region:
    region = as_region(dst, f"the target of {what}")
    current().require_kernel(what)
    if region.buffer.space not in (GLOBAL, SHARED):
        raise error(
            f"{what} works on global or shared memory, but `{region.name}` is {region.buffer.space}; "
            "use `+=` in registers"
        )
    return region


def _element(dst: Any, what: str) -> Region:
    region = _target(dst, what)
    if region.long_dims:
        raise error(f"{what} needs one element, but got {region}")
    return region


def update(
    combiner: str,
    buffer: Buffer,
    place: Sequence[Any],
    value: Any,
    atomicity: Attributes,
    expected: Any = None,
) -> Scalar:
    """Emits a `tile.atomic`, and gives the element's old value."""
    tracer, type = current(), buffer.dtype.element
    lane, *tests = tracer.values(
        [lifting.scalar(conversions.cast(each, type)) for each in (value, expected) if each is not None]
    )
    indices = tracer.values([checks.integer(index, "an index") for index in place])
    counts = ir.DenseI32ArrayAttr.get([1, 1, len(indices), len(tests)])
    attributes = {
        "combiner": enum_attribute("combiner", combiner),
        "operandSegmentSizes": counts,
        **atomicity,
    }
    op = tracer.effect(
        "tile.atomic", [lane, buffer.handle(), *indices, *tests], [tracer.scalar_type(type)], attributes
    )
    return tracer.result(op.result, type)


def _update_lanes(combiner: str, target: Region, value: Any, atomicity: Attributes) -> Any:
    places = target.lanes()
    values = conversions.cast(value, target.dtype.with_lanes(len(places)))
    lanes = values.lanes if len(places) > 1 else [values]
    old = [
        update(combiner, target.buffer, place, lane, atomicity)
        for place, lane in zip(places, lanes, strict=True)
    ]
    return Vector(old) if len(old) > 1 else old[0]


def _atomic(combiner: str, dst: Any, value: Any, atomicity: Attributes, return_prev: bool) -> Any:
    what = f"T.atomic_{combiner}"
    target = _target(dst, what)
    combiners.check(combiner, target.dtype, target.name)
    if target.is_point and not isinstance(value, (Buffer, Region)):
        old = _update_lanes(combiner, target, value, atomicity)
        return old if return_prev else None
    if return_prev:
        raise error(f"{what} can return the old value of one element only, but was given a region")
    current().require_block(f"{what} on a region")
    if is_place(value) and as_region(value, what).origin:
        source, side = pair(value, dst, what)
        source = snapshot(source, side)
        with each_element(source, side) as offsets:
            update(combiner, side.region.buffer, side.place(offsets), source.read(offsets), atomicity)
    else:
        side, operand = Side(target, target.long_dims), conversions.cast(value, target.dtype.element)
        with each_element(side) as offsets:
            update(combiner, target.buffer, side.place(offsets), operand, atomicity)
    return None


def atomic_add(
    dst: Any,
    value: Any,
    memory_order: str | None = None,
    return_prev: bool = False,
    use_tma: bool = False,
    annotations: Any = None,
    *,
    scope: str | None = None,
) -> Any:
    """Adds to an element, or to each element of a region."""
    return _atomic("add", dst, value, _atomicity(memory_order, scope), return_prev)


def _combining(combiner: str) -> Any:
    def apply(
        dst: Any,
        value: Any,
        memory_order: str | None = None,
        return_prev: bool = False,
        annotations: Any = None,
        *,
        scope: str | None = None,
    ) -> Any:
        return _atomic(combiner, dst, value, _atomicity(memory_order, scope), return_prev)

    return apply


atomic_max, atomic_min, atomic_and, atomic_or, atomic_xor = map(
    _combining, ("max", "min", "and", "or", "xor")
)


def exchange(dst: Region, value: Any) -> Scalar:
    return update("exchange", _element(dst, "an exchange").buffer, dst.origin, value, {})


def compare_and_swap(dst: Region, expected: Any, value: Any) -> Scalar:
    """Stores `value` if the element is `expected`, and gives what it was."""
    if not dst.dtype.is_integer:
        raise error(f"a compare-and-swap needs integers, but `{dst.name}` is {dst.dtype}; use a T.view of it")
    return update("exchange", _element(dst, "a compare-and-swap").buffer, dst.origin, value, {}, expected)


def step(combiner: str, dst: Region, limit: Any) -> Scalar:
    """An `increment` or a `decrement`, which counts through 0 to `limit` and wraps."""
    if dst.dtype not in ("int32", "uint32"):
        raise error(f"an atomic {combiner} needs 32-bit integers, but `{dst.name}` is {dst.dtype}")
    return update(combiner, _element(dst, f"an atomic {combiner}").buffer, dst.origin, limit, {})


def _add_adjacent(count: int, dst: Any, value: Any, return_prev: bool) -> Any:
    def run(region: Region) -> Region:
        if not region.origin:
            raise error(
                f"T.atomic_addx{count} covers {count} adjacent elements, but `{region.name}` is a scalar"
            )
        return Region(region.buffer, region.origin, (1,) * (len(region.origin) - 1) + (count,))

    what = f"T.atomic_addx{count}"
    values = value if isinstance(value, Vector) else run(as_region(value, f"the value of {what}")).vector()
    old = _update_lanes("add", run(_target(dst, what)), values, {})
    return old if return_prev else None


def atomic_addx2(dst: Any, value: Any, return_prev: bool = False) -> Any:
    return _add_adjacent(2, dst, value, return_prev)


def atomic_addx4(dst: Any, value: Any, return_prev: bool = False) -> Any:
    return _add_adjacent(4, dst, value, return_prev)


def atomic_load(src: Any, memory_order: str = "seq_cst", *, scope: str | None = None) -> Scalar:
    tracer, source = current(), _element(src, "T.atomic_load")
    indices = tracer.values([checks.integer(index, "an index") for index in source.origin])
    attributes = _atomicity(memory_order or "seq_cst", scope, excluded=("release", "acq_rel"))
    op = tracer.effect(
        "tile.load", [source.buffer.handle(), *indices], [tracer.scalar_type(source.dtype)], attributes
    )
    return tracer.result(op.result, source.dtype)


def atomic_store(dst: Any, src: Any, memory_order: str = "seq_cst", *, scope: str | None = None) -> None:
    target = _element(dst, "T.atomic_store")
    atomicity = _atomicity(memory_order or "seq_cst", scope, excluded=("consume", "acquire", "acq_rel"))
    target.buffer.write(target.origin, src, **atomicity)
