"""Gives a result to the arithmetic that LLVM leaves undefined, so that every GPU agrees with the simulator.

A float that an integer cannot hold saturates, and NaN gives zero. A shift by the width or more moves every
bit out. A division by zero, and its remainder, are zero. The lowest integer divided by -1 wraps.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, vector
from tilec.ir import build
from tilec.ir.scalars import constant, constant_value
from tilec.ir.walk import walk
from tilec.passes.base import Pass
from tilec.passes.settings import Settings

_CONVERSIONS = {"arith.fptosi": "llvm.fptosi.sat", "arith.fptoui": "llvm.fptoui.sat"}
_SHIFTS = ("arith.shli", "arith.shrui", "arith.shrsi")
_QUOTIENTS = ("arith.divsi", "arith.divui", "arith.floordivsi", "arith.ceildivsi", "arith.ceildivui")
_REMAINDERS = ("arith.remsi", "arith.remui")
_INDEX_BITS = 64


def define_arithmetic(module: ir.OpView, settings: Settings) -> None:
    """LLVM drops each guard again where it knows the operand's range, or the instruction needs none."""
    for op in walk(module, *_CONVERSIONS):
        with build.before(op):
            saturated = llvm.CallIntrinsicOp(op.result.type, _CONVERSIONS[op.name], op.operands, [], [])
        op.result.replace_all_uses_with(saturated.result)
        op.erase()
    for op in walk(module, *_SHIFTS):
        _guard_shift(op)
    for op in walk(module, *_QUOTIENTS, *_REMAINDERS):
        _guard_division(op)


def _guard_shift(op: ir.OpView) -> None:
    count, element = op.rhs, getattr(op.result.type, "element_type", op.result.type)
    last = getattr(element, "width", _INDEX_BITS) - 1
    if constant_value(count) in range(last + 1):
        return
    with build.before(op):
        if op.name == "arith.shrsi":
            op.operands[1] = arith.minui(count, _like(count, last))
            return
        is_long = arith.cmpi(arith.CmpIPredicate.ugt, count, _like(count, last))
        _replace_if(is_long, op, _like(count, 0))


def _guard_division(op: ir.OpView) -> None:
    """Where the divisor is 0 or -1, the product is the quotient."""
    divisor, is_signed = op.rhs, op.name.endswith("si")
    if constant_value(divisor) not in (None, 0, -1):
        return
    with build.before(op):
        one = _like(divisor, 1)
        if is_signed:
            is_special = arith.cmpi(arith.CmpIPredicate.ule, arith.addi(divisor, one), one)
        else:
            is_special = arith.cmpi(arith.CmpIPredicate.ult, divisor, one)
        op.operands[1] = arith.select(is_special, one, divisor)
        if op.name in _QUOTIENTS:
            _replace_if(is_special, op, arith.muli(op.lhs, divisor))


def _replace_if(condition: ir.Value, op: ir.OpView, replacement: ir.Value) -> None:
    with build.after(op):
        guarded = arith.select(condition, replacement, op.result)
    op.result.replace_all_uses_except(guarded, guarded.owner.operation)


def _like(other: ir.Value, number: int) -> ir.Value:
    if isinstance(other.type, ir.VectorType):
        return vector.broadcast(other.type, constant(number, other.type.element_type))
    return constant(number, other.type)


DEFINE_ARITHMETIC = Pass(
    "tile-define-arithmetic",
    "guard conversions, shifts and divisions against undefined results",
    define_arithmetic,
)
