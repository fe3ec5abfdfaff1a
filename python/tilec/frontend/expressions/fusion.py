"""Decides which products are fused with a sum. It looks at nothing but the expression.

    a * b + c        ->  fma(a, b, c)
    c - a * b        ->  fma(-a, b, c)
    a * b - c * d    ->  fma(a, b, -(c * d))

No later stage fuses or separates these, so an expression has the same bits wherever it is written.
"""

from __future__ import annotations

from tilec.frontend.expressions.arithmetic import unary
from tilec.frontend.expressions.values import Operation, Scalar


def fused(node: Operation) -> Scalar | None:
    """The fma that computes `node`, if it is a sum or a difference of floats with a product for a term."""
    if node.name not in ("add", "sub") or not node.dtype.is_float or node.dtype.bits < 16:
        return None
    left, right = node.operands
    right = unary("neg", right) if node.name == "sub" else right
    for product, addend in ((left, right), (right, left)):
        if factors := _factors(product):
            return Operation("math.fma", node.dtype, *factors, addend)
    return None


def unfused(value: Scalar) -> Scalar:
    """The same number, which no sum takes for a product."""
    return Operation("rounded", value.dtype, value) if _factors(value) else value


def _factors(term: Scalar) -> tuple[Scalar, Scalar] | None:
    is_negated = False
    while isinstance(term, Operation) and term.name == "neg":
        term, is_negated = term.operands[0], not is_negated
    if not (isinstance(term, Operation) and term.name == "mul"):
        return None
    a, b = term.operands
    return unary("neg", a) if is_negated else a, b
