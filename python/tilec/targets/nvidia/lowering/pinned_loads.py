"""Keeps a load from a tensor above the waits at mbarriers that follow it.

LLVM moves a load from a tensor that nothing writes down to the block that uses it. If a wait for TMA lies
between, the two latencies add up. An empty `asm` that takes the value holds it, and ptxas never sees that.
A load for the next step of a loop of wgmmas is held too, or LLVM would make it at the start of that step.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, vector
from tilec.ir import build
from tilec.ir.walk import block_of, users, walk
from tilec.passes.settings import Settings

_GLOBAL = 1


def pin_loads(module: ir.OpView, settings: Settings) -> None:
    _pin_before_waits(module)
    _pin_for_next_step(module)


def _pin_for_next_step(module: ir.OpView) -> None:
    steps = {block_of(wait) for wait in walk(module, "nv.wgmma_wait") if wait.parent.name == "scf.for"}
    for load in walk(module, "memref.load") if steps else ():
        space, bits = load.memref.type.memory_space, getattr(load.result.type, "width", 0)
        if space is None or space.value != _GLOBAL or bits not in (16, 32):
            continue
        is_guarded = load.parent.name == "scf.if" and len(load.parent.results) == 1
        statement = load.parent.opview if is_guarded else load
        if block_of(statement) in steps and all(map(_keeps_in_register, users(statement.result))):
            if is_guarded:
                _hide_uniformity(load)
            with build.after(load):
                _hold(arith.bitcast(ir.IntegerType.get_signless(bits), load.result))


def _keeps_in_register(op: ir.OpView) -> bool:
    return op.name == "memref.store" and op.memref.type.memory_space is None


def _hide_uniformity(load: ir.OpView) -> None:
    """ptxas would move what all lanes load under a guard to a uniform register, and wait for it at once."""
    with build.before(load):
        zero = llvm.InlineAsmOp(ir.IntegerType.get_signless(32), [], "mov.u32 $0, %tid.y;", "=r").result
        load.operands[1] = arith.addi(load.indices[0], arith.index_castui(ir.IndexType.get(), zero))


def _hold(value: ir.Value) -> None:
    llvm.InlineAsmOp(None, [value], "", "r" if value.type.width == 32 else "h", has_side_effects=True)


def _pin_before_waits(module: ir.OpView) -> None:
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
                _hold(vector.ToElementsOp(bits).results[0])
