"""The order in which a `tile.reduce` combines its elements."""

from __future__ import annotations

import itertools

from tilec._mlir import ir
from tilec.ir.buffers import enum_case, shape_of
from tilec.ir.layouts import distributed_layout
from tilec.ir.walk import integer_attribute, preceding
from tilec.layout.reduction import Exchange, PairwiseExchange

#: Up to this length, a fixed order costs the usual layouts no extra exchange.
_SHORT = 8


def is_float_sum(reduce: ir.OpView) -> bool:
    """Only then does the order show in the result."""
    return enum_case(reduce.combiner) == "add" and isinstance(reduce.target.type.element_type, ir.FloatType)


def is_pairwise(reduce: ir.OpView) -> bool:
    """Whether it is a short sum, which the language adds in pairs, whatever the layout."""
    return is_float_sum(reduce) and shape_of(reduce.source)[integer_attribute(reduce, "dim")] <= _SHORT


def exchange_of(reduce: ir.OpView, warp_size: int) -> Exchange | PairwiseExchange:
    """How its threads exchange values, once its source has a layout."""
    layout = distributed_layout(reduce.source.owner)
    assert layout is not None
    kind = PairwiseExchange if is_pairwise(reduce) else Exchange
    return kind.plan(layout, integer_attribute(reduce, "dim"), warp_size)


def joined_to(reduce: ir.OpView) -> list[ir.OpView]:
    """The reductions that wait for this one, in order, and then itself."""
    earlier = (op for op in preceding(reduce) if op.name == "tile.reduce")
    return [*reversed([*itertools.takewhile(lambda op: op.joined, earlier)]), reduce]
