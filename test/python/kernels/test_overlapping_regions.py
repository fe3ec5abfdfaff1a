"""A tile operation reads all its source before it writes, whichever memory the two sides share."""

import pytest
import torch
from harness import assert_equal, integers

import tilec
import tilec.language as T

pytestmark = pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)


@pytest.mark.parametrize("scope", ["global", "shared"])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_an_atomic_on_overlapping_regions(run, scope, is_dynamic):
    @T.prim_func
    def program(X: T.Tensor((32, 32)), n: T.int32):
        with T.Kernel(1, threads=128):
            tile, rows = (
                T.alloc_shared((32, 32), "float32") if scope == "shared" else X,
                n if is_dynamic else 31,
            )
            if scope == "shared":
                T.copy(X, tile)
            T.atomic_add(tile[1 : rows + 1, :], tile[0:rows, :])
            if scope == "shared":
                T.copy(tile, X)

    x = integers(32, 32, limit=99)
    expected = torch.cat([x[:1], x[1:] + x[:-1]])
    run(program, x, 31)
    assert_equal(x, expected)


@pytest.mark.parametrize(("down", "right"), [(1, 0), (-3, 2), (0, -1), (0, 0), (40, 0)])
def test_a_shift_of_run_time_size_within_a_tensor(run, down, right):
    @T.prim_func
    def program(X: T.Tensor((90, 50)), rows: T.int32, columns: T.int32, y: T.int32, x: T.int32):
        with T.Kernel(1, threads=64):
            T.copy(X[5 : 5 + rows, 3 : 3 + columns], X[y : y + rows, x : x + columns])

    x = torch.arange(4500.0).view(90, 50)
    expected = x.clone()
    expected[5 + down : 42 + down, 3 + right : 44 + right] = x[5:42, 3:44]
    run(program, x, 37, 41, 5 + down, 3 + right)
    assert_equal(x, expected)


def test_a_shift_that_reaches_past_the_end_of_each_row(run):
    @T.prim_func
    def program(X: T.Tensor((90, 50)), rows: T.int32, columns: T.int32):
        with T.Kernel(1, threads=64):
            T.copy(X[0:rows, 2 : 2 + columns], X[1 : 1 + rows, 0:columns])

    x = torch.arange(4500.0).view(90, 50)
    expected = torch.cat([x[:1], torch.nn.functional.pad(x[:-1, 2:], (0, 2))])
    run(program, x, 89, 70)
    assert_equal(x, expected)


def test_a_row_that_crosses_the_column_it_is_copied_to(run):
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((n, n), "int32")):
        with T.Kernel(1, threads=32):
            T.copy(X[100, :], X[:, 290])

    x = torch.arange(90000, dtype=torch.int32).view(300, 300)
    expected = x.clone()
    expected[:, 290] = x[100]
    run(program, x)
    assert_equal(x, expected)


@pytest.mark.parametrize("shift", [-7, 0, 5])
def test_a_copy_between_views_of_one_array(target, device, shift):
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((n,)), Y: T.Tensor((n,))):
        with T.Kernel(1, threads=32):
            T.copy(X, Y)

    array = torch.arange(1000.0, device=device)
    expected = array.clone()
    expected[10 + shift : 910 + shift] = array[10:910]
    tilec.compile(program, target=target)(array[10:910], array[10 + shift : 910 + shift])
    assert_equal(array, expected)


def test_a_transpose_in_place(target, device):
    @T.prim_func
    def program(X: T.Tensor((64, 64)), Y: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            T.transpose(X, Y)

    x = torch.arange(4096.0, device=device).view(64, 64)
    expected = x.T.clone()
    tilec.compile(program, target=target)(x, x)
    assert_equal(x, expected)


def test_loads_do_not_run_ahead_of_stores_through_another_parameter(target, device):
    @T.prim_func
    def program(X: T.Tensor((80, 64)), Y: T.Tensor((80, 64)), Bias: T.Tensor((64,))):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((16, 64), "float32")
            for k in T.Pipelined(4, num_stages=3):
                T.copy(X[k * 16, 0], tile)
                for i, j in T.Parallel(16, 64):
                    Y[k * 16 + 16 + i, j] = tile[15 - i, j] + Bias[j]

    x = integers(80, 64).to(device)
    expected = x.clone()
    for k in range(0, 64, 16):
        expected[k + 16 : k + 32] = expected[k : k + 16].flip(0) + 1
    tilec.compile(program, target=target)(x, x, torch.ones(64, device=device))
    assert_equal(x, expected)
