"""Tile operations in a branch on the thread's number keep the kernel's serial meaning."""

import pytest
import torch
from harness import assert_equal, count, integers, remarks

import tilec
import tilec.language as T
from tilec import targets

ROWS, WIDTH = 64, 32


def on_groups(body, threads=256):
    """`body(tx, X, Y)` reads two tiles and writes two."""
    body = T.macro(body)

    @T.prim_func
    def program(X: T.Tensor((2, ROWS, WIDTH), "float16"), Y: T.Tensor((2, ROWS, WIDTH))):
        with T.Kernel(1, threads=threads):
            body(T.get_thread_binding(), X, Y)

    return program


def check(run, body, threads=256):
    y = torch.zeros(2, ROWS, WIDTH)
    kernel = run.like_serial_reading(
        on_groups(body, threads), integers(2, ROWS, WIDTH, dtype=torch.float16), y
    )
    assert y.any()
    return kernel


@T.macro
def subtract_row_sums(X, Y, which):
    tile, sums = T.alloc_fragment((ROWS, WIDTH), "float32"), T.alloc_fragment((WIDTH,), "float32")
    T.copy(X[which, :, :], tile)
    T.reduce_sum(tile, sums, dim=0)
    for i, j in T.Parallel(ROWS, WIDTH):
        Y[which, i, j] = tile[ROWS - 1 - i, j] - sums[j]


def if_and_else(tx, X, Y):
    if tx < 64:
        subtract_row_sums(X, Y, 0)
    else:
        subtract_row_sums(X, Y, 1)


def middle_comes_first(tx, X, Y):
    if tx // 64 == 1:
        subtract_row_sums(X, Y, 0)
    elif tx >= 128:
        subtract_row_sums(X, Y, tx // 128)


def with_another_condition(tx, X, Y):
    for k in T.serial(3):
        if tx >= 128 and k < 2:
            subtract_row_sums(X, Y, k)


def nested(tx, X, Y):
    if tx >= 64:
        subtract_row_sums(X, Y, 0)
        if tx < 192:
            subtract_row_sums(X, Y, 1)


def hands_over_in_shared_memory(tx, X, Y):
    tile = T.alloc_shared((ROWS, WIDTH), "float16")
    for k in T.Pipelined(2, num_stages=2):
        with T.ws(1):
            T.copy(X[k, :, :], tile)
        with T.ws(0):
            for i, j in T.Parallel(ROWS, WIDTH):
                Y[k, i, j] = tile[ROWS - 1 - i, j]


def hands_over_in_global_memory(tx, X, Y):
    if tx < 128:
        T.copy(X[0, :, :], Y[0, :, :])
    else:
        for i, j in T.Parallel(ROWS, WIDTH):
            Y[1, i, j] = Y[0, ROWS - 1 - i, j]


def block_clears_and_stores(tx, X, Y):
    a, b = T.alloc_shared((ROWS, WIDTH), "float16"), T.alloc_shared((WIDTH, WIDTH), "float16")
    c = T.alloc_fragment((ROWS, WIDTH), "float32")
    T.clear(c)
    for k in T.Pipelined(2, num_stages=2):
        T.copy(X[k, :, :], a)
        T.copy(X[k, 0, 0], b)
        with T.ws(1):
            T.gemm(a, b, c)
    T.copy(c, Y[0, :, :])


def groups_read_what_the_block_wrote(tx, X, Y):
    tile = T.alloc_fragment((ROWS, WIDTH), "float32")
    T.copy(X[0, :, :], tile)
    if tx < 128:
        T.copy(tile, Y[0, :, :])
    else:
        T.copy(tile, Y[1, :, :])


def block_reads_what_groups_wrote(tx, X, Y):
    tile = T.alloc_fragment((ROWS, WIDTH), "float32")
    if tx < 128:
        T.copy(X[0, :32, :], tile[:32, :])
    else:
        T.copy(X[1, 32:, :], tile[32:, :])
    T.copy(tile, Y[0, :, :])


def each_group_keeps_a_variable(tx, X, Y):
    which = T.alloc_var("int32")
    with T.ws(1):
        which = 1
    with T.ws(0):
        subtract_row_sums(X, Y, which)
    with T.ws(1):
        subtract_row_sums(X, Y, which)


def reducer_and_vote(tx, X, Y):
    with T.ws(1):
        total = T.alloc_reducer((WIDTH,), "float32", "max", replication="all")
        T.fill(total, -9)
        for i, j in T.Parallel(ROWS, WIDTH):
            total[j] = T.max(total[j], X[0, i, j] - 5)
        T.finalize_reducer(total)
        T.copy(total, Y[0, 0, :])
        Y[1, 0, 0] = T.syncthreads_count(tx % 4 == 0)


@pytest.mark.parametrize(
    "body",
    [
        if_and_else,
        middle_comes_first,
        with_another_condition,
        nested,
        hands_over_in_shared_memory,
        hands_over_in_global_memory,
        block_clears_and_stores,
        groups_read_what_the_block_wrote,
        block_reads_what_groups_wrote,
        each_group_keeps_a_variable,
        reducer_and_vote,
    ],
)
@pytest.mark.sweep(targets=3)
def test_serial_meaning(run, body):
    check(run, body)


def test_last_group_may_end_in_part_of_a_warp(run):
    check(run, if_and_else, threads=112)


def test_independent_groups_never_wait_for_the_block(hopper):
    kernel = check(hopper, if_and_else)
    assert count(kernel, "nvvm.barrier") == count(kernel, "number_of_threads") > 0


def test_accumulator_stays_in_the_registers_of_its_group(hopper):
    kernel = check(hopper, block_clears_and_stores)
    assert count(kernel, "nv.wgmma n") and "shared memory" not in remarks(kernel)


def test_disjoint_groups_have_their_own_copies_of_a_fragment(run):
    def body(tx, X, Y):
        tile = T.alloc_fragment((ROWS, WIDTH), "float32")
        T.fill(tile, 3)
        for which in (0, 1):
            with T.ws(which):
                for i, j in T.Parallel(ROWS, WIDTH):
                    tile[i, j] += X[which, i, j]
                T.copy(tile, Y[which, :, :])

    x, y = integers(2, ROWS, WIDTH, dtype=torch.float16), torch.zeros(2, ROWS, WIDTH)
    run(on_groups(body), x, y)
    assert_equal(y, x + 3)


@pytest.mark.parametrize("is_cleared", [False, True])
def test_a_group_reads_what_another_left_in_a_fragment(run, is_cleared):
    def body(tx, X, Y):
        tile = T.alloc_fragment((ROWS, WIDTH), "float32")
        if is_cleared:
            T.clear(tile)
        with T.ws(0):
            T.copy(X[0, :, :], tile)
        with T.ws(1):
            T.copy(tile, Y[0, :, :])

    assert "`tile` is in shared memory" in remarks(check(run, body))


@pytest.mark.parametrize("by_gemm", [False, True])
def test_a_group_goes_on_from_what_another_left_in_a_fragment(run, by_gemm):
    def body(tx, X, Y):
        tile, a = T.alloc_fragment((ROWS, WIDTH), "float32"), T.alloc_shared((ROWS, WIDTH), "float16")
        T.copy(X[1, :, :], a)
        with T.ws(0):
            T.copy(X[0, :, :], tile)
        with T.ws(1):
            if by_gemm:
                T.gemm(a, a[:WIDTH, :], tile)
            else:
                for i, j in T.Parallel(ROWS, WIDTH):
                    tile[i, j] += a[i, j]
            T.copy(tile, Y[0, :, :])

    check(run, body)


def test_groups_that_each_start_a_fragment_keep_it_in_registers(run):
    def body(tx, X, Y):
        tile, a = T.alloc_fragment((ROWS, WIDTH), "float32"), T.alloc_shared((ROWS, WIDTH), "float16")
        sums = T.alloc_fragment((ROWS,), "float32")
        T.copy(X[1, :, :], a)
        for which in (0, 1):
            with T.ws(which):
                T.gemm(a, a[:WIDTH, :], tile, clear_accum=True)
                T.reduce_sum(tile, sums, dim=1)
                T.copy(sums, Y[which, :, 0])

    assert "several groups" not in remarks(check(run, body))


def part_of_a_warp(tx, X, Y):
    if tx < 48:
        T.copy(X[0, :, :], Y[0, :, :])


def with_a_gap(tx, X, Y):
    with T.ws(0, 2):
        T.copy(X[0, :, :], Y[0, :, :])


def fragment_of_another_group(tx, X, Y):
    tile = T.alloc_fragment((ROWS, WIDTH), "float32")
    with T.ws(0):
        T.copy(X[0, :, :], tile)
        T.named_barrier_arrive(1, 256)
    with T.ws(1):
        T.sync_threads(1, 256)
        T.copy(tile, Y[0, :, :])


def variable_of_another_group(tx, X, Y):
    which = T.alloc_var("int32")
    with T.ws(1):
        which = 1
    T.copy(X[which, :, :], Y[0, :, :])


def no_such_group(tx, X, Y):
    with T.ws(3):
        T.clear(Y)


def some_threads_end(tx, X, Y):
    if tx % 2 == 1:
        T.thread_return()
    with T.ws(1):
        T.clear(Y)


def grid_waits_in_a_group(tx, X, Y):
    with T.ws(1):
        T.sync_grid()


@pytest.mark.parametrize(
    ("body", "message", "line"),
    [
        (part_of_a_warp, "a range of whole warps", "T.copy(X"),
        (with_a_gap, "a range of whole warps", "T.copy(X"),
        (fragment_of_another_group, "threads 128 to 255 read `tile`, which other", "T.copy(tile"),
        (variable_of_another_group, "operands may differ between threads", "T.copy(X"),
        (no_such_group, "has warpgroups 0 to 2", "T.ws(3)"),
        (some_threads_end, "would still count them", "T.thread_return"),
        (grid_waits_in_a_group, "every thread must reach", "T.sync_grid"),
    ],
)
def test_refused_at_its_line(body, message, line):
    with pytest.raises(tilec.CompileError, match=message) as caught:
        tilec.compile(on_groups(body, threads=384), target="sm_90a")
    assert line in str(caught.value)


def test_a_statement_of_the_block_joins_fragments_of_two_groups(run):
    @T.prim_func
    def main(A: T.Tensor((2, 64)), B: T.Tensor((2, 64))):
        with T.Kernel(1, threads=128):
            tx = T.get_thread_binding()
            x, y = T.alloc_fragment((64,), "float32"), T.alloc_fragment((64,), "float32")
            if tx < 64:
                T.copy(A[0, :], x)
            else:
                T.copy(A[1, :], y)
            for i in T.Parallel(64):
                y[i] += 2 * x[i]
            if tx >= 64:
                T.copy(y, B[0, :])

    run.like_serial_reading(main, integers(2, 64), torch.zeros(2, 64))


def test_a_groups_wait_does_not_cover_the_blocks_bulk_store(hopper):
    @T.prim_func
    def main(
        X: T.Tensor((192, 16)),
        H: T.Tensor((64, 64), "float16"),
        Y: T.Tensor((192, 16)),
        Z: T.Tensor((192, 32)),
    ):
        with T.Kernel(1, threads=256):
            tile, half = T.alloc_shared((64, 16), "float32"), T.alloc_shared((64, 64), "float16")
            product = T.alloc_fragment((64, 32), "float32")
            T.copy(H, half)
            for k in range(3):
                T.copy(X[k * 64, 0], tile)
                T.copy(tile, Y[k * 64, 0])
                if T.get_thread_binding() >= 128:
                    T.gemm(half, half[0:32, :], product, transpose_B=True, clear_accum=True)
                    T.copy(product, Z[k * 64, 0])

    inputs = integers(192, 16), integers(64, 64, dtype=torch.float16)
    kernel = hopper.like_serial_reading(main, *inputs, torch.zeros(192, 16), torch.zeros(192, 32))
    assert count(kernel, "bulk.tensor.global") >= 2


def test_groups_share_memory_that_would_otherwise_run_out(run):
    rows = targets.find(run.target).shared_bytes // 3 // 1024 * 2

    @T.prim_func
    def main(X: T.Tensor((2, rows, 256)), Y: T.Tensor((2, rows, 256))):
        with T.Kernel(1, threads=256):
            for half in (0, 1):
                tile = T.alloc_shared((rows, 256), "float32")
                with T.ws(half):
                    T.copy(X[half, 0, 0], tile)
                    for i, j in T.Parallel(rows, 256):
                        Y[half, i, j] = tile[rows - 1 - i, j]

    x, y = integers(2, rows, 256, limit=100), torch.empty(2, rows, 256)
    run(main, x, y)
    assert_equal(y, x.flip(1))


def test_a_vote_in_a_group_is_among_its_threads(run):
    @T.prim_func
    def main(Out: T.Tensor((2, 128), "int32")):
        with T.Kernel(1, threads=256):
            tx = T.get_thread_binding()
            with T.ws(1):
                Out[0, tx - 128] = T.syncthreads_and(tx >= 128)
                Out[1, tx - 128] = T.syncthreads_and(tx != 200)

    out = torch.full((2, 128), -1, dtype=torch.int32)
    run(main, out)
    assert out.tolist() == [[1] * 128, [0] * 128]


def test_elements_that_one_group_sets_reach_another_that_also_writes(run):
    @T.prim_func
    def program(A: T.Tensor((ROWS, WIDTH)), B: T.Tensor((ROWS, WIDTH))):
        with T.Kernel(1, threads=128):
            thread, tile = T.get_thread_binding(), T.alloc_fragment((ROWS, WIDTH), "float32")
            T.copy(A, tile)
            if thread < 64:
                tile[thread, 3] = 100
            if thread >= 64:
                for i, j in T.Parallel(ROWS, WIDTH):
                    tile[i, j] += 1
                T.copy(tile, B)

    run.like_serial_reading(program, integers(ROWS, WIDTH, dtype=torch.float32), torch.zeros(ROWS, WIDTH))


def fills_halves(tile, X):
    for which in (0, 1):
        with T.ws(which):
            rows = slice(which * ROWS // 2, (which + 1) * ROWS // 2)
            T.copy(X[which, rows, :], tile[rows, :])


@T.macro
def fills_alternate_rows(tile, X):
    for which in (0, 1):
        with T.ws(which):
            for i, j in T.Parallel(ROWS, WIDTH):
                if i % 2 == which:
                    tile[i, j] = X[which, i, j]


def overwrites_part(tile, X):
    with T.ws(0):
        T.copy(X[0, :, :], tile)
    with T.ws(1):
        T.fill(tile[3:9, :], 7)


@T.macro
def adds_for_the_other(tile, X):
    T.clear(tile)
    for which in (0, 1):
        with T.ws(which):
            for i, j in T.Parallel(ROWS, WIDTH):
                tile[i, j] += X[which, i, j]


@pytest.mark.parametrize("write", [fills_halves, fills_alternate_rows, overwrites_part, adds_for_the_other])
def test_a_group_reads_the_parts_that_both_wrote(run, write):
    def body(tx, X, Y):
        tile = T.alloc_fragment((ROWS, WIDTH), "float32")
        write(tile, X)
        with T.ws(0):
            T.copy(tile, Y[0, :, :])

    assert "`tile` is in shared memory" in remarks(check(run, body))


def test_groups_with_their_own_barriers_cannot_join_parts_of_a_fragment():
    def body(tx, X, Y):
        tile = T.alloc_fragment((ROWS, WIDTH), "float32")
        fills_halves(tile, X)
        T.sync_threads(1, 256)
        with T.ws(0):
            T.copy(tile, Y[0, :, :])

    with pytest.raises(tilec.CompileError, match="pass it through a shared buffer"):
        tilec.compile(on_groups(body), target="sm_90a")


def test_a_constant_condition_on_a_tile_operation_makes_no_groups(run):
    @T.prim_func
    def main(Out: T.Tensor((128,), "int32"), count: T.int32):
        with T.Kernel(1, threads=128) as block:
            tx = T.get_thread_binding()
            for step in T.serial((block ^ 2) % 2 - 1, -1, -1):
                if step % 3 != 0:
                    T.fill(Out, 7)
            if tx < 64:
                Out[tx] = 1
            if tx >= count:
                return
            Out[tx] += 2

    run(main, out := torch.zeros(128, dtype=torch.int32), 100)
    assert out.tolist() == [3] * 64 + [2] * 36 + [0] * 28
