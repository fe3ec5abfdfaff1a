"""Brings the operands of a matrix instruction into registers."""

from __future__ import annotations

from collections.abc import Sequence

from tilec._mlir import ir
from tilec.analysis.views import locate
from tilec.ir.buffers import shape_of
from tilec.layout.distributed import Distributed
from tilec.layout.index import Index, Variable, within
from tilec.passes.expand.elements import load_elements
from tilec.passes.expand.kernel import Frame, Kernel


def load_operand(
    kernel: Kernel, frame: Frame, view: ir.Value, layout: Distributed, registers: Sequence[int], type: ir.Type
) -> list[ir.Value]:
    """What those registers hold when `view` is spread by `layout`, as `type`; zero in the padding."""
    variables = [Variable(f"operand index {dim}", 0, extent - 1) for dim, extent in enumerate(layout.padded)]
    at = [Index.of(variable) for variable in variables]
    points = (layout.coordinates(kernel.thread, Index(register)) for register in registers)
    frames = [
        frame.child({each.source: value for each, value in zip(variables, point, strict=True)})
        for point in points
    ]
    element = view.type.element_type
    with kernel.converged(True):
        values = load_elements(
            kernel, locate(view, at, kernel.indices), element, frames, within(at, shape_of(view))
        )
    return kernel.convert(values, element, type)
