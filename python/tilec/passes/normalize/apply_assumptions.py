"""Replaces each `tile.assume` by something that the index analysis believes.

    A condition                             becomes                              which is checked
    on arguments, and always reached        a `tile.assert` before the kernel    by the host
    on a value that comes from memory       a `tile.assumed` of that value       by the simulator

Any other is dropped, such as one on a block's index. The host could have known it to be false, so it must
do no harm.
"""

from __future__ import annotations

import itertools
import math

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import accesses, holds_ordered, is_written
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.facts import Facts, facts_of
from tilec.analysis.indices import Indices
from tilec.analysis.views import base_of, locate_element
from tilec.ir import build
from tilec.ir.walk import (
    block_of,
    body,
    enclosing,
    following,
    is_defined_in,
    is_produced_by,
    parents,
    preceding,
    producer,
    walk,
)
from tilec.passes.settings import Settings


def apply_assumptions(module: ir.OpView, settings: Settings) -> None:
    """Comes first, since to other passes an assumption is an effect that nothing may pass."""
    for op in walk(module, "tile.assume"):
        kernel = enclosing(op, "tile.kernel")
        if kernel is None or _host_can_check(op, kernel):
            with build.before(kernel or op, op.location):
                tile.AssertOp(build.recompute(op.condition, kernel or op, {}), op.message)
        else:
            for value, facts in facts_of([op.condition]).items():
                # A range saves one comparison, which is not worth what an opaque op costs a vector loop.
                if _is_loaded(value, kernel) and (facts.multiple > 1 or not _is_vectorised(op)):
                    _believe(op, value, facts, Indices(kernel))
        op.erase()


def _host_can_check(op: ir.OpView, kernel: ir.OpView) -> bool:
    is_reached = block_of(op) == body(kernel) and not any(walk(each, "tile.exit") for each in preceding(op))
    inner = (value for value in inputs_of([op.condition], kernel) if is_defined_in(value, kernel))
    return is_reached and all(map(_is_integer_arithmetic, inner))


def _is_integer_arithmetic(value: ir.Value) -> bool:
    if (op := producer(value)) is None or not op.name.startswith("arith."):
        return False
    return all(isinstance(each.type, ir.IntegerType) for each in (*op.operands, value))


def _is_loaded(value: ir.Value, kernel: ir.OpView) -> bool:
    """Whether it comes from memory, and the index analysis knows no formula that an opaque op would hide."""
    is_opaque = [each.source for each in Indices(kernel).of(value).variables] == [value]
    return is_opaque and any(is_produced_by(each, "tile.load") for each in inputs_of([value], kernel))


def _is_vectorised(op: ir.OpView) -> bool:
    return any(each.name == "tile.parallel" or "tile.vectorize" in each.attributes for each in parents(op))


def _believe(op: ir.OpView, value: ir.Value, facts: Facts, indices: Indices) -> None:
    low, high = (int(bound) if math.isfinite(bound) else None for bound in (facts.low, facts.high))
    repeats = _same_loads(value.owner, op, indices) if is_produced_by(value, "tile.load") else []
    later = list(following(op))
    with build.before(op):
        assumed = tile.AssumedOp(
            value, op.condition, op.message, limit=facts.limit, multiple=facts.multiple, low=low, high=high
        ).result
    for statement in later:
        build.replace_uses(value, assumed, statement)
    for load in repeats:
        load.result.replace_all_uses_with(assumed)


def _same_loads(load: ir.OpView, assumption: ir.OpView, indices: Indices) -> list[ir.OpView]:
    """Those after the assumption that are sure to read what `load` did."""
    base = base_of(load.buffer)
    if block_of(load) != block_of(assumption) or "order" in load.attributes:
        return []

    def keeps_it(op: ir.OpView) -> bool:
        is_quiet = op.name == "tile.assume" or not holds_ordered(op)
        return is_quiet and not is_written(base, accesses(op))

    statements = itertools.takewhile(keeps_it, following(load))
    others = (
        each for op in statements if assumption.is_before_in_block(op) for each in walk(op, "tile.load")
    )
    place = locate_element(load, indices)
    return [each for each in others if each.buffer == load.buffer and locate_element(each, indices) == place]
