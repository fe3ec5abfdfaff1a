"""Replaces a load of a variable by the value last stored to it or loaded from it, where that is known.

Authors keep offsets and limits in `T.alloc_var`. Each load of one is a new unknown to the analysis of
indices, which then cannot tell that an access is aligned or in range, or that two are to one element.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.indices import Indices
from tilec.analysis.lookahead import depth_of
from tilec.ir.buffers import LOCAL, scope_of, shape_of
from tilec.ir.walk import blocks, body, enclosing, users, walk
from tilec.passes.settings import Settings

_Known = dict[ir.Value, ir.Value]


def forward_variables(kernel: ir.OpView, settings: Settings) -> None:
    allocated = (op.result for op in walk(kernel, "tile.alloc"))
    if not (variables := [*filter(_is_variable, allocated)]):
        return
    indices, forwarded, is_variable = Indices(kernel), [], set(variables).__contains__

    def visit(block: ir.Block, known: _Known) -> None:
        for op in block.operations:
            if op.name == "tile.load" and is_variable(op.buffer):
                if (value := known.setdefault(op.buffer, op.result)) != op.result:
                    op.result.replace_all_uses_with(value)
                    forwarded.append(op)
            elif op.name == "tile.store" and is_variable(op.buffer):
                known.pop(op.buffer, None)
                # A variable wraps, but an index that overflows would be computed in more bits.
                if indices.of(op.value).fits(op.value.type.width):
                    known[op.buffer] = op.value
            elif op.regions:
                before = dict(known)
                for store in walk(op, "tile.store"):
                    known.pop(store.buffer, None)
                for inner in blocks(op):
                    visit(inner, dict(before if op.name == "scf.if" else known))

    visit(body(kernel), {})
    for op in forwarded:
        op.erase()
    # A pipeline's loop that still set one would do more than load, and so could not run ahead.
    for variable in (each for each in variables if not users(each, "tile.load")):
        for store in [op for op in users(variable) if enclosing(op, "tile.parallel") and depth_of(op)]:
            store.erase()


def _is_variable(buffer: ir.Value) -> bool:
    """Whether `buffer` is one integer of each thread's, which only plain loads and stores reach."""
    element = buffer.type.element_type
    is_integer = isinstance(element, ir.IntegerType) and element.width >= 32
    if scope_of(buffer) != LOCAL or not is_integer or any(extent != 1 for extent in shape_of(buffer)):
        return False
    return all(op.name in ("tile.load", "tile.store") for op in users(buffer))
