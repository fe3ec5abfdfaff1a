"""Rounds f32 to TF32, at the current insertion point. Matrix instructions would only drop the low 13 bits.

Ties go to even, as in a TMA load. A finite value stays finite, an infinity infinite, and a NaN a NaN.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, math
from tilec.ir.scalars import constant, i32

_DROPPED_BITS = 13
#: Half-way from the largest TF32 to the next power of two.
_OVERFLOW = (2 - 2**-11) * 2.0**127


def round_for_truncation(value: ir.Value) -> ir.Value:
    """An f32 whose upper bits are the nearest TF32. That is all that an instruction's operand needs."""
    f32, word = value.type, ir.IntegerType.get_signless(32)
    # This changes no number. It makes a NaN quiet, which sets a bit that is not dropped.
    bits = arith.bitcast(word, math.fma(value, constant(2**-30, f32), value))
    is_odd = arith.andi(arith.shrui(bits, i32(_DROPPED_BITS)), i32(1))
    carried = arith.addi(arith.addi(bits, is_odd), i32((1 << _DROPPED_BITS - 1) - 1))
    is_in_range = arith.cmpf(arith.CmpFPredicate.OLT, math.absf(value), constant(_OVERFLOW, f32))
    return arith.bitcast(f32, arith.select(is_in_range, carried, bits))


def round_to_tf32(value: ir.Value) -> ir.Value:
    bits = arith.bitcast(ir.IntegerType.get_signless(32), round_for_truncation(value))
    return arith.bitcast(value.type, arith.andi(bits, i32(-1 << _DROPPED_BITS)))
