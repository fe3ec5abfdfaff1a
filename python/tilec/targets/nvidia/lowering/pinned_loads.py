"""Keeps a load from a tensor above the waits at mbarriers that follow it.

LLVM moves a load from a tensor that nothing writes down to the block that uses it. If a wait for TMA lies
between, the two latencies add up. An empty `asm` that takes the value holds it, and ptxas never sees that.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, vector
from tilec.ir import build
from tilec.ir.walk import block_of, walk
from tilec.passes.settings import Settings

_GLOBAL = 1


def pin_loads(module: ir.OpView, settings: Settings) -> None:
    """Only vectors matter, since a scalar before a loop is usually needed at once."""
    last_waits = {block_of(wait): wait for wait in walk(module, "nvvm.mbarrier.try_wait.parity")}
    for load in walk(module, "vector.load") if last_waits else ():
        space, type = load.base.type.memory_space, load.result.type
        words, wait = type.shape[0] * type.element_type.width // 32, last_waits.get(block_of(load))
        if space is not None and space.value == _GLOBAL and words and wait and load.is_before_in_block(wait):
            with build.after(load):
                bits = vector.bitcast(
                    ir.VectorType.get([words], ir.IntegerType.get_signless(32)), load.result
                )
                first = vector.ToElementsOp(bits).results[0]
                llvm.InlineAsmOp(None, [first], "", "r", has_side_effects=True)
