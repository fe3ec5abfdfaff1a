"""Lets neighbouring float32 divisions share one test for their slow path, and the reciprocal of one divisor.

ptxas makes each `div.rn.f32` a reciprocal, five fmas and a branch to a routine for extremes. It merges
none of that, and moves nothing across the branches. A thread's elements are divided one after another, so:

    if every operand is moderate:   the same reciprocals and fmas, which LLVM then merges and interleaves
    else:                           the divisions

The results are the same to the bit. With a common divisor an element takes 7 instructions, not 11. A zero
numerator, as in padding, counts as moderate, whereas ptxas sends it to the routine.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from math import frexp

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, math, scf
from tilec.ir import build
from tilec.ir.scalars import constant, constant_value, i32
from tilec.ir.walk import following, walk
from tilec.passes.settings import Settings

#: Longer groups would keep more registers live.
_FEWEST, _MOST = 4, 16
#: Between these powers of two, no reciprocal, quotient or remainder overflows or loses bits to underflow.
_NUMERATOR_EXPONENT, _DIVISOR_EXPONENT = 85, 40


def group_divisions(module: ir.OpView, settings: Settings) -> None:
    """Assumes that the divisions which may be approximate are gone."""
    for group in list(_groups(module)):
        with build.before(group[0]):
            numerators, divisors = ([*dict.fromkeys(op.operands[side] for op in group)] for side in (0, 1))
            tests = (
                _are_at_most(numerators, 2.0**_NUMERATOR_EXPONENT),
                _are_zero_or_at_least(numerators, -_NUMERATOR_EXPONENT),
                _are_at_most(divisors, 2.0**_DIVISOR_EXPONENT),
                _are_at_least(divisors, 2.0**-_DIVISOR_EXPONENT),
            )
            is_moderate = functools.reduce(arith.andi, tests)
            branch = scf.IfOp(is_moderate, [op.result.type for op in group], has_else=True)
            with ir.InsertionPoint(branch.then_block):
                reciprocals = {each: _reciprocal(each) for each in divisors}
                scf.YieldOp([_quotient(op.lhs, op.rhs, reciprocals[op.rhs]) for op in group])
            with ir.InsertionPoint(branch.else_block):
                scf.YieldOp([build.clone(op, {}).result for op in group])
        for op, result in zip(group, branch.results, strict=True):
            op.result.replace_all_uses_with(result)
            op.erase()


def _groups(module: ir.OpView) -> Iterator[Sequence[ir.OpView]]:
    """Runs of divisions of which none needs another's result."""
    taken: set[ir.OpView] = set()
    for first in filter(_is_costly, walk(module, "arith.divf")):
        if first not in taken:
            group = [first]
            for op in itertools.islice(itertools.takewhile(_is_costly, following(first)), _MOST - 1):
                if any(each.result in [*op.operands] for each in group):
                    break
                group.append(op)
            taken.update(group)
            if len(group) >= _FEWEST:
                yield group


def _is_costly(op: ir.OpView) -> bool:
    """LLVM turns a division by a power of two into a product."""
    if op.name != "arith.divf" or not isinstance(op.result.type, ir.F32Type):
        return False
    divisor = constant_value(op.rhs)
    return divisor is None or abs(frexp(divisor)[0]) != 0.5


def _are_at_most(values: Sequence[ir.Value], size: float) -> ir.Value:
    """Here and below a NaN may pass, and then gives NaN either way."""
    most = functools.reduce(arith.maxnumf, map(math.absf, values))
    return arith.cmpf(arith.CmpFPredicate.OLE, most, constant(size, most.type))


def _are_at_least(values: Sequence[ir.Value], size: float) -> ir.Value:
    least = functools.reduce(arith.minnumf, map(math.absf, values))
    return arith.cmpf(arith.CmpFPredicate.OGE, least, constant(size, least.type))


def _are_zero_or_at_least(values: Sequence[ir.Value], exponent: int) -> ir.Value:
    """Doubling a float's bits drops its sign, and then subtracting 1 makes a zero the largest."""
    bits = (arith.bitcast(ir.IntegerType.get_signless(32), each) for each in values)
    least = functools.reduce(arith.minui, (arith.subi(arith.addi(each, each), i32(1)) for each in bits))
    return arith.cmpi(arith.CmpIPredicate.uge, least, i32((127 + exponent << 24) - 1))


def _reciprocal(divisor: ir.Value) -> ir.Value:
    """The hardware's estimate, after one step of Newton's method."""
    estimate = llvm.InlineAsmOp(divisor.type, [divisor], "rcp.approx.ftz.f32 $0, $1;", "=f,f").result
    error = math.fma(arith.negf(divisor), estimate, constant(1.0, divisor.type))
    return math.fma(estimate, error, estimate)


def _quotient(numerator: ir.Value, divisor: ir.Value, reciprocal: ir.Value) -> ir.Value:
    """The correction would lose the sign of a zero. A reciprocal is rounded rightly without it."""
    if constant_value(numerator) == 1:
        return reciprocal
    estimate = arith.mulf(numerator, reciprocal)
    remainder = math.fma(arith.negf(divisor), estimate, numerator)
    return math.copysign(math.fma(reciprocal, remainder, estimate), estimate)
