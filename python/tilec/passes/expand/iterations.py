"""The frames in which a thread runs its iterations of a parallel loop."""

from __future__ import annotations

from collections.abc import Iterable

from tilec._mlir import ir
from tilec.analysis.accesses import accesses
from tilec.analysis.replicas import updates_variables
from tilec.analysis.views import loop_shape
from tilec.ir.buffers import FRAGMENT, LOCAL
from tilec.ir.layouts import distributed_layout
from tilec.ir.walk import body, enclosing, is_defined_in
from tilec.layout.index import ALWAYS, NEVER, Guard, Index, Variable, guard, within
from tilec.passes.expand.kernel import Frame, Kernel

#: The key under which a frame knows which copy of a replicated iteration it is.
COPY_NUMBER = Variable("copy number", 0, 1 << 10)


def first_copy_only(op: ir.OpView) -> Guard:
    """An iteration has one effect on memory, however many threads run it."""
    return ALWAYS if enclosing(op, "tile.parallel") is None else guard([-Index.of(COPY_NUMBER)])


class Iterations:
    """A thread has an iteration for each register of the loop's `layout`."""

    def __init__(self, kernel: Kernel, loop: ir.OpView) -> None:
        layout = distributed_layout(loop)
        assert layout is not None
        self.layout, self._thread = layout, kernel.thread
        self._shape, self._arguments = loop_shape(loop, kernel.indices), list(body(loop).arguments)
        #: The loop's accesses to buffers from outside it.
        self.accesses = [access for access in accesses(loop) if not is_defined_in(access.base, loop)]
        # Replicas of an iteration have work only if it sets their registers, and does not count in them.
        scopes = {a.scope for a in self.accesses if a.op.name == "tile.store"} & {FRAGMENT, LOCAL}
        are_replicas_idle = not scopes or (
            scopes == {LOCAL} and layout.copies > 1 and updates_variables(loop)
        )
        copy = layout.copy_number(kernel.thread)
        self._is_needed = guard([-copy]) if are_replicas_idle else ALWAYS
        self._copy = Index() if self._is_needed else copy

    def frames(self, outer: Frame, registers: Iterable[Index]) -> list[tuple[Guard, Frame]]:
        """Those for some of the registers, each with the condition that the thread has that iteration."""
        found = []
        for register in registers:
            point = self.layout.coordinates(self._thread, register)
            if (exists := guard(self._is_needed + within(point, self._shape))) != NEVER:
                bound = {**dict(zip(self._arguments, point, strict=True)), COPY_NUMBER.source: self._copy}
                found.append((exists, outer.child(bound)))
        return found
