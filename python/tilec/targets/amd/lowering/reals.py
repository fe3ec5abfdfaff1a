"""Emitted f64 values with Python's operators, so that formulas read as formulas."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.ir.scalars import constant


@dataclass(frozen=True)
class Real:
    """Each operator rounds once, and is never fused. A comparison gives an i1, which is false for NaN."""

    value: ir.Value

    def __add__(self, other: Real | float) -> Real:
        return apply("arith.addf", self, other)

    def __sub__(self, other: Real | float) -> Real:
        return apply("arith.subf", self, other)

    def __rsub__(self, other: float) -> Real:
        return apply("arith.subf", other, self)

    def __mul__(self, other: Real | float) -> Real:
        return apply("arith.mulf", self, other)

    def __truediv__(self, other: Real | float) -> Real:
        return apply("arith.divf", self, other)

    def __rtruediv__(self, other: float) -> Real:
        return apply("arith.divf", other, self)

    def __neg__(self) -> Real:
        return apply("arith.negf", self)

    def __abs__(self) -> Real:
        return apply("math.absf", self)

    def __lt__(self, other: Real | float) -> ir.Value:
        return arith.cmpf(arith.CmpFPredicate.OLT, self.value, _emitted(other))

    def __gt__(self, other: Real | float) -> ir.Value:
        return arith.cmpf(arith.CmpFPredicate.OGT, self.value, _emitted(other))

    def equals(self, other: Real | float) -> ir.Value:
        return arith.cmpf(arith.CmpFPredicate.OEQ, self.value, _emitted(other))

    __radd__, __rmul__ = __add__, __mul__


@dataclass(frozen=True)
class Pair:
    """The number `high + low`, which has twice the precision of f64. `low` is far the smaller."""

    high: Real
    low: Real

    @staticmethod
    def sum(a: Real, b: Real) -> Pair:
        """It is exact."""
        total = a + b
        part = total - a
        return Pair(total, (a - (total - part)) + (b - part))

    @staticmethod
    def product(a: Real, b: Real) -> Pair:
        """It is exact, unless it overflows or underflows."""
        product = a * b
        return Pair(product, fma(a, b, -product))

    def __add__(self, other: Pair) -> Pair:
        total = Pair.sum(self.high, other.high)
        return Pair.sum(total.high, total.low + self.low + other.low)

    def __mul__(self, other: Pair) -> Pair:
        product = Pair.product(self.high, other.high)
        return Pair(product.high, fma(self.high, other.low, fma(self.low, other.high, product.low)))


def real(x: float) -> Real:
    return Real(_emitted(x))


def _emitted(x: Real | float) -> ir.Value:
    return x.value if isinstance(x, Real) else constant(float(x), ir.F64Type.get())


def apply(name: str, *operands: Real | float) -> Real:
    return Real(ir.Operation.create(name, [ir.F64Type.get()], [*map(_emitted, operands)]).result)


def where(condition: ir.Value, chosen: Real | float, otherwise: Real | float) -> Real:
    return Real(arith.select(condition, _emitted(chosen), _emitted(otherwise)))


def sqrt(x: Real) -> Real:
    return apply("math.sqrt", x)


def nearest(x: Real) -> Real:
    return apply("math.roundeven", x)


def is_odd(n: Real) -> ir.Value:
    return abs(n - 2 * nearest(n * 0.5)).equals(1)


def copysign(magnitude: Real | float, sign: Real) -> Real:
    return apply("math.copysign", magnitude, sign)


def fma(a: Real | float, b: Real | float, c: Real | float) -> Real:
    return apply("math.fma", a, b, c)


def clamp(x: Real, low: float, high: float) -> Real:
    """NaN stays NaN."""
    return where(x < low, low, where(x > high, high, x))


def polynomial(x: Real, coefficients: Sequence[float]) -> Real:
    """The constant term comes first."""
    total = real(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def power_of_two(n: Real) -> Real:
    """For a whole number from -1022 to 1023. The sum has the biased exponent in its lowest bits."""
    i64 = ir.IntegerType.get_signless(64)
    bits = arith.bitcast(i64, (n + (2.0**52 + 1023)).value)
    return Real(arith.bitcast(n.value.type, arith.shli(bits, constant(52, i64))))


def exponent(x: Real) -> Real:
    """The whole part of the binary logarithm of a positive normal number."""
    i32, i64 = ir.IntegerType.get_signless(32), ir.IntegerType.get_signless(64)
    field = arith.trunci(i32, arith.shrui(arith.bitcast(i64, x.value), constant(52, i64)))
    return Real(arith.sitofp(x.value.type, field)) - 1023
