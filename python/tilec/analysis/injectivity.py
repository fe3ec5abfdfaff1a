"""Proves that iterations which reach the same element agree in some of their loop variables.

Two iterations with equal coordinates give each coordinate the same value, and more follows from that:

- In `64 * i + j` with `j < 64`, the first term outweighs the rest, so both terms agree.
- If `e // n` and `e % n` agree, so does `e`.
- If `i ^ stride` agrees, so does `i`.

`n * i + j` needs `n >= 64`, which only the running kernel can tell. The proof may make such assumptions.
"""

from __future__ import annotations

import collections
import random
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tilec._mlir import ir
from tilec.analysis.facts import divisor_of_remainder
from tilec.analysis.indices import INT32_LIMITS, Indices
from tilec.ir.scalars import constant_value
from tilec.ir.walk import is_produced_by
from tilec.layout.index import Atom, Field, Index, Product, Variable, Xor


class _Digit(NamedTuple):
    """`base % high // low`, without the remainder if there is no `high`."""

    base: Index
    low: Index
    high: Index | None


class Agreement:
    """What two iterations agree in, given that they agree in `coordinates`.

    `varies` tells the variables that may differ between iterations. `extents` has the run-time extents of
    the loop's own. `may_assume` tells the bounds that the proof may take to be at least zero.
    """

    def __init__(
        self,
        coordinates: Sequence[Index],
        indices: Indices,
        varies: Callable[[Variable], bool],
        extents: Mapping[Variable, Index],
        may_assume: Callable[[Index], bool] = lambda bound: False,
    ) -> None:
        self._indices, self._varies, self._extents, self._may_assume = indices, varies, extents, may_assume
        self.atoms: dict[Atom, None] = {}
        self.assumptions: list[Index] = []
        # Divisors such as `m * n` and `n * m` are compared by their values at a random point.
        numbers = random.Random(0)
        self._point: dict[Variable, int] = collections.defaultdict(lambda: numbers.getrandbits(64))
        self._sums = dict.fromkeys(coordinates)
        progress = None
        while progress != (progress := (len(self.atoms), len(self._sums))):
            for total in list(self._sums):
                self._split(total)
            self._join_digits()

    def _is_uniform(self, index: Index) -> bool:
        return not any(map(self._varies, index.variables))

    def _split(self, total: Index) -> None:
        """Takes terms off the top of a sum for as long as each outweighs all that is left."""
        weights: dict[Atom, Index] = collections.defaultdict(Index)
        for term, coefficient in total.terms.items():
            atom, weight = self._factor(term)
            if atom not in self.atoms and not self._is_uniform(Index.of(atom)):
                weights[atom] += weight * coefficient
        terms = [(atom, -each if self._value(each) < 0 else each) for atom, each in weights.items()]
        terms.sort(key=lambda term: self._value(term[1]))
        while terms:
            atom, weight = terms.pop()
            reach = sum((each * self._span(other) for other, each in terms), Index())
            needed = [bound for bound in (weight - reach - 1, *(each for _, each in terms)) if bound.low < 0]
            if not all(bound.high >= 0 and self._may_assume(bound) for bound in needed):
                return
            self.assumptions += needed
            self._learn(atom)

    def _factor(self, atom: Atom) -> tuple[Atom, Index]:
        """`atom` as the product of one that may vary and a uniform weight."""
        if isinstance(atom, Product):
            for weight, rest in ((atom.left, atom.right), (atom.right, atom.left)):
                if self._is_uniform(weight) and (inner := _as_atom(rest)) is not None:
                    inner, more = self._factor(inner)
                    return inner, weight * more
        return atom, Index(1)

    def _span(self, atom: Atom) -> Index:
        """How far two of its values can be apart."""
        if isinstance(atom, Variable):
            if atom in self._extents:
                return self._extents[atom] - 1
            division = _as_division(atom, self._indices)
            if division and division.high is not None and self._is_uniform(division.high):
                return division.high - 1
        return Index(atom.high - atom.low)

    def _learn(self, atom: Atom) -> None:
        self.atoms[atom] = None
        if isinstance(atom, Xor):
            for known, other in ((atom.left, atom.right), (atom.right, atom.left)):
                if self._is_uniform(known):
                    self._sums[other] = None
        elif isinstance(atom, Variable) and (inner := _unsaturated(atom.source)) is not None:
            self._sums[self._indices.of(inner)] = None

    def _join_digits(self) -> None:
        """A number agrees if digits that reach from its bottom to its top do."""
        digits = [digit for atom in self.atoms if (digit := self._digit(atom))]
        for base in dict.fromkeys(digit.base for digit in digits):
            above = {self._value(each.low): each.high for each in digits if each.base == base}
            reached: Index | None = Index(1)
            while reached is not None and self._value(reached) in above:
                reached = above.pop(self._value(reached))
            if reached is None or reached.low > base.high - base.low:
                self._sums[base] = None

    def _digit(self, atom: Atom | None) -> _Digit | None:
        if isinstance(atom, Field):
            high = Index(atom.divisor * atom.modulus) if atom.modulus else None
            digit: _Digit | None = _Digit(atom.base, Index(atom.divisor), high)
        elif isinstance(atom, Variable) and (inner := _unsaturated(atom.source)) is not None:
            return self._digit(_as_atom(self._indices.of(inner)))
        else:
            digit = _as_division(atom, self._indices) if isinstance(atom, Variable) else None
        if digit is None or not all(self._is_uniform(each) for each in digit[1:] if each is not None):
            return None
        if (outer := self._digit(_as_atom(digit.base))) is None:
            return digit
        high = outer.high if digit.high is None else outer.low * digit.high
        if high is not None and outer.high is not None and self._value(outer.high) % self._value(high):
            return digit
        return _Digit(outer.base, outer.low * digit.low, high)

    def _value(self, index: Index) -> int:
        return int(index.evaluate(self._point.__getitem__)) or 1


def _as_atom(index: Index) -> Atom | None:
    return next(iter(index.terms)) if not index.constant and [*index.terms.values()] == [1] else None


def _as_division(variable: Variable, indices: Indices) -> _Digit | None:
    """A quotient or a remainder whose divisor is known only at run time, which no `Index` can hold."""
    value = variable.source
    if not isinstance(value, ir.Value):
        return None
    if is_produced_by(value, "arith.floordivsi", "arith.divsi", "arith.divui"):
        return _Digit(indices.of(value.owner.lhs), indices.of(value.owner.rhs), None)
    if is_produced_by(value, "arith.remsi", "arith.remui"):
        return _Digit(indices.of(value.owner.lhs), Index(1), indices.of(value.owner.rhs))
    if is_produced_by(value, "arith.subi") and (divisor := divisor_of_remainder(value.owner)) is not None:
        return _Digit(indices.of(value.owner.lhs), Index(1), indices.of(divisor))
    return None


def _unsaturated(value: object) -> ir.Value | None:
    """The 64-bit integer that `value` brings into 32 bits. No element is at the limits that it may hit."""
    if not isinstance(value, ir.Value):
        return None
    if is_produced_by(value, *INT32_LIMITS):
        return value.owner.lhs if constant_value(value.owner.rhs) == INT32_LIMITS[value.owner.name] else None
    wide = value.owner.operands[0] if is_produced_by(value, "arith.trunci") else value
    is_remainder = is_produced_by(wide, "arith.subi") and divisor_of_remainder(wide.owner) is not None
    return wide if wide != value and is_remainder else None
