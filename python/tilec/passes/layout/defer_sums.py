"""Keeps a sum as per-thread partial sums through a loop, and reduces them across threads once, after it.

That is right if the loop only adds such sums together and scales them, since both distribute over the parts:

    for k:  total = total * decay + sum(row)

The scale has to be provably finite: infinity times a part that is zero would make the whole sum NaN.
"""

from __future__ import annotations

import functools
import math

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import accesses
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.decays import Decays
from tilec.analysis.indices import Indices
from tilec.analysis.reductions import is_pairwise
from tilec.analysis.views import (
    accessors,
    base_of,
    is_whole_fragment,
    label_of,
    overwrites,
    statements_using,
    whole,
)
from tilec.ir import build
from tilec.ir.buffers import enum_case
from tilec.ir.layouts import distributed_layout
from tilec.ir.scalars import constant_value, i32
from tilec.ir.walk import (
    COUNTED_LOOPS,
    block_of,
    body,
    is_defined_in,
    is_inside,
    producer,
    thread_count,
    walk,
)
from tilec.passes.settings import Settings


def defer_sums(kernel: ir.OpView, settings: Settings) -> None:
    if not settings.options.deferred_sums:
        return
    indices, deferred = Indices(kernel), []
    for reduce in walk(kernel, "tile.reduce"):
        loop = reduce.parent.opview
        if loop.name not in COUNTED_LOOPS or not _is_exchanged_sum(reduce):
            continue
        parts = _fragments_that_hold_parts(reduce, loop)
        carried = [each for each in parts if not _starts_afresh(each, loop, indices)]
        if carried and all(_is_zero_before(each, loop, indices) for each in carried):
            deferred.append((reduce, loop, parts))

    for reduce, loop, parts in deferred:
        build.remark(
            reduce, f"threads exchange their parts of `{label_of(reduce.target)}` only after the loop"
        )
        with build.after(loop):
            for fragment in parts:
                if not all(is_inside(op, loop) for op in accessors(fragment)):
                    _finish(reduce, fragment)
        for value in reduce.operands:
            if is_defined_in(value, loop):
                value.owner.move_before(loop)
        with build.before(reduce):
            attributes = dict(reduce.attributes.items()) | {"partial": ir.UnitAttr.get()}
            ir.Operation.create(reduce.name, [], [reduce.source, reduce.target], attributes)
    for reduce, _, _ in deferred:
        reduce.erase()


def _finish(reduce: ir.OpView, fragment: ir.Value) -> None:
    """A single number of another rank than the reduction's target goes through a buffer like that."""
    attributes = {name: value for name, value in reduce.attributes.items() if name in ("combiner", "dim")}
    is_alike = fragment.type == reduce.target.type
    total = fragment if is_alike else build.clone(reduce.target.owner, {}).result
    if not is_alike:
        _copy_number(fragment, total)
    operands = [reduce.source, total, *list(reduce.operands)[2:]]
    ir.Operation.create(reduce.name, [], operands, attributes | {"finish": ir.UnitAttr.get()})
    if not is_alike:
        _copy_number(total, fragment)


def _copy_number(source: ir.Value, target: ir.Value) -> None:
    tile.StoreOp(build.load(source, [i32(0)] * source.type.rank), target, [i32(0)] * target.type.rank)


def _is_exchanged_sum(reduce: ir.OpView) -> bool:
    source, target = (distributed_layout(each.owner) for each in (reduce.source, reduce.target))
    assert source is not None and target is not None
    is_wide_sum = enum_case(reduce.combiner) == "add" and reduce.target.type.element_type.width >= 32
    return is_wide_sum and not is_pairwise(reduce) and target.copies > source.copies == 1


def _fragments_that_hold_parts(reduce: ir.OpView, loop: ir.OpView) -> list[ir.Value]:
    """The target and whatever the loop computes from it, if all of that is linear in them; else nothing."""
    parts, inside = [reduce.target], accesses(loop)
    stores, decays = [access.op for access in inside if access.op.name == "tile.store"], Decays(loop)

    def loads_of_parts(values: list[ir.Value]) -> list[ir.OpView]:
        loads = (
            op for value in inputs_of(values, loop) if (op := producer(value)) and op.name == "tile.load"
        )
        return [op for op in loads if base_of(op.buffer) in parts]

    @functools.cache
    def is_linear(value: ir.Value) -> bool:
        op = producer(value)
        if op is None or op.name == "arith.constant":
            return constant_value(value) == 0
        if op.name in ("arith.mulf", "math.fma"):
            x, y, *addend = op.operands
            return all(map(is_linear, addend)) and any(
                is_linear(a) and not loads_of_parts([b]) and decays.is_finite(b) for a, b in ((x, y), (y, x))
            )
        if op.name in ("arith.addf", "arith.subf", "arith.negf", "arith.addi"):
            return all(map(is_linear, op.operands))
        return op.name == "tile.load" and whole(op.buffer) in parts and not loads_of_parts([*op.indices])

    while new := [op for op in stores if whole(op.buffer) not in parts and loads_of_parts([op.value])]:
        parts += dict.fromkeys(whole(op.buffer) for op in new)
    if reduce.source in parts or not all(_is_like(each, reduce.target) for each in parts):
        return []

    updates = [op for op in stores if whole(op.buffer) in parts]
    if not all(_updates_each_part(op, loop, reduce.target) and is_linear(op.value) for op in updates):
        return []
    # Parts must flow nowhere but into those updates.
    linear = inputs_of([op.value for op in updates], loop)
    for op in walk(loop):
        is_part_of_update = op in updates or (op.results and not op.regions and op.results[0] in linear)
        if op != reduce and not is_part_of_update and loads_of_parts([*op.operands]):
            return []
    allowed = [reduce, *updates, *loads_of_parts([op.value for op in updates])]
    return parts if all(access.op in allowed for access in inside if access.base in parts) else []


def _is_like(view: ir.Value, fragment: ir.Value) -> bool:
    if not is_whole_fragment(view) or view.type.element_type != fragment.type.element_type:
        return False
    is_same = view.type == fragment.type and distributed_layout(view.owner) == distributed_layout(
        fragment.owner
    )
    return is_same or (_is_one_in_each_thread(view.owner) and _is_one_in_each_thread(fragment.owner))


def _updates_each_part(store: ir.OpView, loop: ir.OpView, target: ir.Value) -> bool:
    if _is_one_in_each_thread(target.owner):
        return store.parent == loop or _is_one_in_each_thread(store.parent.opview)
    return distributed_layout(store.parent) == distributed_layout(target.owner)


def _is_one_in_each_thread(op: ir.OpView) -> bool:
    """Whether each thread has a copy of the only element of a fragment, or iteration of a parallel loop."""
    layout = distributed_layout(op)
    return layout is not None and math.prod(layout.padded) == 1 and layout.copies == thread_count(op)


def _starts_afresh(fragment: ir.Value, loop: ir.OpView, indices: Indices) -> bool:
    """Whether each iteration overwrites `fragment`, and nothing outside the loop sees it."""
    first = statements_using(body(loop), fragment)[0]
    is_overwritten = not first.accumulate if first.name == "tile.reduce" else _sets(first, fragment, indices)
    return is_overwritten and all(is_inside(op, loop) for op in accessors(fragment))


def _is_zero_before(fragment: ir.Value, loop: ir.OpView, indices: Indices) -> bool:
    """Zero is the one value that is also its own parts."""
    earlier = [op for op in statements_using(block_of(loop), fragment) if op.is_before_in_block(loop)]
    if not earlier or not _sets(earlier[-1], fragment, indices):
        return False
    return all(
        constant_value(op.value) == 0
        for op in walk(earlier[-1], "tile.store")
        if base_of(op.buffer) == fragment
    )


def _sets(op: ir.OpView, fragment: ir.Value, indices: Indices) -> bool:
    is_only_element = op.name == "tile.store" and _is_one_in_each_thread(fragment.owner)
    return is_only_element or overwrites(op, fragment, indices)
