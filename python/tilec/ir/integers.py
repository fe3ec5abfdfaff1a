"""Writes formulas over natural numbers with Python's operators, and folds what is constant."""

from __future__ import annotations

import operator
from collections.abc import Callable

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.ir.scalars import constant, constant_value, convert, i32


class Integer:
    """A number that is known now, or is built at the current insertion point. A comparison gives 0 or 1.

    A known one takes the width of what it is combined with.
    """

    def __init__(self, source: Integer | ir.Value | int) -> None:
        held = source._held if isinstance(source, Integer) else source
        number = held if isinstance(held, int) else constant_value(held)
        self._held: ir.Value | int = held if number is None else int(number)

    @property
    def known(self) -> int | None:
        """Its value, if that is a constant."""
        return self._held if isinstance(self._held, int) else None

    @property
    def value(self) -> ir.Value:
        """Its value in the IR. A known one is an `i32`."""
        return i32(self._held) if isinstance(self._held, int) else self._held

    @property
    def wide(self) -> Integer:
        """The same number in 64 bits."""
        return self._resized(64)

    @property
    def narrow(self) -> Integer:
        """The same number in 32 bits, which have to hold it."""
        return self._resized(32)

    @property
    def test(self) -> ir.Value:
        """The `i1` that says whether it is other than zero."""
        return arith.cmpi(arith.CmpIPredicate.ne, self.value, i32(0))

    def __add__(self, other: Integer | int) -> Integer:
        return self._apply(operator.add, arith.addi, other)

    def __sub__(self, other: Integer | int) -> Integer:
        return self._apply(operator.sub, arith.subi, other)

    def __mul__(self, other: Integer | int) -> Integer:
        return self._apply(operator.mul, arith.muli, other)

    def __floordiv__(self, other: Integer | int) -> Integer:
        return self._apply(operator.floordiv, arith.divui, other)

    def __mod__(self, other: Integer | int) -> Integer:
        return self._apply(operator.mod, arith.remui, other)

    def __lt__(self, other: Integer | int) -> Integer:
        def build(a: ir.Value, b: ir.Value) -> ir.Value:
            return arith.extui(a.type, arith.cmpi(arith.CmpIPredicate.slt, a, b))

        return self._apply(operator.lt, build, other)

    def __gt__(self, other: Integer | int) -> Integer:
        return Integer(other) < self

    def __bool__(self) -> bool:
        raise TypeError("an Integer may not be known until run time; use `choose` or `known`")

    def at_most(self, other: Integer | int) -> Integer:
        """The smaller of the two."""
        return self._apply(min, arith.minsi, other)

    def at_least(self, other: Integer | int) -> Integer:
        """The larger of the two."""
        return self._apply(max, arith.maxsi, other)

    def ceildiv(self, other: Integer | int) -> Integer:
        """The quotient, rounded up."""
        return (self + other - 1) // other

    def choose(self, chosen: Integer | int, otherwise: Integer | int) -> Integer:
        """`otherwise` if it is zero, and else `chosen`."""
        first, second = Integer(chosen), Integer(otherwise)
        if self.known is not None or first.known == second.known is not None:
            return first if self.known else second
        return Integer(arith.select(self.test, first.value, second.value))

    def _resized(self, bits: int) -> Integer:
        held = self._held
        return (
            self
            if isinstance(held, int)
            else Integer(convert(held, held.type, ir.IntegerType.get_signless(bits)))
        )

    def _apply(
        self,
        fold: Callable[[int, int], int],
        build: Callable[[ir.Value, ir.Value], ir.Value],
        other: Integer | int,
    ) -> Integer:
        right = Integer(other)
        if self.known is not None and right.known is not None:
            return Integer(int(fold(self.known, right.known)))
        pair = self._held, right._held
        type = next(each.type for each in pair if not isinstance(each, int))
        return Integer(build(*(constant(each, type) if isinstance(each, int) else each for each in pair)))
