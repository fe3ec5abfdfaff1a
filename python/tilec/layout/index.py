"""Symbolic integers that know their range.

An `Index` is a constant plus a linear combination of atoms. Division and remainder split off all that they
can, so that neighbouring elements get indices that differ by a constant. With `t` in 0..127:

    (8 * t + 3) // 64  ==  t // 8
    (8 * t + 3) %  64  ==  8 * (t % 8) + 3

Contiguity, alignment and bounds are then read off the result. The integers are mathematical: nothing wraps,
and division rounds down. The same operators work on NumPy arrays, so one formula serves both to emit code
and to enumerate.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tilec.layout import intervals
from tilec.layout.intervals import Interval

#: The greatest `Index.size` to take from a program. Each step like `x ^ x >> 1` doubles it.
LARGEST_SIZE = 256
#: How many limits a proof may chain, as in `k < min(end, n) <= n`.
_LONGEST_PROOF = 4


@dataclass(frozen=True, eq=False)
class Variable:
    """An unknown in `low..high`. `source` is whatever its creator wants to find again."""

    source: Any
    low: int
    high: int
    #: Other indices that it is less than.
    limits: tuple[Index, ...] = ()

    def __repr__(self) -> str:
        return self.source if isinstance(self.source, str) else f"<{self.low}..{self.high}>"


class _Compound:
    """An atom that is computed from other indices."""

    @property
    def bounds(self) -> Interval:
        raise NotImplementedError

    @property
    def low(self) -> int:
        return self.bounds[0]

    @property
    def high(self) -> int:
        return self.bounds[1]


@dataclass(frozen=True)
class Field(_Compound):
    """`base // divisor % modulus`, or just the quotient if there is no modulus."""

    base: Index
    divisor: int
    modulus: int | None

    @cached_property
    def bounds(self) -> Interval:
        if self.modulus:
            return 0, self.modulus - 1
        return intervals.floor_divide(self.base.bounds, (self.divisor, self.divisor))


@dataclass(frozen=True)
class Xor(_Compound):
    """The exclusive or of two indices that are not negative."""

    left: Index
    right: Index

    @cached_property
    def bounds(self) -> Interval:
        return intervals.bits_up_to(max(self.left.high, self.right.high))


@dataclass(frozen=True, eq=False)
class Product(_Compound):
    """The product of two atoms. Products of the same factors are equal, in any order and grouping."""

    left: Index
    right: Index

    @cached_property
    def bounds(self) -> Interval:
        return intervals.multiply(self.left.bounds, self.right.bounds)

    @cached_property
    def _powers(self) -> frozenset[tuple[Atom, int]]:
        powers = collections.Counter[Atom]()
        for atom in (*self.left.terms, *self.right.terms):
            powers.update(dict(atom._powers) if isinstance(atom, Product) else {atom: 1})
        return frozenset(powers.items())

    def __hash__(self) -> int:
        return hash(self._powers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Product) and self._powers == other._powers


Atom = Variable | Field | Xor | Product


class Index:
    """`constant + sum(coefficient * atom)`. It is immutable, and compares by structure."""

    def __init__(self, constant: int = 0, terms: Mapping[Atom, int] | None = None) -> None:
        self.constant = constant
        self.terms = terms or {}

    @staticmethod
    def of(value: Index | Atom | int) -> Index:
        if isinstance(value, Index):
            return value
        if isinstance(value, int):
            return Index(value)
        return Index(value.low) if value.low == value.high else Index(0, {value: 1})

    @cached_property
    def low(self) -> int:
        return self.constant + sum(c * (atom.low if c > 0 else atom.high) for atom, c in self.terms.items())

    @cached_property
    def high(self) -> int:
        return self.constant + sum(c * (atom.high if c > 0 else atom.low) for atom, c in self.terms.items())

    @property
    def bounds(self) -> Interval:
        return self.low, self.high

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        found = (
            (atom,) if isinstance(atom, Variable) else variables_of(_operands(atom)) for atom in self.terms
        )
        return tuple(dict.fromkeys(itertools.chain.from_iterable(found)))

    @cached_property
    def size(self) -> int:
        """How many atoms it has when it is written out, which the cost of most operations follows."""
        inner = (index for atom in self.terms if not isinstance(atom, Variable) for index in _operands(atom))
        return len(self.terms) + sum(index.size for index in inner)

    @property
    def is_constant(self) -> bool:
        return not self.terms

    @property
    def varying(self) -> Index:
        """The index without its constant."""
        return Index(0, self.terms) if self.constant else self

    @property
    def multiple(self) -> int:
        """The greatest number known to divide the index; 0 if the index is 0."""
        return math.gcd(self.constant, *self.terms.values())

    def is_multiple_of(self, number: int) -> bool:
        return self.multiple % number == 0

    def fits(self, bits: int) -> bool:
        """Whether a signed integer of that width holds every value."""
        return -(1 << bits - 1) <= self.low and self.high < 1 << bits - 1

    def coefficient(self, variable: Variable) -> int | None:
        """The step of the index for each step of `variable`, or None if that is not constant."""
        if any(atom is not variable and variable in Index.of(atom).variables for atom in self.terms):
            return None
        return self.terms.get(variable, 0)

    def evaluate(self, value_of: Callable[[Variable], Any]) -> Any:
        """Replaces each variable by a number, a NumPy array or another index."""
        total: Any = self.constant
        for atom, coefficient in self.terms.items():
            if isinstance(atom, Variable):
                value = value_of(atom)
            elif isinstance(atom, Field):
                value = atom.base.evaluate(value_of) // atom.divisor
                value = value % atom.modulus if atom.modulus else value
            else:
                left, right = atom.left.evaluate(value_of), atom.right.evaluate(value_of)
                value = left ^ right if isinstance(atom, Xor) else left * right
            total = value * coefficient + total
        return total

    def substitute(self, values: Mapping[Variable, Index | int]) -> Index:
        if not any(variable in values for variable in self.variables):
            return self
        return Index.of(self.evaluate(lambda variable: Index.of(values.get(variable, variable))))

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.constant + other, self.terms) if other else self
        if not (self.terms and other.terms):
            return Index(self.constant + other.constant, self.terms or other.terms)
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            if total := terms.get(atom, 0) + coefficient:
                terms[atom] = total
            else:
                del terms[atom]
        return Index(self.constant + other.constant, terms)

    __radd__ = __add__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index | int) -> Index:
        return self + -other

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __mul__(self, other: Index | int) -> Index:
        if isinstance(other, Index):
            total = self * other.constant + other.varying * self.constant
            for (a, m), (b, n) in itertools.product(self.terms.items(), other.terms.items()):
                total += Index.of(Product(Index.of(a), Index.of(b))) * (m * n)
            return total
        if other in (0, 1):
            return self if other else Index()
        return Index(self.constant * other, {atom: c * other for atom, c in self.terms.items()})

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Index:
        if divisor == 1:
            return self
        quotient, rest = self._split(divisor)
        if rest.low // divisor == rest.high // divisor:
            return quotient + rest.low // divisor
        if factored := rest._factor(divisor):
            unit, units, _ = factored
            return quotient + units // (divisor // unit)
        if field := rest._as_field(divisor):
            whole = field.base // (field.divisor * divisor)
            return quotient + (whole % (field.modulus // divisor) if field.modulus else whole)
        return quotient + Index.of(Field(rest, divisor, None))

    def __mod__(self, modulus: int) -> Index:
        _, rest = self._split(modulus)
        if rest.low // modulus == rest.high // modulus:
            return rest - rest.low // modulus * modulus
        if factored := rest._factor(modulus):
            unit, units, small = factored
            return units % (modulus // unit) * unit + small
        if field := rest._as_field(modulus):
            return Index.of(Field(field.base, field.divisor, modulus))
        return Index.of(Field(rest, 1, modulus))

    def __xor__(self, other: Index | int) -> Index:
        other = Index.of(other)
        if self.is_constant and other.is_constant:
            return Index(self.constant ^ other.constant)
        if 0 in (self, other):
            return self + other
        common = math.gcd(self.varying.multiple, other.varying.multiple)
        if (unit := common & -common) > 1:
            return (self // unit ^ other // unit) * unit + (self.constant % unit ^ other.constant % unit)
        return Index.of(Xor(self, other))

    __rxor__ = __xor__

    def _split(self, unit: int) -> tuple[Index, Index]:
        """`(q, r)` such that `self == unit * q + r`, with as much in `q` as divides exactly."""
        whole = {atom: c // unit for atom, c in self.terms.items() if c % unit == 0}
        rest = {atom: c for atom, c in self.terms.items() if c % unit} if whole else self.terms
        return Index(self.constant // unit, whole), Index(self.constant % unit, rest)

    def _factor(self, divisor: int) -> tuple[int, Index, Index] | None:
        """`(u, q, r)` such that `self == u * q + r` and `0 <= r < u`, for a factor `u > 1` of `divisor`."""
        units = sorted({math.gcd(divisor, c) for c in self.terms.values()}, reverse=True)
        for unit in itertools.accumulate(units, math.gcd):
            if unit > 1:
                whole, small = self._split(unit)
                if small.low >= 0 and small.high < unit:
                    return unit, whole, small
        return None

    def _as_field(self, divisor: int) -> Field | None:
        """The index itself, if it is one field that `divisor` cuts cleanly."""
        if self.constant or len(self.terms) != 1:
            return None
        ((atom, coefficient),) = self.terms.items()
        if coefficient == 1 and isinstance(atom, Field) and (atom.modulus or 0) % divisor == 0:
            return atom
        return None

    @cached_property
    def _hash(self) -> int:
        return hash((self.constant, frozenset(self.terms.items()))) if self.terms else hash(self.constant)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Index):
            return self.constant == other.constant and self.terms == other.terms
        return not self.terms and self.constant == other

    def __repr__(self) -> str:
        return " + ".join([*(f"{c} * {atom}" for atom, c in self.terms.items()), str(self.constant)])


def _operands(atom: Field | Xor | Product) -> tuple[Index, ...]:
    return (atom.base,) if isinstance(atom, Field) else (atom.left, atom.right)


def atoms_of(indices: Iterable[Index]) -> Iterator[Atom]:
    """The atoms at every depth, each after those within it."""
    for atom in (atom for index in indices for atom in index.terms):
        yield from () if isinstance(atom, Variable) else atoms_of(_operands(atom))
        yield atom


def variables_of(indices: Iterable[Index]) -> tuple[Variable, ...]:
    return tuple(dict.fromkeys(variable for index in indices for variable in index.variables))


def flatten(coordinates: Sequence[Any], shape: Sequence[int]) -> Any:
    """The row-major position of `coordinates`."""
    position: Any = 0
    for coordinate, extent in zip(coordinates, shape, strict=True):
        position = coordinate + position * extent
    return position


def unflatten(position: Any, shape: Sequence[int]) -> tuple[Any, ...]:
    """The inverse of `flatten`. A position past the end overflows the first dimension."""
    coordinates = []
    for extent in reversed(shape[1:]):
        coordinates.append(position % extent)
        position = position // extent
    return (position, *reversed(coordinates)) if shape else ()


#: A condition: that every one of these indices is at least zero.
Guard = tuple[Index, ...]
ALWAYS: Guard = ()
NEVER: Guard = (Index(-1),)


def guard(bounds: Iterable[Index]) -> Guard:
    """The condition that all `bounds` are at least zero, in lowest terms.

    Elements that pass or fail together thus get equal guards: `8 * t + 3 < 1000` becomes `t <= 124`.
    """
    tightest: dict[Index, int] = {}
    for bound in bounds:
        if bound.high < 0:
            return NEVER
        if bound.low < 0 and not _follows_from_limits(bound):
            bound //= bound.varying.multiple
            tightest[bound.varying] = min(bound.constant, tightest.get(bound.varying, bound.constant))
    return tuple(varying + constant for varying, constant in tightest.items())


def _follows_from_limits(bound: Index, steps: int = _LONGEST_PROOF) -> bool:
    """Whether `bound` is at least zero even with its variables at their limits, as `n - 1 - block` is."""
    if bound.low >= 0 or not steps:
        return bound.low >= 0
    for atom, step in bound.terms.items():
        if step < 0 and (largest := _largest_values(atom)):
            rest = bound - Index.of(atom) * step
            if any(_follows_from_limits(rest + each * step, steps - 1) for each in largest):
                return True
    return False


def _largest_values(atom: Atom) -> list[Index]:
    if isinstance(atom, Field) and atom.modulus is None and not atom.base.constant:
        ((inner, step), *others) = atom.base.terms.items()
        return [] if others or step != 1 else [each // atom.divisor for each in _largest_values(inner)]
    return [limit - 1 for limit in atom.limits] if isinstance(atom, Variable) else []


def within(coordinates: Sequence[Index], shape: Sequence[Index | int]) -> Guard:
    pairs = zip(coordinates, shape, strict=True)
    return guard(bound for at, extent in pairs for bound in (at, extent - at - 1))
