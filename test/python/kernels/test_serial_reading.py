"""Statements whose reads and writes overlap compute what their serial reading says."""

import itertools

import pytest
import torch
from harness import assert_equal, integers, remarks

import tilec
import tilec.language as T

ALLOCATE = {"shared": T.alloc_shared, "fragment": T.alloc_fragment}


@pytest.mark.parametrize("scope", ALLOCATE)
@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.sweep(targets=2)
def test_overlapping_copy_that_may_cross_an_edge(run, scope, is_dynamic):
    @T.prim_func
    def program(X: T.Tensor((4, 40)), start: T.int32, size: T.int32):
        with T.Kernel(1, threads=128):
            tile = ALLOCATE[scope]((4, 40), "float32")
            T.copy(X, tile)
            width = size if is_dynamic else 30
            T.copy(tile[:, 0:width], tile[:, start : start + width])
            T.copy(tile, X)

    x = integers(4, 40, limit=100)
    expected = torch.cat([x[:, :13], x[:, :27]], dim=1)
    run.like_serial_reading(program, x, 13, 30)
    assert_equal(x, expected)


@pytest.mark.parametrize("scope", ALLOCATE)
@pytest.mark.parametrize("form", ["rows", "fused", "diagonals"])
@pytest.mark.sweep(targets=2)
def test_iterations_that_update_one_element_run_in_order(run, scope, form):
    @T.prim_func
    def program(X: T.Tensor((6, 8), "int32"), Out: T.Tensor((13,), "int32")):
        with T.Kernel(1, threads=64):
            total = ALLOCATE[scope]((13,), "int32")
            T.clear(total)
            if form == "fused":
                for e in T.Parallel(48):
                    total[e // 8] = 2 * total[e // 8] + X[e // 8, e % 8]
            else:
                for i, j in T.Parallel(6, 8):
                    at = i if form == "rows" else i + j
                    total[at] = 2 * total[at] + X[i, j]
            T.copy(total, Out)

    x, out, expected = integers(6, 8, dtype=torch.int32), torch.zeros(13, dtype=torch.int32), [0] * 13
    for i in range(6):
        for j in range(8):
            at = i + j if form == "diagonals" else i
            expected[at] = 2 * expected[at] + int(x[i, j])
    run.like_serial_reading(program, x, out)
    assert out.tolist() == expected


@pytest.mark.parametrize("scope", ALLOCATE)
@pytest.mark.parametrize(
    ("element", "threads"),
    [
        (lambda e: e // 12, 16),
        (lambda e: e % 12, 12),
        (lambda e: 15 - e // 4 % 6, 6),
        (lambda e: e // 13, None),
        (lambda e: e // 24 + e % 8, None),
    ],
)
@pytest.mark.sweep(targets=2)
def test_updates_through_a_fused_index_keep_their_elements_parallel(run, scope, element, threads):
    @T.prim_func
    def program(X: T.Tensor((192,), "int32"), Out: T.Tensor((16,), "int32")):
        with T.Kernel(1, threads=64):
            total = ALLOCATE[scope]((16,), "int32")
            T.clear(total)
            for e in T.Parallel(192):
                total[element(e)] = X[e] - total[element(e)]
            T.copy(total, Out)

    x, out, expected = integers(192, dtype=torch.int32), torch.zeros(16, dtype=torch.int32), [0] * 16
    for e in range(192):
        expected[element(e)] = int(x[e]) - expected[element(e)]
    kernel = run(program, x, out)
    assert out.tolist() == expected
    assert (f"runs in only {threads} threads" if threads else "runs serially") in remarks(kernel)


def test_updates_of_one_element_may_be_far_apart(run):
    @T.prim_func
    def program(X: T.Tensor((600, 2), "int32"), Out: T.Tensor((300, 2), "int32")):
        with T.Kernel(1, threads=128):
            for i, j in T.Parallel(600, 2):
                Out[i % 300, j] += X[i, j]

    x, out = integers(600, 2, dtype=torch.int32), torch.zeros(300, 2, dtype=torch.int32)
    run(program, x, out)
    assert_equal(out, x[:300] + x[300:])


@pytest.mark.parametrize(
    ("element", "is_serial"),
    [
        (lambda e, k, n: e // n, True),
        (lambda e, k, n: e % n, True),
        (lambda e, k, n: e + k, True),
        (lambda e, k, n: 3 * e + k, False),
        (lambda e, k, n: e // 4 * n + e % 4, False),
        (lambda e, k, n: e // n * (n + 2) + e % n, False),
    ],
)
@pytest.mark.sweep(targets=2)
def test_updates_through_inner_loops_and_run_time_strides(run, element, is_serial):
    @T.prim_func
    def program(X: T.Tensor((40, 3), "int32"), Out: T.Tensor((120,), "int32"), n: T.int32):
        with T.Kernel(1, threads=64):
            for e in T.Parallel(40):
                for k in range(3):
                    Out[element(e, k, n)] += X[e, k]

    x, out, expected = integers(40, 3, dtype=torch.int32), torch.zeros(120, dtype=torch.int32), [0] * 120
    for e, k in itertools.product(range(40), range(3)):
        expected[element(e, k, 5)] += int(x[e, k])
    assert ("runs serially" in remarks(run(program, x, out, 5))) == is_serial
    assert out.tolist() == expected


def test_some_threads_exchange_values_through_a_tensor(run):
    @T.prim_func
    def program(X: T.Tensor((2, 128)), Out: T.Tensor((2, 128))):
        with T.Kernel(2, threads=128) as bx:
            tx = T.get_thread_binding()
            if 1 <= tx < 100:
                X[bx, tx] = X[bx, tx - 1]
                Out[bx, tx] = X[bx, 99 - tx]

    run.like_serial_reading(program, integers(2, 128, limit=100), torch.zeros(2, 128))


@pytest.mark.parametrize("allocate", [T.alloc_fragment, T.alloc_local])
@pytest.mark.parametrize("width", [23, 32])
def test_the_maximum_of_nans_does_not_depend_on_the_shape(run, allocate, width):
    @T.prim_func
    def program(X: T.Tensor((2, width)), Out: T.Tensor((2,))):
        with T.Kernel(1, threads=32):
            tile, rows = allocate((2, width), "float32"), allocate((2,), "float32")
            T.copy(X, tile)
            T.reduce_max(tile, rows, dim=1)
            T.copy(rows, Out)

    x, out = torch.full((2, width), torch.nan), torch.zeros(2)
    x[1, 5] = -7
    run(program, x, out)
    assert_equal(out, torch.tensor([torch.nan, -7]))


def test_threads_update_the_two_halves_of_a_byte(run):
    @T.prim_func
    def program(X: T.Tensor((32,), "int8"), start: T.int32):
        with T.Kernel(1, threads=32):
            packed = T.alloc_shared((32,), "int4")
            T.copy(X, packed)
            for i in T.Parallel(20):
                packed[start + i] = T.int32(packed[start + i]) + 1
            T.copy(packed, X)

    x = integers(32, dtype=torch.int8)
    expected = x.clone()
    expected[3:23] += 1
    kernel = run(program, x, 3)
    assert_equal(x, expected)
    assert run.is_amd or "ld.relaxed" in kernel.asm["ptx"]


@pytest.mark.parametrize("source", ["random number", "thread", "variable"])
def test_an_element_has_one_value_whichever_threads_hold_it(run, source):
    @T.prim_func
    def program(Out: T.Tensor((16, 64))):
        with T.Kernel(1, threads=128):
            rows, tile = T.alloc_fragment((16,), "float32"), T.alloc_fragment((16, 64), "float32")
            own = T.alloc_var("float32", init=T.get_thread_binding())
            T.rng_init(1)
            for i in T.Parallel(16):
                if source == "random number":
                    rows[i] = T.rng_rand_float()
                else:
                    rows[i] = 1000 * i + (own if source == "variable" else T.get_thread_binding())
            for i, j in T.Parallel(16, 64):
                tile[i, j] = rows[i]
            T.copy(tile, Out)

    out = torch.zeros(16, 64)
    run(program, out)
    assert_equal(out, out[:, :1].expand(16, 64))
    assert len(out[:, 0].unique()) == 16


@pytest.mark.parametrize("also_stores", [False, True])
def test_a_variable_counts_each_iteration_once(run, also_stores):
    @T.prim_func
    def program(X: T.Tensor((16, 64)), Total: T.Tensor((1,))):
        with T.Kernel(1, threads=128):
            tile, rows = T.alloc_fragment((16, 64), "float32"), T.alloc_fragment((16,), "float32")
            own = T.alloc_var("float32")
            T.copy(X, tile)
            T.reduce_sum(tile, rows, dim=1)
            for i in T.Parallel(16):
                own += rows[i]
                if also_stores:
                    rows[i] += 1
            for i, j in T.Parallel(16, 64):
                X[i, j] = tile[i, j] - rows[i]
            T.atomic_add(Total[0], own)

    run.like_serial_reading(program, integers(16, 64).abs(), torch.zeros(1))


def test_a_variable_that_is_only_scratch_costs_no_exchange(run):
    @T.prim_func
    def program(X: T.Tensor((16, 64))):
        with T.Kernel(1, threads=128):
            tile, rows = T.alloc_fragment((16, 64), "float32"), T.alloc_fragment((16,), "float32")
            scratch = T.alloc_var("float32")
            T.copy(X, tile)
            T.reduce_sum(tile, rows, dim=1)
            for i in T.Parallel(16):
                scratch = rows[i]
                scratch += scratch
                rows[i] = scratch
            for i, j in T.Parallel(16, 64):
                X[i, j] = tile[i, j] - rows[i]

    assert "shared memory" not in remarks(run.like_serial_reading(program, integers(16, 64)))


@pytest.mark.parametrize("is_next_iteration", [False, True])
def test_a_tile_operation_is_refused_after_some_threads_have_ended(target, is_next_iteration):
    @T.prim_func
    def program(X: T.Tensor((2, 512)), Y: T.Tensor((2, 512))):
        with T.Kernel(1, threads=128):
            for k in range(2):
                if is_next_iteration:
                    T.copy(X[k, :], Y[k, :])
                if T.get_thread_binding() >= 64:
                    return
            if not is_next_iteration:
                T.copy(X, Y)

    with pytest.raises(tilec.UnsupportedError, match="some threads may have ended at line") as caught:
        tilec.compile(program, target=target)
    assert "T.copy(" in str(caught.value)


def test_what_a_thread_wrote_before_it_ended_reaches_the_others(run):
    @T.prim_func
    def program(X: T.Tensor((128,)), Out: T.Tensor((128,))):
        with T.Kernel(1, threads=128):
            tile, tx = T.alloc_shared((128,), "float32"), T.get_thread_binding()
            tile[tx] = X[tx]
            if tx >= 64:
                tile[tx] += 1
                return
            Out[tx] = tile[tx + 64]

    run.like_serial_reading(program, integers(128, limit=100), torch.zeros(128))


def test_the_registers_of_threads_that_have_ended_are_out_of_reach(target):
    @T.prim_func
    def program(X: T.Tensor((128,))):
        with T.Kernel(1, threads=128):
            tile, tx = T.alloc_fragment((128,), "float32"), T.get_thread_binding()
            T.copy(X, tile)
            if tx >= 64:
                return
            X[tx] = tile[tx + 64]

    with pytest.raises(tilec.UnsupportedError, match="parts of `tile`, but some threads may have ended"):
        tilec.compile(program, target=target)


@pytest.mark.parametrize("form", ["slice", "variable"])
def test_each_thread_stores_its_own_row_of_a_fragment(run, form):
    @T.prim_func
    def program(X: T.Tensor((64, 4))):
        with T.Kernel(1, threads=64):
            tile, own = T.alloc_fragment((64, 4), "float32"), T.alloc_local((4,), "float32")
            tx, row = T.get_thread_binding(), T.alloc_var("int32")
            T.copy(X, tile)
            T.copy(tile[63 - tx, :], own)
            if form == "slice":
                T.copy(own, tile[tx, :])
            else:
                for step in range(2):
                    tile[row, step] = own[0] * step
                    row = tx
            T.copy(tile, X)

    run.like_serial_reading(program, integers(64, 4, limit=100).abs())
