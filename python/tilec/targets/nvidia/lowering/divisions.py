"""Lets neighbouring float32 divisions share one test for their slow path, and the reciprocal of one divisor.

ptxas makes each `div.rn.f32` a reciprocal, five fmas and a branch to a routine for extremes. It merges
none of that, and moves nothing across the branches. A thread's elements are divided one after another, so:

    if every operand is moderate:   the same reciprocals and fmas, which LLVM then merges and interleaves
    else:                           the divisions

The results are the same to the bit. With a common divisor an element takes 5 instructions, not 11.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from math import frexp

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, math, scf
from tilec.ir import build
from tilec.ir.scalars import constant, constant_value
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
            is_moderate = arith.andi(
                _are_moderate((op.lhs for op in group), _NUMERATOR_EXPONENT),
                _are_moderate((op.rhs for op in group), _DIVISOR_EXPONENT),
            )
            branch = scf.IfOp(is_moderate, [op.result.type for op in group], has_else=True)
            with ir.InsertionPoint(branch.then_block):
                reciprocals = {each: _reciprocal(each) for each in dict.fromkeys(op.rhs for op in group)}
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


def _are_moderate(values: Iterable[ir.Value], exponent: int) -> ir.Value:
    """A NaN may pass, and then gives NaN either way."""
    sizes = [math.absf(each) for each in dict.fromkeys(values)]
    least, most = (functools.reduce(combine, sizes) for combine in (arith.minnumf, arith.maxnumf))
    return arith.andi(
        arith.cmpf(arith.CmpFPredicate.OGE, least, constant(2.0**-exponent, least.type)),
        arith.cmpf(arith.CmpFPredicate.OLE, most, constant(2.0**exponent, most.type)),
    )


def _reciprocal(divisor: ir.Value) -> ir.Value:
    """The hardware's estimate, after one step of Newton's method."""
    estimate = llvm.InlineAsmOp(divisor.type, [divisor], "rcp.approx.ftz.f32 $0, $1;", "=f,f").result
    error = math.fma(arith.negf(divisor), estimate, constant(1.0, divisor.type))
    return math.fma(estimate, error, estimate)


def _quotient(numerator: ir.Value, divisor: ir.Value, reciprocal: ir.Value) -> ir.Value:
    estimate = arith.mulf(numerator, reciprocal)
    return math.fma(reciprocal, math.fma(arith.negf(divisor), estimate, numerator), estimate)
