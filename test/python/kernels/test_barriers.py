"""The compiler inserts the barriers that memory needs, only where all threads arrive, and few others."""

import pytest
import torch
from harness import assert_equal, count, integers

import tilec
import tilec.language as T


def on_threads(body, threads=64):
    body = T.macro(body)

    @T.prim_func
    def program(A: T.Tensor((threads,)), Out: T.Tensor((threads,)), n: T.int32):
        with T.Kernel(1, threads=threads):
            body(A, Out, T.alloc_shared((threads,), "float32"), T.get_thread_binding(), n)

    return program


def results(run, body, threads=64, n=3):
    a, out = torch.arange(1.0, threads + 1), torch.zeros(threads)
    return a, out, run(on_threads(body, threads), a, out, n)


@pytest.mark.parametrize("barriers", [True, False])
def test_stores_that_all_threads_would_make_are_shared_out(run, barriers):
    def body(A, Out, s, tx, n):
        for j in T.serial(128):
            s[j] = A[j] * n
        Out[tx] = s[127 - tx]

    a, out = torch.arange(128.0), torch.zeros(128)
    configs = {tilec.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: not barriers}
    kernel = tilec.compile(on_threads(body, 128), target=run.target, pass_configs=configs)
    # Without a barrier, each thread has to make all the stores in order to see them.
    assert bool(count(kernel, "scf.for")) != barriers
    if barriers:
        run(on_threads(body, 128), a, out, 3)
        assert_equal(out, 3 * a.flip(0))


def test_exchange_between_all_threads(run):
    def body(A, Out, s, tx, n):
        s[tx] = A[tx]
        Out[tx] = s[127 - tx]

    a, out, kernel = results(run, body, threads=128)
    assert_equal(out, a.flip(0))
    assert count(kernel, "rocdl.barrier" if run.is_amd else "nvvm.barrier") == 1


def test_exchange_between_the_first_48(run):
    def body(A, Out, s, tx, n):
        if tx < 48:
            own = A[tx]
            s[tx] = own
            Out[tx] = s[47 - tx] * 100 + own
        else:
            Out[tx] = -1

    a, out, _ = results(run, body)
    assert_equal(out, torch.cat([a[:48].flip(0) * 100 + a[:48], -torch.ones(16)]))


def test_exchange_between_every_fourth_thread_in_a_loop(run):
    def body(A, Out, s, tx, n):
        if tx % 4 == 0:
            value = T.alloc_var("float32", A[tx])
            for _ in T.serial(n):
                s[tx] = value
                value = s[(tx + 36) % 64]
            Out[tx] = value

    a, out, _ = results(run, body)
    assert_equal(out[::4], a.roll(-3 * 36)[::4])


def test_tree_reduction_under_shrinking_conditions(run):
    def body(A, Out, s, tx, n):
        s[tx] = A[tx]
        for level in T.serial(7):
            if tx < 64 >> level:
                s[tx] += s[tx + (64 >> level)]
        Out[tx] = s[0]

    a, out, _ = results(run, body, threads=128)
    assert_equal(out, a.sum().expand(128))


def test_one_side_of_a_branch_feeds_the_other(run):
    def body(A, Out, s, tx, n):
        if tx < 32:
            s[tx] = A[tx]
        else:
            Out[tx] = s[tx - 32]

    a, out, _ = results(run, body)
    assert_equal(out[32:], a[:32])


def test_authors_barrier_under_a_condition_does_not_hang(run):
    def body(A, Out, s, tx, n):
        if tx < 40:
            s[tx] = A[tx]
            T.sync_threads()
            Out[tx] = s[39 - tx]
        T.sync_threads()

    a, out, _ = results(run, body)
    assert_equal(out[:40], a[:40].flip(0))


def test_threads_that_have_left_are_not_waited_for(run):
    def body(A, Out, s, tx, n):
        if tx >= 32:
            T.thread_return()
        s[tx] = A[tx]
        Out[tx] = s[31 - tx]

    a, out, _ = results(run, body)
    assert_equal(out, torch.cat([a[:32].flip(0), torch.zeros(32)]))


def test_elements_of_ones_own_need_no_barrier(run):
    def body(A, Out, s, tx, n):
        s[tx] = 0
        for _ in T.serial(n):
            s[tx] += A[tx]
            Out[tx] += s[tx]

    a, out, kernel = results(run, body)
    assert_equal(out, a * 6)
    assert count(kernel, "rocdl.barrier" if run.is_amd else "nvvm.barrier") == 0


def test_loop_that_threads_run_a_different_number_of_times(run):
    def body(A, Out, s, tx, n):
        for i in T.serial(tx % 16, 64, 16):
            if tx < 16:
                s[i] = A[i]
                s[i] *= 2
        Out[tx] = s[63 - tx]

    a, out, _ = results(run, body)
    assert_equal(out, a.flip(0) * 2)


def test_exchange_where_no_barrier_can_go_is_refused(target):
    def body(A, Out, s, tx, n):
        for i in T.serial(tx):
            s[tx] = A[i]
            Out[tx] = s[63 - tx]

    with pytest.raises(tilec.CompileError, match=r"no barrier can go between(.|\n)*s\[63 - tx\]"):
        tilec.compile(on_threads(body), target=target)


def test_tile_operation_that_some_threads_skip_is_refused(target):
    def body(A, Out, s, tx, n):
        if A[tx] > 0:
            T.copy(A, s)

    with pytest.raises(tilec.CompileError, match=r"whole block must run this copy(.|\n)*T.copy\(A, s\)"):
        tilec.compile(on_threads(body), target=target)


def test_exchange_through_global_memory(run):
    def body(A, Out, s, tx, n):
        for _ in T.serial(n):
            for i in T.Parallel(128):
                Out[i] = A[(i + 33) % 128]
            T.copy(Out, A)

    _, out, _ = results(run, body, threads=128)
    assert_equal(out, torch.arange(1.0, 129).roll(-99))


def test_buffer_reuses_the_bytes_of_one_that_was_just_read(run):
    @T.prim_func
    def program(A: T.Tensor((64, 64)), Out: T.Tensor((2, 64, 64))):
        with T.Kernel(1, threads=128):
            first, second = T.alloc_shared((64, 64), "float32"), T.alloc_shared((64, 64), "float32")
            for round in T.serial(2):
                T.copy(A, first)
                for i, j in T.Parallel(64, 64):
                    Out[0, i, j] = first[j, i] + round
                T.clear(second)
                for i in T.Parallel(64):
                    second[i, i] = round
                T.copy(second, Out[1, :, :])

    a, out = integers(64, 64, limit=99), torch.zeros(2, 64, 64)
    kernel = run(program, a, out)
    assert_equal(out, torch.stack([a.T + 1, torch.eye(64)]))
    assert count(kernel, "shared_bytes = 16384")


def test_buffer_that_carries_values_around_a_loop_keeps_its_bytes(run):
    @T.prim_func
    def program(A: T.Tensor((4, 256)), Out: T.Tensor((4, 256))):
        with T.Kernel(1, threads=64):
            carried, scratch = T.alloc_shared((256,), "float32"), T.alloc_shared((256,), "float32")
            for k in T.serial(4):
                if k == 0:
                    T.clear(carried)
                for i in T.Parallel(256):
                    carried[i] += A[k, i]
                    A[k, i] = carried[i]
                T.fill(scratch, 9)
                T.copy(scratch, Out[k, :])

    a = integers(4, 256)
    expected = a.cumsum(0)
    run(program, a, torch.zeros(4, 256))
    assert_equal(a, expected)


def test_copy_onto_itself_reads_everything_first(run):
    @T.prim_func
    def program(A: T.Tensor((600,)), B: T.Tensor((600,))):
        with T.Kernel(1, threads=64):
            s = T.alloc_shared((600,), "float32")
            T.copy(B, s)
            T.copy(s[0:512], s[3:515])
            T.copy(s, B)
            T.copy(A[0:512], A[3:515])

    a, b = torch.arange(600.0), torch.arange(600.0)
    expected = torch.cat([a[:3], a[:512], a[515:]])
    run(program, a, b)
    assert_equal(torch.stack([a, b]), expected.expand(2, -1))


def test_warp_barrier_does_not_order_other_warps(run):
    def body(A, Out, s, tx, n):
        if tx < 96:
            s[tx] = A[tx]
            T.sync_warp()
            Out[tx] = s[95 - tx]

    a, out, _ = results(run, body, threads=128)
    assert_equal(out[:96], a[:96].flip(0))


def test_one_warp_finishes_a_reduction_that_all_then_read(run):
    def body(A, Out, s, tx, n):
        s[tx] = A[tx]
        if tx < 32:
            width = T.alloc_var("int32", 16)
            while width > 0:
                if tx < width:
                    s[tx] += s[tx + width]
                T.sync_warp()
                width //= 2
        Out[tx] = s[0]

    a, out, _ = results(run, body, threads=128)
    assert_equal(out, a[:32].sum().expand(128))


def test_sides_of_a_branch_that_meet_at_a_named_barrier(run):
    def body(A, Out, s, tx, n):
        if tx < 128:
            T.sync_threads(1, 256)
            Out[tx] = s[127 - tx]
        else:
            s[tx - 128] = A[tx]
            T.sync_threads(1, 256)

    a, out, _ = results(run, body, threads=256)
    assert_equal(out[:128], a[128:].flip(0))
