"""Which proxy fences have to cover global memory too. That takes a round trip to L2."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.accesses import ELEMENT_OPS, accesses, manual_copies
from tilec.ir.buffers import GLOBAL
from tilec.ir.walk import are_disjoint, enclosing, following, may_precede, threads_of, walk


class TensorFences:
    def __init__(self, kernel: ir.OpView) -> None:
        self._kernel = kernel
        copies = [op for op, *_ in manual_copies(kernel)]
        tensors = [access for access in accesses(kernel) if access.scope == GLOBAL]
        pairs = ((a, b) for a in tensors if a.op in copies for b in tensors if b.op not in copies)
        #: Each ordinary access to a tensor of a TMA copy, with the threads of that copy.
        self._conflicts = {(threads_of(a.op), b.op) for a, b in pairs if a.conflicts_with(b)}

    def include(self, fence: ir.OpView) -> bool:
        """Whether it may be the one between an ordinary access to a tensor and a TMA copy of it."""
        own = threads_of(fence)
        return any(
            not are_disjoint(own, copying)
            if are_disjoint(own, threads_of(access))
            else self._may_be_first_after(fence, access)
            for copying, access in self._conflicts
        )

    def _may_be_first_after(self, fence: ir.OpView, access: ir.OpView) -> bool:
        statement = enclosing(access, "tile.parallel") or access
        # An asynchronous access may still be in flight at the next fence.
        is_complete = access.name in ELEMENT_OPS and "async" not in statement.attributes
        for op in following(statement) if is_complete else ():
            if fences := [each for each in walk(op, "tile.fence") if not each.accumulators]:
                if fences == [op]:
                    return bool(op == fence)
                break
        return may_precede(access, fence, self._kernel)
