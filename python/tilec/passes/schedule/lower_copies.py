"""Turns each remaining copy and fill into a loop over elements, so that later passes have one case."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import is_collective
from tilec.analysis.lookahead import DEPTH
from tilec.analysis.tensor_memory import is_tmem_copy
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, scope_of, shape_of
from tilec.ir.layouts import distributed_layout, set_distributed_layout
from tilec.ir.scalars import convert, i32
from tilec.ir.walk import walk
from tilec.passes.settings import Settings


def lower_copies(kernel: ir.OpView, settings: Settings) -> None:
    for op in walk(kernel, "tile.copy", "tile.fill"):
        if not is_tmem_copy(op):
            lower_copy(op)


def lower_copy(op: ir.OpView) -> ir.OpView | None:
    """Returns the parallel loop that replaces `op`, or None if each thread runs it by itself."""

    def hint(view: ir.Value) -> ir.Attribute | None:
        return op.attributes.get("eviction") if scope_of(view) == GLOBAL else None

    def assign(indices: list[ir.Value]) -> None:
        if op.name == "tile.fill":
            value = op.value
        else:
            loaded = tile.LoadOp(op.source, indices, eviction=hint(op.source)).result
            value = convert(loaded, op.source.type.element_type, op.target.type.element_type)
        tile.StoreOp(value, op.target, indices, eviction=hint(op.target))

    def nest(indices: list[ir.Value]) -> None:
        if len(indices) == len(shape):
            return assign(indices)
        with build.serial(i32(0), i32(shape[len(indices)])) as loop:
            loop.attributes["tile.vectorize"] = ir.UnitAttr.get()
            nest([*indices, loop.induction_variable])

    shape, loop = shape_of(op.target), None
    with build.before(op):
        if is_collective(op):
            with build.parallel(shape) as (loop, indices):
                assign(indices)
            if layout := distributed_layout(op):
                set_distributed_layout(loop, layout)
            if DEPTH in op.attributes:
                loop.attributes[DEPTH] = op.attributes[DEPTH]
        else:
            nest([])
    op.erase()
    return loop
