"""What hides the latency of a loop's loads: batches in registers, more stages and more threads."""

import pytest
import torch
from harness import Runner, assert_equal, integers

import tilec.language as T


@pytest.fixture
def ampere(device, disabling):
    return Runner("sm_80", device, disabling)


@pytest.mark.parametrize(("start", "stop", "step"), [(0, 67, 1), (3, None, 2), (40, None, 1)])
def test_batches_load_only_the_iterations_that_the_loop_has(ampere, start, stop, step):
    @T.prim_func
    def sums(X: T.Tensor((70, 50)), Rows: T.Tensor((70,), "int32"), n: T.int32, Y: T.Tensor((70, 50))):
        with T.Kernel(1, threads=32):
            totals = T.alloc_fragment((50,), "float32")
            T.clear(totals)
            for k in T.serial(start, stop or n, step):
                if Rows[k] % 3 != 0:
                    for j in T.Parallel(50):
                        totals[j] += X[Rows[k], j]
                T.copy(totals, Y[k, :])

    x, rows, y = integers(70, 50), torch.randperm(70, dtype=torch.int32), torch.zeros(70, 50)
    kernel = ampere(sums, x, rows, 38, y)
    expected, steps = torch.zeros_like(y), slice(start, stop or 38, step)
    expected[steps] = (x[rows] * (rows % 3 != 0)[:, None])[steps].cumsum(0)
    assert_equal(y, expected)
    assert kernel.get_kernel_source().count("ld.global") > 8


def test_batches_of_a_threads_own_vectors(ampere):
    @T.prim_func
    def dots(X: T.Tensor((32, 44), "float16"), Y: T.Tensor((32,))):
        with T.Kernel(1, threads=32):
            thread, total = T.get_thread_binding(), T.alloc_var("float32", init=0)
            for k in T.serial(thread % 12):
                for j in T.vectorized(4):
                    total += X[thread, k * 4 + j]
            Y[thread] = total

    x, y = integers(32, 44).half(), torch.zeros(32)
    kernel = ampere(dots, x, y)
    assert_equal(y, (x.float() * (torch.arange(44) // 4 < torch.arange(32)[:, None] % 12)).sum(1))
    assert kernel.get_kernel_source().count("ld.global") >= 4


def test_no_load_passes_a_store_to_its_tensor(ampere):
    @T.prim_func
    def scan(X: T.Tensor((9, 32))):
        with T.Kernel(1, threads=32):
            for k in T.serial(1, 9):
                for j in T.Parallel(32):
                    X[k, j] += X[k - 1, j]

    x = integers(9, 32)
    expected = x.cumsum(0)
    ampere(scan, x)
    assert_equal(x, expected)


@pytest.mark.parametrize("steps", [4, 11])
def test_a_lone_block_pipelines_a_long_loop(hopper, steps):
    @T.prim_func
    def sums(X: T.Tensor((steps, 128)), W: T.Tensor((steps, 128)), Y: T.Tensor((128,))):
        with T.Kernel(1, threads=128):
            x, w = T.alloc_shared((128,), "float32"), T.alloc_shared((128,), "float32")
            y = T.alloc_fragment((128,), "float32")
            T.clear(y)
            for k in T.Pipelined(steps, num_stages=2) if steps < 8 else T.serial(steps):
                T.copy(X[k, :], x)
                T.copy(W[k, :], w)
                for j in T.Parallel(128):
                    y[j] += x[127 - j] * w[j]
            T.copy(y, Y)

    x, w, y = integers(steps, 128), integers(steps, 128), torch.zeros(128)
    text = hopper(sums, x, w, y).explain()
    assert_equal(y, (x.flip(1) * w).sum(0))
    assert ("this loop has 8 stages" in text) == ("TMA load" in text) == (steps == 11)
    assert ("do not repay one" in text) == (steps == 4)


def test_masked_loads_of_two_buffers_run_ahead_of_a_gemm(ampere):
    @T.prim_func
    def product(
        A: T.Tensor((32, 96), "float16"), B: T.Tensor((32, 96), "float16"), n: T.int32, C: T.Tensor((32, 32))
    ):
        with T.Kernel(1, threads=32):
            a, b = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
            c = T.alloc_fragment((32, 32), "float32")
            T.clear(c)
            for k in T.Pipelined(3, num_stages=2):
                for i, j in T.Parallel(32, 32):
                    a[i, j] = T.if_then_else(k * 32 + j < n, A[i, k * 32 + j], T.float16(0))
                    b[i, j] = B[i, k * 32 + j]
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C)

    a, b, c = integers(32, 96).half(), integers(32, 96).half(), torch.zeros(32, 32)
    kernel = ampere(product, a, b, 80, c)
    assert_equal(c, a[:, :80].float() @ b[:, :80].float().T)
    assert "not loaded ahead" not in kernel.explain() and "cp.async" in kernel.explain()


@pytest.mark.parametrize(("other", "overlaps"), [(lambda k: 1 - k % 2, True), (lambda k: k // 2 % 2, False)])
def test_an_authors_double_buffer_is_awaited_after_the_step(ampere, other, overlaps):
    @T.prim_func
    def reverse(X: T.Tensor((6, 256)), n: T.int32, Y: T.Tensor((6, 256))):
        with T.Kernel(1, threads=64):
            staged = T.alloc_shared((2, 256), "float32")
            T.copy(X[0:2, :], staged)
            for k in T.serial(n):
                if k + 1 < n:
                    T.async_copy(X[k + 1, :], staged[other(k), :])
                for j in T.Parallel(256):
                    Y[k, j] = staged[k % 2, 255 - j]

    kernel = ampere.like_serial_reading(reverse, integers(6, 256), 5, torch.zeros(6, 256))
    code = kernel.asm["gpu"]
    assert (code.rindex("device_async_wait") > code.rindex("vector.store")) == overlaps


def test_a_numbered_barrier_for_all_threads_keeps_the_producer(hopper):
    @T.prim_func
    def reverse(X: T.Tensor((8, 128)), Y: T.Tensor((8, 128))):
        with T.Kernel(1, threads=128):
            staged = T.alloc_shared((128,), "float32")
            for k in T.Pipelined(8, num_stages=2):
                T.copy(X[k, :], staged)
                T.sync_threads(3, 128)
                for j in T.Parallel(128):
                    Y[k, j] = staged[127 - j]

    assert (
        "a producer" in hopper.like_serial_reading(reverse, integers(8, 128), torch.zeros(8, 128)).explain()
    )


def test_a_loop_with_barriers_prefetches_on_gpus_before_hopper(ampere):
    @T.prim_func
    def peaks(X: T.Tensor((40, 1024)), n: T.int32, Y: T.Tensor((40,))):
        with T.Kernel(1, threads=128):
            x, peak = T.alloc_fragment((1024,), "float32"), T.alloc_fragment((1,), "float32")
            for k in T.serial(n):
                T.copy(X[k, :], x)
                T.reduce_max(x, peak, dim=0)
                T.copy(peak, Y[k : k + 1])

    x, y = torch.randn(40, 1024), torch.zeros(40)
    kernel = ampere(peaks, x, 11, y)
    assert_equal(y[:11], x[:11].amax(1))
    assert "prefetch.global.L2" in kernel.get_kernel_source() and kernel.asm["cubin"]


def test_a_prefetch_under_a_condition_on_a_fragment_in_a_loop_that_loads_in_batches(hopper):
    @T.prim_func
    def program(S: T.Tensor((1,)), X: T.Tensor((2,)), W: T.Tensor((768,)), Y: T.Tensor((2, 768)), n: T.int32):
        with T.Kernel(1, threads=128):
            s, y = T.alloc_fragment((1,), "float32"), T.alloc_fragment((2, 768), "float32")
            T.copy(S, s)
            T.clear(y)
            for i, j in T.Parallel(n, 768):
                if s[0] <= 0:
                    y[i, j] = X[i] + W[j]
            T.copy(y, Y)

    x, w, y = integers(2), integers(768), torch.ones(2, 768)
    hopper(program, torch.zeros(1), x, w, y, 2)
    assert_equal(y, x[:, None] + w)


def test_iterations_share_the_loads_of_a_window_that_slides(hopper):
    @T.prim_func
    def program(X: T.Tensor((35, 129), "bfloat16"), Y: T.Tensor((32, 129))):
        with T.Kernel(256, threads=128) as block:
            x, y = T.alloc_fragment((32, 128), "float32"), T.alloc_fragment((32, 128), "float32")
            if block == 0:
                T.clear(y)
                for tap in T.serial(4):
                    T.copy(X[tap, 0], x)
                    for i, j in T.Parallel(32, 128):
                        y[i, j] += x[i, j]
                T.copy(y, Y[0, 0])

    x, y = integers(35, 129).bfloat16(), torch.zeros(32, 129)
    kernel = hopper(program, x, y)
    assert_equal(y[:, :128], x.float().unfold(0, 4, 1).sum(2)[:, :128])
    assert kernel.asm["ptx"].count("ld.global") == 35
