"""Gives reductions and scans operands in layouts that they can work on, and the scratch that they need."""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec.analysis.reductions import exchange_of
from tilec.analysis.views import label_of
from tilec.ir import build
from tilec.ir.buffers import SHARED, shape_of, storage_bits
from tilec.ir.layouts import distributed_layout
from tilec.ir.walk import integer_attribute, walk
from tilec.layout.coalesced import coalesced
from tilec.layout.distributed import Distributed
from tilec.layout.scan import Scan
from tilec.layout.shared import CHUNK_BYTES
from tilec.passes.layout.conversions import Converter, fragment_like


def fit_collectives(kernel: ir.OpView, converter: Converter, warp_size: int) -> None:
    """Afterwards a source has `axes`, and a reduction's target has the source's layout without `dim`."""
    for reduce in walk(kernel, "tile.reduce"):
        _fit_reduction(reduce, converter, warp_size)
    for scan in walk(kernel, "tile.scan"):
        _fit_scan(scan, converter, warp_size)


def _fit_reduction(reduce: ir.OpView, converter: Converter, warp_size: int) -> None:
    target, reason = reduce.target, "since the reduction leaves it in other threads than those that use it"
    result = _fit_source(reduce, converter).without(integer_attribute(reduce, "dim"))
    assert result is not None
    if result != distributed_layout(target.owner):
        with build.before(reduce):
            reduce.operands[1] = fragment_like(target, result)
            if reduce.accumulate:
                converter.convert(target, reduce.target, reason)
        with build.after(reduce):
            converter.convert(reduce.target, target, reason)
    _add_scratch(reduce, math.prod(result.padded), exchange_of(reduce, warp_size).groups)


def _fit_scan(scan: ir.OpView, converter: Converter, warp_size: int) -> None:
    dim, fragment = integer_attribute(scan, "dim"), scan.target
    layout = _fit_source(scan, converter)
    if scan.source != fragment:
        scan.operands[1] = scan.source
        with build.after(scan):
            converter.convert(scan.target, fragment, "to return to its layout after the scan")
    _add_scratch(
        scan, math.prod(layout.padded) // layout.padded[dim], Scan.plan(layout, dim, warp_size).groups
    )


def _fit_source(op: ir.OpView, converter: Converter) -> Distributed:
    """Returns the layout that the source then has."""
    source, layout = op.source, distributed_layout(op.source.owner)
    assert layout is not None
    if layout.axes() is None:
        vector = 8 * CHUNK_BYTES // storage_bits(source.type.element_type)
        layout = coalesced(shape_of(source), layout.thread_count, vector)
        with build.before(op):
            op.operands[0] = fragment_like(source, layout)
            converter.convert(source, op.source, "since its layout cuts across rows")
    return layout


def _add_scratch(op: ir.OpView, lines: int, groups: int) -> None:
    if groups > 1:
        with build.before(op):
            scratch = build.alloc(label_of(op.target), [lines * groups], op.target.type.element_type, SHARED)
            ir.Operation.create(op.name, [], [*op.operands, scratch], dict(op.attributes.items()))
        op.erase()
