"""Keeps the uses of guarded loads out of the branch that guards them.

Where a branch gives loaded elements or constants, LLVM 22 folds the next op, such as a conversion, into
both sides. The thread then waits for those loads inside the branch, before it can start any later ones.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm
from tilec.ir import build
from tilec.ir.scalars import constant_value, convert
from tilec.ir.walk import blocks, is_produced_by, terminator, walk
from tilec.passes.base import Pass
from tilec.passes.settings import Settings


def hide_defaults(module: ir.OpView, settings: Settings) -> None:
    """ptxas predicates a branch around one load, and then schedules its use freely."""
    for branch in walk(module, "scf.if"):
        if len(branch.results) < 2:
            continue
        loaded, defaults = map(terminator, blocks(branch))
        hidden: dict[ir.Value, ir.Value] = {}
        for number, (value, default) in enumerate(zip(loaded.operands, defaults.operands, strict=True)):
            is_guarded = is_produced_by(value, "memref.load") and constant_value(default) is not None
            if (
                is_guarded
                and value.owner.memref.type.memory_space is not None
                and 8 <= value.type.width <= 32
            ):
                if default not in hidden:
                    with build.before(branch):
                        hidden[default] = _hide(default)
                defaults.operands[number] = hidden[default]


def _hide(value: ir.Value) -> ir.Value:
    """The same value, by an instruction that only ptxas sees through."""
    bits = ir.IntegerType.get_signless(value.type.width)
    register = ir.IntegerType.get_signless(max(bits.width, 16))
    text, constraints = f"mov.b{register.width} $0, $1;", "=r,r" if register.width == 32 else "=h,h"
    operand = convert(arith.bitcast(bits, value), bits, register)
    moved = llvm.InlineAsmOp(register, [operand], text, constraints).result
    return arith.bitcast(value.type, convert(moved, register, bits))


HIDE_DEFAULTS = Pass("nv-hide-defaults", "keep the uses of guarded loads after their branches", hide_defaults)
