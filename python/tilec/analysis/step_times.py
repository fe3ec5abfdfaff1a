"""Estimates how long one step of a loop of gemms takes a multiprocessor. The rates are an H100's."""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec.analysis.accesses import accesses
from tilec.analysis.gemms import depth_of_sum, is_sparse
from tilec.analysis.indices import trip_count
from tilec.ir.buffers import GLOBAL, shape_of
from tilec.ir.scalars import constant_value
from tilec.ir.walk import COUNTED_LOOPS, parents, walk

#: In a nanosecond it loads this many bytes, makes this many products of 8-bit numbers, and runs this many
#: iterations of parallel loops.
_LOAD_RATE, _PRODUCT_RATE, _ELEMENT_RATE = 80, 6600, 150
#: No step is shorter than its barriers.
_SHORTEST = 50


def step_nanoseconds(loop: ir.OpView) -> float:
    """Loads, gemms and other work overlap, so it is the time of the slowest."""
    elements = sum(_runs(op, loop) * _iterations(op) for op in walk(loop, "tile.parallel"))
    return max(loading_nanoseconds(loop), gemm_nanoseconds(loop), elements / _ELEMENT_RATE, _SHORTEST)


def loading_nanoseconds(loop: ir.OpView) -> float:
    """The time that a step's loads from tensors take."""
    bits = sum(
        _runs(each.op, loop)
        * each.view.type.element_type.width
        * (math.prod(shape_of(each.view)) if each.op.name == "tile.copy" else 1)
        for each in accesses(loop)
        if each.scope == GLOBAL
    )
    return float(bits / 8 / _LOAD_RATE)


def gemm_nanoseconds(loop: ir.OpView) -> float:
    """The time that a step's gemms take."""
    bits = sum(
        _runs(op, loop) * math.prod(shape_of(op.c)) * depth_of_sum(op) * op.a.type.element_type.width
        >> is_sparse(op)
        for op in walk(loop, "tile.gemm")
    )
    return float(bits / 8 / _PRODUCT_RATE)


def _iterations(op: ir.OpView) -> int:
    if op.name == "tile.parallel":
        return math.prod(int(constant_value(extent) or 1) for extent in op.operands)
    return (trip_count(op) or 1) if op.name in COUNTED_LOOPS else 1


def _runs(op: ir.OpView, loop: ir.OpView) -> int:
    return math.prod(map(_iterations, parents(op, loop)))
