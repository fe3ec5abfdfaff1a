"""What may run, or be read, where the program would not, because of a branch or the end of a loop.

The values are thrown away, so a GPU would not mind a race on them. But the compiler's code should have none,
and the sanitizer holds it to that.
"""

from __future__ import annotations

import functools

from tilec._mlir import ir, native
from tilec.analysis.accesses import ELEMENT_OPS, Access, accesses, is_ordered, is_written
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.hazards import Hazards, overlap
from tilec.analysis.indices import Indices
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import locate_element
from tilec.ir.buffers import GLOBAL, LOCAL, SHARED, scope_of
from tilec.ir.walk import body, enclosing, is_defined_in, is_inside, is_produced_by, statements, threads_of


def may_run_masked(op: ir.OpView, scope: ir.OpView) -> bool:
    """Whether `op`, without its regions, can idle in the iterations in which `scope` would not run it.

    What is assumed there need not hold, so only a tensor, whose every access is masked, may be indexed by it.
    """
    if op.name not in ELEMENT_OPS:
        # A division is defined for any operands here, though MLIR would not move one.
        return op.name == "tile.assumed" or op.name.startswith("arith.") or native.is_pure(op)
    if is_ordered(op) or (op.name == "tile.atomic" and scope_of(op.buffer) == LOCAL):
        return False
    place = [] if scope_of(op.buffer) == GLOBAL else inputs_of([op.buffer, *op.indices], scope)
    return not any(is_produced_by(each, "tile.assumed") and is_defined_in(each, scope) for each in place)


class Speculation:
    def __init__(self, kernel: ir.OpView, indices: Indices, uniformity: Uniformity, warp_size: int) -> None:
        self._warp_size = warp_size
        self._indices, self._hazards = indices, Hazards(kernel, uniformity)
        self._writes = [a for a in accesses(kernel) if a.writes and a.scope in (GLOBAL, SHARED)]
        self.is_free_of_races = functools.cache(self._is_free_of_races)

    def is_read_only(self, tensor: ir.Value) -> bool:
        return not is_written(tensor, self._writes)

    def _is_free_of_races(self, load: ir.OpView) -> bool:
        """Whether `load` could run in all the iterations of its loop, wherever its element is in range."""
        (read,), loop = accesses(load), enclosing(load, "tile.parallel")
        if loop is not None and any(self._has_same_element(op, load) for op in statements(body(loop))):
            return True
        if read.scope == GLOBAL:
            return self.is_read_only(read.base)
        writes = (write for write in self._writes if overlap(read, write))
        return loop is not None and all(self._is_ordered_anyway(read, write, loop) for write in writes)

    def _has_same_element(self, op: ir.OpView, load: ir.OpView) -> bool:
        return op.name in ELEMENT_OPS and locate_element(op, self._indices) == locate_element(
            load, self._indices
        )

    def _is_ordered_anyway(self, read: Access, write: Access, loop: ir.OpView) -> bool:
        """Whether a barrier for all warps is between the two, though the read is under a condition."""
        if is_inside(write.op, loop):
            return False
        if write.op.name not in ELEMENT_OPS:
            return True
        if threads_of(write.op) != threads_of(loop) or not self._hazards.between(read, write):
            return False
        return not self._hazards.stay_within_warps(read, write, self._warp_size)
