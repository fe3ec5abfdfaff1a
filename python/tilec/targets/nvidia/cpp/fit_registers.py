"""Holds each call of C++ to the registers that a fragment's layout turned out to have.

A `tile.registers` as large as its fragment stands for as many registers as there are, so its accesses past
those are dropped. Any other that is too large is an error.
"""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.analysis.views import label_of
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.buffers import shape_of
from tilec.ir.context import source_line
from tilec.ir.layouts import distributed_layout
from tilec.ir.scalars import constant_value, i32
from tilec.ir.walk import body, users, walk
from tilec.passes.settings import Settings


def fit_registers(kernel: ir.OpView, settings: Settings) -> None:
    for view in walk(kernel, "tile.registers"):
        layout, (size,) = distributed_layout(view.source.owner), shape_of(view.result)
        assert layout is not None
        count, is_open = layout.register_count, size == math.prod(shape_of(view.source))
        per_word = max(32 // view.result.type.element_type.width, 1)
        if size >= count + per_word and not is_open:
            raise CompileError(
                f"each thread has {count} elements of `{label_of(view.source)}`, but this accesses {size}",
                source_line(view.location),
            )
        for op in users(view.result, "tile.load", "tile.store") if size > count else ():
            if (number := constant_value(op.indices[0])) is not None and number < count:
                continue
            with build.before(op):
                is_inside = arith.cmpi(arith.CmpIPredicate.ult, op.indices[0], i32(count))
                if op.name == "tile.load":
                    op.operands[1] = arith.select(is_inside, op.indices[0], i32(0))
                else:
                    with build.when(is_inside) as branch:
                        build.move_to_end([op], body(branch))
