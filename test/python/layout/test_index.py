"""Symbolic indices, against the same formulas on arrays of every value of their variables."""

import operator
import random

import numpy as np
import pytest

from tilec.layout.index import ALWAYS, NEVER, Index, Variable, flatten, guard, unflatten, within

X, Y, Z = Variable("x", 0, 31), Variable("y", -5, 6), Variable("z", 2, 5)
GRID = dict(zip((X, Y, Z), np.mgrid[0:32, -5:7, 2:6], strict=True))
NUMBERS = (2, 3, 4, 5, 6, 8, 12, 16, 32, 64)


def values(index, grid=GRID):
    return np.broadcast_to(index.evaluate(grid.__getitem__), GRID[X].shape)


def formula(rng, depth=4):
    """A random index, and its values as NumPy computes them."""
    if depth == 0:
        variable = rng.choice((X, X, Y, Z))
        return Index.of(variable), GRID[variable]
    index, array = formula(rng, depth - 1)
    if rng.random() < 0.35:
        other, other_array = formula(rng, rng.randrange(min(depth, 3)))
        is_natural = min(index.low, other.low) >= 0
        apply = rng.choice(
            [operator.add, operator.add, operator.sub, operator.xor if is_natural else operator.mul]
        )
        return apply(index, other), apply(array, other_array)
    apply = rng.choice([operator.add, operator.mul, operator.floordiv, operator.mod])
    number = rng.choice(NUMBERS) * (rng.choice((1, 1, -1)) if apply in (operator.add, operator.mul) else 1)
    return apply(index, number), apply(array, number)


@pytest.fixture(scope="module")
def formulas():
    rng = random.Random(0)
    return [formula(rng, rng.randint(1, 6)) for _ in range(3000)]


def holds(condition):
    return np.all([np.ones(GRID[X].shape, bool), *(values(bound) >= 0 for bound in condition)], axis=0)


def test_simplifying_keeps_the_value(formulas):
    for index, array in formulas:
        assert (values(index) == array).all(), index


def test_range_and_multiple_hold_for_every_value(formulas):
    for index, array in formulas:
        assert index.low <= array.min() and array.max() <= index.high, index
        assert not (array % index.multiple if index.multiple else array).any(), index


def test_coefficient_is_the_step(formulas):
    for index, array in formulas:
        for axis, variable in enumerate(GRID):
            if (step := index.coefficient(variable)) is not None:
                assert (np.diff(array, axis=axis) == step).all(), index
            assert variable in index.variables or step == 0


def test_substitution_composes(formulas):
    for (index, _), (inner, array) in zip(formulas[:1000], formulas[1000:2000], strict=True):
        substituted = index.substitute({X: inner % 32, Z: 3})
        expected = values(index, GRID | {X: array % 32, Z: 3})
        assert (values(substituted) == expected).all(), (index, inner)
        assert substituted.low <= expected.min() and expected.max() <= substituted.high


def test_a_guard_means_what_its_bounds_do(formulas):
    for (a, a_values), (b, b_values) in zip(formulas[:1000], formulas[1000:2000], strict=True):
        assert (holds(guard([a, b, a - 3])) == ((a_values >= 3) & (b_values >= 0))).all(), (a, b)
        assert (holds(within([a], [b])) == ((a_values >= 0) & (a_values < b_values))).all(), (a, b)


def test_ranges_decide_guards():
    x = Index.of(X)
    assert within([x], [32]) == ALWAYS
    assert within([x + 32], [32]) == NEVER
    assert within([x], [31]) == (30 - x,)


def test_neighbours_share_their_guard_and_differ_by_constants():
    x = Index.of(X)
    assert {within([8 * x + each], [200]) for each in range(8)} == {(24 - x,)}
    assert (8 * x + 3) // 64 == x // 8
    assert (8 * x + 3) % 64 == 8 * (x % 8) + 3


def test_equal_indices_hash_alike():
    x, y = Index.of(X), Index.of(Y)
    assert len({x + y, y + x, 2 * x + y - x}) == 1
    assert len({x - x + 4, Index.of(Variable("fixed", 4, 4)), 4}) == 1


def test_fits_is_exact_at_both_ends():
    x = Index.of(X)
    assert (x + 96).fits(8) and not (x + 97).fits(8)
    assert (x - 128).fits(8) and not (x - 129).fits(8)


@pytest.mark.parametrize("shape", [(32,), (4, 8), (3, 5, 3), (8, 1, 4)])
def test_unflatten_is_row_major_and_flatten_undoes_it(shape):
    coordinates = unflatten(Index.of(X), shape)
    assert np.array_equal([values(each) for each in coordinates], np.unravel_index(GRID[X], shape))
    assert (values(flatten(coordinates, shape)) == GRID[X]).all()


def test_products_are_equal_in_any_order_and_grouping():
    a, b, c = (Index.of(Variable(name, -3, 9)) for name in "abc")
    assert (a * b + 5) * c - a * (c * b) == 5 * c
    assert a * a * b != a * b * b
