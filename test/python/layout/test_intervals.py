"""Interval arithmetic, against the same operations on every pair of values."""

import itertools
import operator

import pytest

from tilec.layout import intervals

SIGNED = list(itertools.combinations_with_replacement((-9, -4, -1, 0, 1, 3, 8), 2))
COUNTS = list(itertools.combinations_with_replacement(range(4), 2))


def results(function, a, b):
    pairs = itertools.product(range(a[0], a[1] + 1), range(b[0], b[1] + 1))
    return [function(x, y) for x, y in pairs if y or function not in (operator.floordiv, operator.mod)]


@pytest.mark.parametrize(
    ("rule", "function", "seconds"),
    [
        (intervals.add, operator.add, SIGNED),
        (intervals.subtract, operator.sub, SIGNED),
        (intervals.multiply, operator.mul, SIGNED),
        (intervals.minimum, min, SIGNED),
        (intervals.maximum, max, SIGNED),
        (intervals.floor_divide, operator.floordiv, [each for each in SIGNED if each[0] > 0]),
        (intervals.shift_left, operator.lshift, COUNTS),
        (intervals.shift_right, operator.rshift, COUNTS),
    ],
)
def test_monotonic_operations_get_exact_bounds(rule, function, seconds):
    for a, b in itertools.product(SIGNED, seconds):
        values = results(function, a, b)
        assert rule(a, b) == (min(values), max(values)), (a, b)


@pytest.mark.parametrize(
    ("rule", "function"),
    [
        (intervals.floor_divide, operator.floordiv),
        (intervals.floor_mod, operator.mod),
        (intervals.bitwise_and, operator.and_),
        (intervals.bitwise_or, operator.or_),
        (intervals.bitwise_or, operator.xor),
    ],
)
def test_other_bounds_hold_every_result(rule, function):
    for a, b in itertools.product(SIGNED, SIGNED):
        if (bounds := rule(a, b)) is None:
            assert a[0] < 0 or b[0] <= 0, "natural numbers always have bounds"
        else:
            assert all(bounds[0] <= value <= bounds[1] for value in results(function, a, b)), (a, b)
