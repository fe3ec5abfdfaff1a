"""A tape gives what Python would for other inputs, or declines them."""

import itertools
import operator
import random

import pytest

from tilec.runtime.arguments.tape import Tape

EDGES = [sign * 2**bits + step for sign in (1, -1) for bits in (0, 31, 63, 64, 126) for step in (-1, 0, 1)]
EDGES += [-(2**127), 2**127 - 1]
OPERATORS = "add sub mul floordiv mod lshift rshift and_ or_ xor eq ne lt le gt ge"


def any_word(rng):
    """An edge, a small number, or a number of any width."""
    limit = 2 ** rng.randrange(128)
    return rng.choice([rng.choice(EDGES), rng.randint(-200, 200), rng.randrange(-limit, limit)])


def recorded(function, *inputs):
    """A function like `function`, that gives None where the tape declines."""
    tape = Tape(inputs)
    result, native = tape.register(function(*tape.inputs)), tape.finish()
    return lambda *others: (registers := native.run(list(others))) and registers[result]


def check_operator(name, a, b):
    function = getattr(operator, name)
    try:
        expected = None if name == "lshift" and b >= 127 else function(a, b)
    except (ZeroDivisionError, ValueError, OverflowError):
        expected = None
    fits = expected is not None and -(2**127) <= expected < 2**127
    assert recorded(function, 7, 3)(a, b) == (expected if fits else None)


@pytest.mark.parametrize("name", OPERATORS.split())
def test_an_operator_is_pythons_wherever_the_result_fits(name):
    rng = random.Random(name)
    for _ in range(300):
        check_operator(name, any_word(rng), any_word(rng))


@pytest.mark.parametrize("name", OPERATORS.split())
def test_an_operator_at_every_pair_of_edges(name):
    for a, b in itertools.product(EDGES, repeat=2):
        check_operator(name, a, b)


def test_a_tape_holds_only_for_the_branch_that_it_took():
    replay = recorded(lambda a, b: max(a, b) - 1, 5, 2)
    assert (replay(9, 3), replay(3, 9)) == (8, None)


def test_a_number_that_escapes_is_fixed():
    replay = recorded(lambda a, b: sum(range(a // 2)) + b, 8, 0)
    assert (replay(9, 100), replay(10, 100)) == (106, None)
