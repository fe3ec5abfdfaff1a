"""Keeps an update of a large accumulator from doubling its registers.

LLVM sinks the last steps of an update down to the store, so their operands stay alive beside the old sums. It
does so with the addition of a loaded value, and past the branches of library functions such as `erf`. A fence
on the accumulator stops that.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.gemms import is_async_gemm
from tilec.analysis.pressure import registers_of
from tilec.analysis.views import accessors
from tilec.ir.buffers import FRAGMENT, GLOBAL, scope_of
from tilec.ir.walk import COUNTED_LOOPS, enclosing, following, walk

_STRAIGHT = ("math.fma", "math.absf", "math.copysign", "math.exp", "math.exp2", "math.log2")
#: Twice as many would still fit.
_MOST_REGISTERS = 96


def crowded_sums(loop: ir.OpView, is_last_batch: bool) -> list[ir.Value]:
    """The accumulators to fence after a batch of a parallel loop. A fence holds back later loads."""
    may_branch = any(op.name.startswith("math.") and op.name not in _STRAIGHT for op in walk(loop))
    loads = is_last_batch and any(scope_of(op.buffer) == GLOBAL for op in walk(loop, "tile.load"))
    if not (may_branch or loads) or any(walk(op, "tile.gemm") for op in following(loop)):
        return []
    if (outer := enclosing(loop, *COUNTED_LOOPS)) is not None and walk(outer, "tile.gemm"):
        return []
    written = dict.fromkeys(op.buffer for op in walk(loop, "tile.store") if scope_of(op.buffer) == FRAGMENT)
    return [each for each in written if _is_accumulator(each) and registers_of(each) > _MOST_REGISTERS]


def _is_accumulator(buffer: ir.Value) -> bool:
    return any(is_async_gemm(gemm) and gemm.c == buffer for gemm in accessors(buffer, "tile.gemm"))
