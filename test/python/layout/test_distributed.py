"""Layouts of registers, against tables of which thread holds which element."""

import itertools
import math
import random

import numpy as np
import pytest

from tilec.layout.coalesced import coalesced
from tilec.layout.distributed import Axis, Digit, Distributed
from tilec.layout.index import Index, Variable
from tilec.layout.reduction import Exchange

WARP = 8  # Small, so that small layouts span several warps.


def random_axes(rng):
    rank = rng.randint(1, 3)
    threads, registers = [Axis(rng.choice((2, 3))) for _ in range(rng.choice((0, 0, 1, 2)))], []
    for dim in range(rank):
        step = 1
        for _ in range(rng.randint(1, 5 - rank)):
            radix = rng.choice((2, 2, 2, 3, 4))
            rng.choice((threads, registers)).append(Axis(radix, dim, step))
            step *= radix
    rng.shuffle(threads)
    rng.shuffle(registers)
    return rank, threads, registers


def enumerate_axes(rank, threads, registers):
    """The coordinates, indexed by dimension, thread and register."""

    def offsets(axes):
        result = np.zeros((rank, math.prod(axis.radix for axis in axes)), int)
        for number, digits in enumerate(itertools.product(*(range(axis.radix) for axis in axes[::-1]))):
            for digit, axis in zip(digits, axes[::-1], strict=True):
                result[axis.dim or 0, number] += digit * axis.step
        return result

    return offsets(threads)[:, :, None] + offsets(registers)[:, None, :]


@pytest.fixture(scope="module")
def cases():
    rng = random.Random(0)
    return [(Distributed.from_axes(*axes), enumerate_axes(*axes)) for axes in map(random_axes, [rng] * 200)]


def held_by(table, thread):
    return set(map(tuple, table[:, thread].T.tolist()))


def test_table_follows_the_axes(cases):
    for layout, table in cases:
        assert np.array_equal(layout.table(), table), layout
        assert layout.covers(layout.padded) and not layout.covers([extent + 1 for extent in layout.padded])


def test_symbolic_coordinates_agree(cases):
    for layout, table in cases:
        thread, register = np.arange(layout.thread_count), layout.register_count - 1
        symbolic = layout.coordinates(Index.of(Variable("thread", 0, int(thread[-1]))), Index(register))
        for coordinate, expected in zip(symbolic, table[:, :, register], strict=True):
            assert (coordinate.evaluate(dict.fromkeys(coordinate.variables, thread).get) == expected).all()


def test_axes_and_fit_recover_the_layout(cases):
    for layout, table in cases:
        assert Distributed.from_axes(len(table), *layout.axes()) == layout
        assert Distributed.fit(list(table)) == layout
        assert Distributed.fit(list(np.repeat(table, 2, axis=2))) == layout


def test_fit_of_a_damaged_table_is_right_or_absent(cases):
    rng = np.random.default_rng(0)
    for layout, table in cases:
        shuffled = table[:, rng.permutation(layout.thread_count)]
        for damaged in (shuffled, table[:, :, ::-1], table[:, :, ::2], table[:, ::2], table // 2, table + 1):
            if fitted := Distributed.fit(list(damaged)):
                found = np.array(fitted.table())
                assert all(held_by(found, t) == held_by(damaged, t) for t in range(damaged.shape[1])), layout


@pytest.mark.parametrize("table", [[[0], [2], [1]], [[0, 1], [1, 2]], [[0], [2]], [[-1], [0]]])
def test_no_layout_fits(table):
    assert Distributed.fit([np.array(table)]) is None


def test_register_of_and_holds_invert_the_table(cases):
    for layout, table in cases:
        assert (layout.register_of(table) == np.arange(layout.register_count)).all(), layout
        everything = np.indices(layout.padded)
        for thread in {0, layout.thread_count // 3, layout.thread_count - 1}:
            found = np.argwhere(layout.holds(thread, everything))
            assert set(map(tuple, found.tolist())) == held_by(table, thread), layout


def test_one_holder_of_each_element_is_the_first_copy(cases):
    for layout, table in cases:
        positions = np.ravel_multi_index(table, layout.padded)
        number = layout.copy_number(np.arange(layout.thread_count))
        assert (np.bincount(positions.ravel()) == layout.copies).all() and number.min() == 0
        assert sorted(positions[number == 0].ravel()) == list(range(math.prod(layout.padded))), layout


def test_a_reduction_is_held_by_all_who_held_a_part(cases):
    for layout, table in cases:
        for dim in range(len(table)):
            result = layout.without(dim)
            assert result.thread_count == layout.thread_count
            if len(table) == 1:
                assert result.is_replicated and result.register_count == 1
                continue
            expected, found = np.delete(table, dim, axis=0), np.array(result.table())
            assert result.register_count == len(held_by(expected, 0))
            assert all(held_by(found, t) == held_by(expected, t) for t in range(layout.thread_count)), layout


def test_a_digit_that_straddles_rows_has_no_axes():
    layout = Distributed((2, 3), (Digit(2, 1),), (Digit(3, 2),))
    assert layout.axes() is None and layout.without(0) is None


def test_exchange_counts_each_element_once(cases):
    rng = np.random.default_rng(0)
    for layout, table in cases:
        thread = np.arange(layout.thread_count)
        symbol = Index.of(Variable("thread", 0, layout.thread_count - 1))

        def at_each_thread(index, thread=thread):
            return np.broadcast_to(index.evaluate(lambda _: thread), thread.shape)

        for dim in range(len(table)):
            # All lines along `dim` hold the same numbers. A thread follows the line of its register 0.
            line = rng.integers(1 << 30, size=layout.padded[dim])
            others = np.delete(table, dim, axis=0)
            partial = (line[table[dim]] * (others == others[:, :, :1]).all(axis=0)).sum(axis=1)
            exchange = Exchange.plan(layout, dim, WARP)
            for bit in exchange.lane_bits:
                assert bit < WARP and (others[:, thread ^ bit] == others).all()
                partial = partial + partial[thread ^ bit]

            writes = at_each_thread(exchange.lane_in_group(symbol) + layout.copy_number(symbol)) == 0
            writes = writes & (others[:, :, 0] == 0).all(axis=0)
            assert sorted(at_each_thread(exchange.group_of(symbol))[writes]) == list(range(exchange.groups))
            assert partial[writes].sum() == line.sum(), (layout, dim)


@pytest.mark.parametrize("threads", [1, 7, 32, 48, 96, 128, 384, 1024])
def test_coalesced_covers_any_shape_once(threads):
    rng = random.Random(threads)
    for _ in range(40):
        shape = [rng.choice((1, 2, 3, 7, 8, 16, 24, 33, 64)) for _ in range(rng.randint(1, 3))]
        layout = coalesced(
            shape, threads, rng.choice((1, 2, 4, 8)), rng.sample(range(len(shape)), len(shape))
        )
        assert layout.thread_count == threads and layout.copies == 1 and layout.covers(shape)
        assert layout.axes() is not None
        counts = np.bincount(np.ravel_multi_index(layout.table(), layout.padded).ravel())
        assert (counts == 1).all() and len(counts) == math.prod(layout.padded), shape


@pytest.mark.parametrize("order", [(1, 0), (0, 1)])
def test_coalesced_gives_neighbouring_threads_neighbouring_runs(order):
    table = coalesced((64, 64), 128, 8, order).table()
    assert table[order[0]][:8, :8].ravel().tolist() == list(range(64))
    assert not table[order[1]][:8, :8].any()


def test_coalesced_wastes_no_register_on_a_width_that_is_no_power_of_two():
    assert coalesced((64, 576), 128, 8).padded == (64, 576)


def test_a_scalar_is_in_every_thread():
    assert coalesced((), 96) == Distributed.replicated((), 96)
