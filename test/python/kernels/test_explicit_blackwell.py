"""Kernels whose author allocates tensor memory, and schedules the gemms into it."""

import pytest
import torch
from harness import assert_equal, count, integers

import tilec
import tilec.language as T


def operands(M, N, K, dtype="float16"):
    a, b = (integers(rows, K, dtype=T.dtype(dtype).as_torch()) for rows in (M, N))
    return a, b, a.float() @ b.float().T


@pytest.mark.parametrize(
    ("rows", "columns", "dtype", "threads"),
    [
        (128, 32, "float32", 128),
        (64, 32, "bfloat16", 256),
        (256, 64, "int8", 128),
        (128, 32, "float16", 192),
        (128, 32, "int32", 384),
    ],
)
def test_copies_and_fills(blackwell, rows, columns, dtype, threads):
    half = columns // 2

    @T.prim_func
    def program(A: T.Tensor((rows, columns), "float32"), B: T.Tensor((2, rows, columns), "float32")):
        with T.Kernel(1, threads=threads):
            tiles, x = T.alloc_tmem((2, rows, columns), dtype), T.alloc_fragment((rows, half), dtype)
            T.copy(A, tiles[0, :, :])
            T.fill(tiles[1, :, :], 3)
            T.copy(tiles[0, 0, half], x)
            for i, j in T.Parallel(rows, half):
                x[i, j] += 1
            T.copy(x, tiles[1, :, :half])
            for n in T.serial(2):
                T.copy(tiles[n, :, :], B[n, :, :])
            T.deallocate_tmem(tiles)

    a, b = integers(rows, columns, limit=100), torch.zeros(2, rows, columns)
    blackwell.like_serial_reading(program, a, b)
    assert_equal(b, torch.stack([a, torch.cat([a[:, half:] + 1, torch.full((rows, half), 3)], 1)]))


@pytest.mark.parametrize(
    ("M", "dtype", "accumulator", "stages"),
    [(128, "float16", "float32", 2), (64, "float8_e4m3fn", "float16", 0), (256, "int8", "int32", 3)],
)
def test_gemm_into_tensor_memory_is_complete_when_it_returns(blackwell, M, dtype, accumulator, stages):
    @T.prim_func
    def program(A: T.Tensor((M, 128), dtype), B: T.Tensor((32, 128), dtype), C: T.Tensor((M, 32))):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((M, 32), dtype), T.alloc_shared((32, 32), dtype)
            c = T.alloc_tmem((M, 32), accumulator)
            T.fill(c, 1)
            for k in T.Pipelined(4, num_stages=stages):
                T.copy(A[0, k * 32], a)
                T.copy(B[0, k * 32], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C)

    (a, b, product), c = operands(M, 32, 128, dtype), torch.zeros(M, 32)
    assert count(blackwell.like_serial_reading(program, a, b, c), "tcgen05.mma")
    assert_equal(c, product + 1)


def chained(multiply, stages=2):
    """(A @ B.T) @ D, whose second gemm has its left operand in tensor memory."""

    @T.prim_func
    def program(
        A: T.Tensor((128, 96), "float16"),
        B: T.Tensor((32, 96), "float16"),
        D: T.Tensor((32, 16), "float16"),
        C: T.Tensor((128, 16)),
    ):
        with T.Kernel(1, threads=128):
            a, b, d = (T.alloc_shared(shape, "float16") for shape in ((128, 32), (32, 32), (32, 16)))
            first, left = T.alloc_tmem((128, 32), "float32"), T.alloc_tmem((128, 32), "float16")
            second, done = T.alloc_tmem((128, 16), "float32"), T.alloc_barrier(1)
            T.annotate_layout({a: tilec.layout.make_tcgen05mma_swizzled_layout(a)})
            for k in T.Pipelined(3, num_stages=stages):
                T.copy(A[0, k * 32], a)
                T.copy(B[0, k * 32], b)
                multiply(a, b, first, True, k == 0, done, k)
            T.copy(first, left)
            T.copy(D, d)
            T.tcgen05_before_thread_sync()
            T.sync_threads()
            T.tcgen05_after_thread_sync()
            multiply(left, d, second, False, True, done, 3)
            T.copy(second, C)

    return program


@T.macro
def start_and_wait(a, b, c, is_transposed, clear, done, phase):
    T.tcgen05_gemm(a, b, c, transpose_B=is_transposed, clear_accum=clear, mbar=done)
    T.barrier_wait(done, phase)


@T.macro
def signal_later(a, b, c, is_transposed, clear, done, phase):
    if T.shuffle_elect(0):
        T.tcgen05_gemm(a, b, c, transpose_B=is_transposed, clear_accum=clear, mbar=None)
        T.tcgen05_mma_arrive(done)
    T.barrier_wait(done, phase)


@T.macro
def waiting_gemm(a, b, c, is_transposed, clear, done, phase):
    T.gemm(a, b, c, transpose_B=is_transposed, clear_accum=clear, mbar=done)


@T.macro
def wait_twice(a, b, c, is_transposed, clear, done, phase):
    waiting_gemm(a, b, c, is_transposed, clear, done, phase)
    T.barrier_wait(done, phase)


@T.macro
def never_wait(a, b, c, is_transposed, clear, done, phase):
    T.tcgen05_gemm(a, b, c, transpose_B=is_transposed, clear_accum=clear)


def check_chain(run, multiply, stages):
    (a, b, product), d = operands(128, 32, 96), integers(32, 16, dtype=torch.float16)
    run(chained(multiply, stages), a, b, d, c := torch.zeros(128, 16))
    assert_equal(c, product @ d.float())


@pytest.mark.parametrize(
    ("multiply", "stages"),
    [(start_and_wait, 2), (start_and_wait, 0), (signal_later, 0), (waiting_gemm, 2), (wait_twice, 0)],
)
def test_ways_to_wait_for_a_gemm(blackwell, multiply, stages):
    check_chain(blackwell, multiply, stages)


def test_the_simulator_finds_a_missing_wait(blackwell):
    with pytest.raises(tilec.SimulationError, match=r"race on `[ab]`|in flight"):
        check_chain(blackwell, never_wait, 0)


def with_roles(K, rows=128, columns=64, depth=32, stages=2, loads="own", registers=False):
    """One warp loads, one multiplies, and all store. `loads` says whose barrier a pair's loads count at."""
    blocks, steps = 1 if loads == "own" else 2, K // depth
    share = columns // blocks

    @T.prim_func
    def program(
        A: T.Tensor((blocks * rows, K), "float16"),
        B: T.Tensor((columns, K), "float16"),
        C: T.Tensor((blocks * rows, columns)),
    ):
        with T.ClusterKernel(blocks, cluster_dims=blocks, threads=384 if registers else 128) as rank:
            a = T.alloc_shared((stages, rows, depth), "float16")
            b = T.alloc_shared((stages, share, depth), "float16")
            c, staged = T.alloc_tmem((rows, columns), "float32"), T.alloc_shared((rows, columns), "float32")
            full = T.alloc_cluster_barrier([32 * blocks] * stages)
            landed, free, done = T.alloc_barrier(32), T.alloc_barrier([1] * stages), T.alloc_barrier(1)
            warp = T.get_thread_binding() // 32
            if warp == 0:
                if registers:
                    T.dec_max_nreg(40)
                for k in T.serial(steps):
                    barrier = landed if loads == "each" else full[k % stages]
                    T.barrier_wait(free[k % stages], k // stages ^ 1)
                    T.tma_copy(A[rank * rows, k * depth], a[k % stages, :, :], barrier=barrier)
                    T.tma_copy(B[rank * share, k * depth], b[k % stages, :, :], barrier=barrier)
                    if loads == "each":
                        T.barrier_arrive(landed)
                        T.barrier_wait(landed, k)
                    T.barrier_arrive(full[k % stages], 0)
            elif warp == 1 and T.block_rank_in_cluster() == 0:
                if registers:
                    T.dec_max_nreg(40)
                for k in T.serial(steps):
                    T.barrier_wait(full[k % stages], k // stages)
                    tiles = a[k % stages, :, :], b[k % stages, :, :], c
                    T.tcgen05_gemm(
                        *tiles, False, True, clear_accum=k == 0, mbar=free[k % stages], use_2cta=blocks == 2
                    )
                T.tcgen05_mma_arrive(done, arrive_2cta=blocks == 2)
            elif warp >= 2 and registers:
                if warp < 4:
                    T.dec_max_nreg(40)
                else:
                    T.inc_max_nreg(232)
            T.barrier_wait(done, 0)
            T.copy(c, staged)
            T.copy(staged, C[rank * rows, 0])

    return program, (blocks * rows, columns, K)


def check_roles(run, K=160, **options):
    program, sizes = with_roles(K, **options)
    a, b, product = operands(*sizes)
    kernel = run(program, a, b, c := torch.zeros_like(product))
    assert_equal(c, product)
    return kernel


def test_warps_that_each_give_up_registers_do_so_as_one_warpgroup(blackwell):
    assert count(check_roles(blackwell, registers=True), "setmaxregister") == 2


def test_the_result_takes_the_operands_room_if_it_has_to(blackwell):
    check_roles(blackwell, K=192, columns=256, depth=64, stages=3)


@pytest.mark.parametrize(("loads", "rows"), [("each", 128), ("even", 128), ("even", 64)])
def test_pairs(blackwell, loads, rows):
    ptx = check_roles(blackwell, loads=loads, rows=rows).get_kernel_source()
    loads_for_pair = [line for line in ptx.splitlines() if "bulk.tensor" in line and "cta_group::2" in line]
    assert "tcgen05.mma.cta_group::2" in ptx and bool(loads_for_pair) == (loads == "even")


def test_threads_cannot_stand_in_for_the_loads_of_a_pair(blackwell):
    with pytest.raises(tilec.CompileError, match="`a` cannot be copied by TMA"):
        check_roles(blackwell, K=68, loads="even")


def refused(body, message, target="sm_100a", threads=128, cluster=1):
    def program(A: T.Tensor((128, 64))):
        with T.ClusterKernel(2, cluster_dims=cluster, threads=threads):
            c, a = T.alloc_tmem((128, 64), "float32"), T.alloc_shared((128, 64), "float16")
            body(c, a, A)
            T.copy(c, A)

    with pytest.raises(tilec.CompileError, match=message) as caught:
        tilec.compile(T.prim_func(program), target=target)
    assert caught.value.file == __file__


def gemm(c, a, N=64, K=64, dtype="float16", **options):
    T.tcgen05_gemm(a[:, :K], T.alloc_shared((K, N), dtype), c, **options)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            lambda c, a, A: T.alloc_tmem((100, 8), "float32"),
            r"multiple of 64 rows, but got the shape \(100, 8",
        ),
        (lambda c, a, A: T.alloc_tmem((128, 6), "int8"), "and of 4 columns"),
        (lambda c, a, A: T.alloc_tmem(128, "float32"), "multiple of 64 rows"),
        (lambda c, a, A: T.alloc_tmem((128, 8), "float64"), "8, 16 or 32 bits, but got float64"),
        (lambda c, a, A: T.clear(T.alloc_tmem((2, 128, 256), "int32")[0, :, :]), "needs 576 columns"),
        (lambda c, a, A: c[0, 0] + 1, "single elements are out of reach"),
        (lambda c, a, A: A.store([0, 0], c[0, 0]), "single elements are out of reach"),
        (lambda c, a, A: c.store([0, 0], 1), "single elements are out of reach"),
        (lambda c, a, A: T.exp(c[0, 0]), "`c`"),
        (lambda c, a, A: T.address_of(c[0, 0]), "cannot be in tensor memory"),
        (lambda c, a, A: T.view(c, dtype="int32"), "cannot be viewed"),
        (lambda c, a, A: T.copy(c[0, :], A[0, :]), "single elements or rows"),
        (lambda c, a, A: T.copy(c, T.alloc_local((128, 64), "float32")), "local buffer"),
        (lambda c, a, A: T.copy(c[:32, :], A[:32, :]), "not whole bands of 128 rows"),
        (lambda c, a, A: T.reduce_max(c, T.alloc_fragment(128, "float32")), "cannot be in tensor memory"),
        (lambda c, a, A: T.tma_copy(c, A), "cannot be in tensor memory"),
        (lambda c, a, A: T.deallocate_tmem(a), "needs a buffer from T.alloc_tmem"),
        (lambda c, a, A: gemm(T.alloc_fragment((128, 64), "float32"), a), "must be in tensor memory"),
        (lambda c, a, A: gemm(c, T.alloc_fragment((128, 64), "float16")), "A of a gemm into tensor memory"),
        (lambda c, a, A: gemm(c, a, K=24), "K is not a multiple of 16"),
        (lambda c, a, A: gemm(c, a, N=32, use_2cta=True), "needs pairs of blocks"),
        (lambda c, a, A: T.tcgen05_mma_arrive(T.alloc_barrier(1), True), "needs pairs of blocks"),
        (lambda c, a, A: T.wgmma_gemm(a, a[:64, :], c), "C of T.wgmma_gemm must be a fragment"),
    ],
)
def test_refusals(body, message):
    refused(body, message)


def test_refusals_that_depend_on_the_launch():
    refused(lambda c, a, A: None, "sm_90a has no tensor memory", target="sm_90a")
    refused(lambda c, a, A: T.sync_threads(), "threads 0 to 63 are not whole warpgroups", threads=64)
    refused(lambda c, a, A: gemm(c, a, use_2cta=True), "both halves of", cluster=2)
    refused(lambda c, a, A: (gemm(c, a), gemm(c, a, N=32, use_2cta=True)), "all for pairs", cluster=2)

    def cut_a_folded_tile(c, a, A):
        T.tcgen05_gemm(a[:64, :], a[:64, :32], low := T.alloc_tmem((64, 64), "float32"), use_2cta=True)
        T.copy(low[:, :32], A[:64, :32])

    refused(cut_a_folded_tile, "cannot be cut into columns", cluster=2)
