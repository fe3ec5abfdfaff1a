"""The operands of a thread's own instructions, which are short runs of elements."""

from __future__ import annotations

from collections.abc import Sequence

from tilec._mlir import ir
from tilec.analysis.views import Location, locate
from tilec.ir.buffers import shape_of
from tilec.layout.index import Index, Variable
from tilec.passes.expand.kernel import Frame, Kernel
from tilec.passes.expand.registers import Registers, storage_type


class Operand:
    """Each of `frames` picks one element at the location of the view, or of another that is as long."""

    def __init__(self, kernel: Kernel, view: ir.Value, frame: Frame) -> None:
        (count,) = shape_of(view)
        self._kernel, self._view = kernel, view
        self._number = Variable("element of a run", 0, count - 1)
        self.frames = [frame.child({self._number.source: Index(number)}) for number in range(count)]

    def location(self, view: ir.Value | None = None) -> Location:
        view = self._view if view is None else view
        return locate(view, [Index.of(self._number)], self._kernel.indices)

    def registers(self) -> Registers:
        type = storage_type(self._view.type.element_type)
        return Registers(self._kernel, self.location(), type, by_words=True)


def read_run(kernel: Kernel, view: ir.Value, frame: Frame) -> list[ir.Value]:
    """The elements of a local view."""
    run = Operand(kernel, view, frame)
    return run.registers().load_all(run.frames)


def write_run(kernel: Kernel, view: ir.Value, frame: Frame, values: Sequence[ir.Value]) -> None:
    run = Operand(kernel, view, frame)
    run.registers().store_all(run.frames, values)
