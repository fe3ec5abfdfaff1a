"""No update in a parallel loop is lost, and those that cannot collide stay parallel."""

import itertools
import operator

import pytest
import torch
from harness import assert_equal, integers, remarks

import tilec.language as T

pytestmark = pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)
SIZE = 160


def updating(body, shape=(96,), scope="global", dtype="int32"):
    """A loop of `body(O, X, J, n, *variables)`, where `O` starts and ends in the tensor `Out`."""

    @T.prim_func
    def program(
        Out: T.Tensor((SIZE,), dtype), X: T.Tensor((96,), dtype), J: T.Tensor((96,), "int32"), n: T.int32
    ):
        with T.Kernel(1, threads=64):
            tile = Out if scope == "global" else getattr(T, f"alloc_{scope}")((SIZE,), dtype)
            if scope != "global":
                T.copy(Out, tile)
            for at in T.Parallel(*shape):
                body(tile, X, J, n, *(at if len(shape) > 1 else [at]))
            if scope != "global":
                T.copy(tile, Out)

    return program


def decisions(kernel):
    return " ".join(each for each in remarks(kernel).split('"') if "iterations" in each)


def check(run, body, n=4, shape=(96,), scope="global", dtype="int32"):
    """Compares with Python's run of `body`, and returns the compiler's remarks."""
    out, x = (integers(size, dtype=getattr(torch, dtype), limit=3) for size in (SIZE, 96))
    table, expected = torch.randint(0, 12, (96,), dtype=torch.int32), out.int().tolist()
    for at in itertools.product(*map(range, shape)):
        body(expected, x.int().tolist(), table.tolist(), n, *at)
    kernel = run(updating(body, shape, scope, dtype), out, x, table, n)
    assert_equal(out, torch.tensor(expected).to(out.dtype))
    return decisions(kernel)


def update(index, combine=operator.add):
    def body(tile, X, J, n, i):
        tile[index(i, J, n)] = combine(tile[index(i, J, n)], X[i])

    return body


def by_data(i, J, n):
    return J[i]


@pytest.mark.parametrize(
    "index",
    [
        lambda i, J, n: T.min(i, 7),
        lambda i, J, n: T.max(i - 90, 0),
        lambda i, J, n: T.if_then_else(i == 95, 3, i),
        lambda i, J, n: i & 0x55,
        lambda i, J, n: i * i % 97,
        lambda i, J, n: i // n,
    ],
)
def test_iterations_that_are_seen_to_collide_run_in_order(run, index):
    assert "runs serially" in check(run, update(index, lambda old, x: x - old))


@pytest.mark.parametrize(
    "index",
    [
        lambda i, J, n: T.if_then_else(i < 48, 2 * i, 2 * i - 95),
        lambda i, J, n: i * 5 % 97,
        lambda i, J, n: (i ^ n & 31) + J[0],
        lambda i, J, n: i % 8 * 12 + i // 8,
    ],
)
def test_iterations_that_cannot_collide_stay_as_they_are(run, index):
    assert not check(run, update(index, lambda old, x: x - old))


@pytest.mark.parametrize("scope", ["global", "shared", "fragment"])
@pytest.mark.parametrize("combine", [operator.add, operator.sub, T.max, T.min, operator.and_, operator.xor])
def test_an_index_from_data_makes_the_update_atomic(run, scope, combine):
    assert "updated atomically" in check(run, update(by_data, combine), scope=scope)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int16", "uint8", "int64"])
@pytest.mark.parametrize("combine", [lambda old, x: 1 + old + x, T.max])
def test_atomic_updates_of_each_type(run, dtype, combine):
    assert "updated atomically" in check(run, update(by_data, combine), dtype=dtype)


@pytest.mark.parametrize("combine", [operator.add, lambda old, x: x - old])
@pytest.mark.parametrize("n", [0, 5, 16, 23])
def test_a_stride_is_checked_at_run_time(run, combine, n):
    assert "checks at run time" in check(run, update(lambda i, J, n: i // 16 * n + i % 16, combine), n)


def two_neighbours(tile, X, J, n, i):
    tile[i] += X[i]
    tile[i + 1] += X[i]


def two_by_data(tile, X, J, n, i):
    tile[J[i]] += X[i]
    tile[J[95 - i]] += 2


def counts_and_keeps_the_order(tile, X, J, n, i):
    place = tile[J[i]]
    tile[64 + i] = place
    tile[J[i]] = place + 1


def loads_its_index_twice(tile, X, J, n, i):
    old = tile[J[i]]
    tile[64 + i] = 1
    tile[J[i]] = old + X[i]


def adds_and_limits(tile, X, J, n, i):
    tile[J[i]] += X[i]
    tile[J[i]] = T.min(tile[J[i]], 2)


@pytest.mark.parametrize(
    "body",
    [
        two_neighbours,
        two_by_data,
        counts_and_keeps_the_order,
        loads_its_index_twice,
        adds_and_limits,
        update(by_data, lambda old, x: old * (x | 1) % 101),
    ],
)
def test_updates_of_other_forms(run, body):
    check(run, body)


def test_only_the_dimension_that_data_decides_runs_in_order(run):
    def body(tile, X, J, n, i, j):
        tile[J[i] * 8 + j] = X[i] - tile[J[i] * 8 + j]

    found = check(run, body, shape=(20, 8))
    assert "dimension 0 " in found and "dimension 1 " not in found


def test_a_butterfly_of_any_stride_stays_parallel(run):
    def body(tile, X, J, n, i):
        low = 2 * i - (i & n - 1)
        a, b = tile[low], tile[low + n]
        tile[low], tile[low + n] = a + b, a - b

    assert not check(run, body, n=32, shape=(64,))


@pytest.mark.parametrize("form", range(3))
def test_a_flat_index_into_dynamic_sizes_stays_parallel(run, form):
    a, b, c = T.dynamic("a, b, c")

    @T.prim_func
    def program(X: T.Tensor((a, b, c))):
        with T.Kernel(T.ceildiv(a * b * c, 128), threads=64) as bx:
            for i in T.Parallel(128):
                e = bx * 128 + i
                at = [
                    (e // (b * c), e // c % b, e % c),
                    (e // c // b, e // c % b, e % c),
                    (e // (c * b), e % (b * c) // c, e % c),
                ][form]
                X[at] = X[at] * 2 + 1

    expected = (x := integers(5, 7, 9)) * 2 + 1
    assert not decisions(run(program, x))
    assert_equal(x, expected)
