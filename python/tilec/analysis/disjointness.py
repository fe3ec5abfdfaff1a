"""Proves that two statements touch different parts of a buffer, as `s[k % 2]` and `s[1 - k % 2]` do."""

from __future__ import annotations

import math

import numpy as np

from tilec._mlir import ir
from tilec.analysis.accesses import ELEMENT_OPS, Access
from tilec.analysis.indices import Indices
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import locate_element
from tilec.ir.walk import is_defined_in
from tilec.layout.index import Field, Index, Variable, Xor, variables_of

_MOST_POINTS = 1024


class Disjointness:
    """It holds for any threads, within one run of the block that has both statements."""

    def __init__(self, kernel: ir.OpView) -> None:
        self._indices, self._uniformity = Indices(kernel), Uniformity(kernel)

    def are_apart(self, first: Access, second: Access, statement: ir.OpView) -> bool:
        """`second` is within `statement`, and `first` is in another statement of that block."""
        if not all(_is_element_of_base(access) for access in (first, second)):
            return False
        a, b = (locate_element(access.op, self._indices) for access in (first, second))
        if a.remap is not None or b.remap is not None:
            return False
        # What differs between threads, or in time, may have another value in the second.
        others = {
            each: Index.of(Variable(None, each.low, each.high))
            for each in variables_of(b.coordinates)
            if not isinstance(each.source, ir.Value)
            or is_defined_in(each.source, statement)
            or self._uniformity.varies(each.source)
        }
        pairs = zip(a.coordinates, b.coordinates, strict=True)
        return any(_is_never_zero(one - other.substitute(others)) for one, other in pairs)


def _is_element_of_base(access: Access) -> bool:
    is_same_width = access.view.type.element_type.width == access.base.type.element_type.width
    return access.op.name in ELEMENT_OPS and is_same_width


def _is_never_zero(index: Index) -> bool:
    if index.low > 0 or index.high < 0:
        return True
    if len(index.variables) != 1:
        return False
    (variable,) = index.variables
    count = min(variable.high - variable.low + 1, _period(index))
    return count <= _MOST_POINTS and bool(np.all(index.evaluate(lambda _: variable.low + np.arange(count))))


def _period(index: Index) -> float:
    """After how many values of its one variable the index is sure to repeat."""
    periods: list[float] = []
    for atom in index.terms:
        if isinstance(atom, Xor):
            periods += (_period(atom.left), _period(atom.right))
        elif (
            isinstance(atom, Field) and atom.modulus and all(isinstance(a, Variable) for a in atom.base.terms)
        ):
            periods.append(atom.divisor * atom.modulus)
        else:
            return math.inf
    return math.inf if math.inf in periods else math.lcm(*map(int, periods))
