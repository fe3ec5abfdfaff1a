"""Decides whether a kernel's main loop only adds to accumulators, so that several blocks could share it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tilec._mlir import ir
from tilec.analysis.accesses import LANE_OPS, accesses, is_ordered
from tilec.analysis.accumulations import accumulation_from
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import clears_at_start
from tilec.analysis.indices import Indices
from tilec.analysis.tensor_memory import starts_sum
from tilec.analysis.views import (
    accessors,
    base_of,
    is_punned,
    label_of,
    locate_element,
    loop_shape,
    overwrites,
    statements_using,
)
from tilec.ir.buffers import FRAGMENT, GLOBAL, scope_of, shape_of
from tilec.ir.host import arithmetic
from tilec.ir.scalars import constant_value
from tilec.ir.walk import (
    COUNTED_LOOPS,
    body,
    following,
    has_unroll_hint,
    is_defined_in,
    is_inside,
    preceding,
    producer,
    statement_in,
    walk,
)
from tilec.layout.index import ALWAYS, variables_of, within


@dataclass(frozen=True)
class SplitSum:
    """A loop whose steps pass nothing to each other, or to what follows, but what they add to `sums`."""

    loop: ir.OpView
    sums: list[ir.Value]


def main_loop(kernel: ir.OpView) -> ir.OpView | None:
    """The statement of the kernel that holds all its gemms, if that is a loop in steps of one."""
    holders = {statement_in(body(kernel), gemm) for gemm in walk(kernel, "tile.gemm")}
    if len(holders) != 1 or (loop := holders.pop()) is None or loop.name not in COUNTED_LOOPS:
        return None
    is_plain = loop.name != "scf.for" or (constant_value(loop.step) == 1 and loop.step.type.width == 32)
    return loop if is_plain and not has_unroll_hint(loop) and "manual" not in loop.attributes else None


def split_sum(loop: ir.OpView, kernel: ir.OpView) -> SplitSum:
    """Each block would run what precedes `loop` and some of its steps, and one of them what follows.

    Raises:
        Declined: if that could change more than the order of the sums.
    """
    if not all(_is_from_host(value, kernel) for value in inputs_of(list(loop.operands)[:2], kernel)):
        raise Declined("the number of its steps may differ between blocks")
    if ordered := [op for op in walk(kernel)[1:] if _may_concern_others(op)]:
        raise Declined(f"the kernel has a {ordered[0].name}")
    repeated = [access for op in (loop, *preceding(loop)) for access in accesses(op) if access.writes]
    if written := [access.base for access in repeated if access.scope == GLOBAL]:
        raise Declined(f"`{label_of(written[0])}` is written before the loop ends")

    indices, sums = Indices(kernel), []
    for buffer in dict.fromkeys(access.base for access in accesses(loop) if access.writes):
        if is_defined_in(buffer, loop) or _is_renewed(buffer, loop, indices):
            continue
        if not _is_only_added_to(buffer, loop, indices):
            raise Declined(f"it does more to `{label_of(buffer)}` than add to it")
        if buffer.type.element_type.width < 32:
            raise Declined(f"`{label_of(buffer)}` has too few bits for partial sums")
        sums.append(buffer)
    if not sums:
        raise Declined("it adds to nothing")
    return SplitSum(loop, sums)


def _is_from_host(value: ir.Value, kernel: ir.OpView) -> bool:
    if not is_defined_in(value, kernel):
        return True
    if (op := producer(value)) is None or not isinstance(value.type, ir.IntegerType):
        return False
    return op.name.startswith("arith.") and op.name.removeprefix("arith.") in (*arithmetic.OPS, "cmpi")


def _may_concern_others(op: ir.OpView) -> bool:
    if op.name == "tile.barrier":
        return "id" in op.attributes
    return op.name == "tile.partition" or (is_ordered(op) and op.name not in LANE_OPS)


def _is_renewed(buffer: ir.Value, loop: ir.OpView, indices: Indices) -> bool:
    """Whether each step starts by overwriting `buffer`, and nothing after the loop looks at it."""
    if any(access.base == buffer for op in following(loop) for access in accesses(op)):
        return False
    first = statements_using(body(loop), buffer)[0]
    if first.name == "tile.gemm":
        return starts_sum(first, buffer)
    return overwrites(first, buffer, indices) or _stores_cover(first, buffer, indices)


def _stores_cover(loop: ir.OpView, buffer: ir.Value, indices: Indices) -> bool:
    """Whether `loop` is a parallel loop that only stores to `buffer`, and reaches every element."""
    if loop.name != "tile.parallel" or None in map(constant_value, loop.extents):
        return False
    grid = dict(zip(indices.loop_variables(loop), np.indices(loop_shape(loop, indices)), strict=True))
    is_written = np.zeros(shape_of(buffer), bool)
    for op in statements_using(body(loop), buffer):
        if op.name != "tile.store" or op.buffer != buffer:
            return False
        coordinates = locate_element(op, indices).coordinates
        if not {*variables_of(coordinates)} <= {*grid} or within(coordinates, is_written.shape) != ALWAYS:
            return False
        is_written[tuple(each.evaluate(grid.__getitem__) for each in coordinates)] = True
    return bool(is_written.all())


def _is_only_added_to(buffer: ir.Value, loop: ir.OpView, indices: Indices) -> bool:
    if scope_of(buffer) != FRAGMENT or is_punned(buffer):
        return False
    ops = [op for op in accessors(buffer) if is_inside(op, loop)]
    adding = {op for op in ops if op.name == "tile.gemm" and _gemm_adds(op, buffer, loop)}
    for load in (op for op in ops if op.name == "tile.load"):
        found = accumulation_from(load, indices)
        is_sum = found is not None and found.combiner == "add"
        if found and is_sum and locate_element(load, indices) == locate_element(found.store, indices):
            adding.update((load, found.store))
    return adding == set(ops)


def _gemm_adds(gemm: ir.OpView, buffer: ir.Value, loop: ir.OpView) -> bool:
    """Whether it uses `buffer` only as its accumulator, which it clears at most before all else."""
    if sum(isinstance(each.type, ir.MemRefType) and base_of(each) == buffer for each in gemm.operands) > 1:
        return False
    is_first = gemm.c == buffer and statements_using(body(loop), buffer)[0] == gemm
    return base_of(gemm.c) == buffer and (gemm.clear is None or (is_first and clears_at_start(gemm, loop)))
