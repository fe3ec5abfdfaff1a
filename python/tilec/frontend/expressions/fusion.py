"""Decides which products are fused with a sum. It looks at nothing but the expression.

    a * b + c        ->  fma(a, b, c)
    c - a * b        ->  fma(-a, b, c)
    a * b - c * d    ->  fma(a, b, -(c * d))

No later stage fuses or separates these, so an expression has the same bits wherever it is written.
"""

from __future__ import annotations

from typing import Any

from tilec.frontend.expressions.folding import negated
from tilec.frontend.expressions.lifting import lanewise
from tilec.frontend.expressions.values import Operation, Scalar


def fused(node: Operation) -> Scalar | None:
    """The fma that computes `node`, if it is a sum or a difference of floats with a product for a term."""
    if node.name not in ("add", "sub"):
        return None
    left, right = node.operands
    is_difference = node.name == "sub"
    if factors := _factors(left):
        return Operation("math.fma", node.dtype, *factors, negated(right) if is_difference else right)
    if factors := _factors(right, is_negated=is_difference):
        return Operation("math.fma", node.dtype, *factors, left)
    return None


@lanewise
def unfused(value: Any) -> Any:
    """The same number, which no sum takes for a product."""
    return Operation("rounded", value.dtype, value) if _factors(value) else value


def _factors(term: Any, is_negated: bool = False) -> tuple[Scalar, Scalar] | None:
    while isinstance(term, Operation) and term.name == "neg":
        term, is_negated = term.operands[0], not is_negated
    is_product = isinstance(term, Operation) and term.name == "mul"
    if not is_product or not term.dtype.is_float or term.dtype.bits < 16:
        return None
    a, b = term.operands
    return negated(a) if is_negated else a, b
