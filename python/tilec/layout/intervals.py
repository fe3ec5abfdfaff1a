"""Interval arithmetic: the bounds of an integer operation's result, from the bounds of its operands.

An interval is `(least, greatest)`, with both ends included:

    multiply((-2, 3), (4, 5))     ==  (-10, 15)
    floor_mod((0, 100), (8, 8))   ==  (0, 7)

The integers are mathematical, so a caller whose values may wrap checks the result against their type. An
operation gives None if it can bound nothing for those operands. The front end applies these rules to its
expressions, `analysis.indices` to ops, and `Index` to its atoms.
"""

from __future__ import annotations

Interval = tuple[int, int]


def covers(outer: Interval, inner: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def hull(*values: int) -> Interval:
    return min(values), max(values)


def union(a: Interval, b: Interval) -> Interval:
    """The bounds of a value that may be either operand, as a `select` is."""
    return hull(*a, *b)


def add(a: Interval, b: Interval) -> Interval:
    return a[0] + b[0], a[1] + b[1]


def subtract(a: Interval, b: Interval) -> Interval:
    return a[0] - b[1], a[1] - b[0]


def multiply(a: Interval, b: Interval) -> Interval:
    return hull(a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1])


def floor_divide(a: Interval, b: Interval) -> Interval:
    """A division by zero has no defined result, so the bounds hold for the other divisors."""
    if b[0] > 0:
        return hull(a[0] // b[0], a[0] // b[1], a[1] // b[0], a[1] // b[1])
    return hull(0, *a) if b[0] == 0 else hull(*a, -a[0], -a[1])


def floor_mod(a: Interval, b: Interval) -> Interval | None:
    if b[0] <= 0:
        return None
    return 0, (min(a[1], b[1] - 1) if a[0] >= 0 else b[1] - 1)


def shift_left(a: Interval, count: Interval) -> Interval:
    """`count` is not negative."""
    return multiply(a, (1 << count[0], 1 << count[1]))


def shift_right(a: Interval, count: Interval) -> Interval:
    """`count` is not negative."""
    return floor_divide(a, (1 << count[0], 1 << count[1]))


def minimum(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), min(a[1], b[1])


def maximum(a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), max(a[1], b[1])


def bitwise_and(a: Interval, b: Interval) -> Interval | None:
    limits = [greatest for least, greatest in (a, b) if least >= 0]
    return (0, min(limits)) if limits else None


def bitwise_or(a: Interval, b: Interval) -> Interval | None:
    """It also bounds an exclusive or."""
    return None if min(a[0], b[0]) < 0 else bits_up_to(max(a[1], b[1]))


def bits_up_to(greatest: int) -> Interval:
    """The natural numbers that have no more bits than `greatest`."""
    return 0, (1 << greatest.bit_length()) - 1
