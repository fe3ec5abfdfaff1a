"""Kernels whose author gives warpgroups their roles, and schedules TMA and the tensor cores."""

import pytest
import torch
from harness import assert_equal, count, integers, remarks

import tilec
import tilec.language as T

TILE, DEPTH, STAGES = 64, 32, 2


def pipelined(M, K, loader="tma", full=128, free=128, first_parity=1, registers=None, consumers=1):
    """The last warpgroup loads. The others keep one gemm in flight while they start the next."""
    steps, rows = -(-K // DEPTH), consumers * TILE

    @T.prim_func
    def program(A: T.Tensor((M, K), "float16"), B: T.Tensor((TILE, K), "float16"), C: T.Tensor((M, TILE))):
        with T.Kernel(T.ceildiv(M, rows), threads=128 * (consumers + 1)) as bx:
            a = T.alloc_shared((STAGES, rows, DEPTH), "float16")
            b = T.alloc_shared((STAGES, TILE, DEPTH), "float16")
            c = T.alloc_fragment((rows, TILE), "float32")
            loaded, released = T.alloc_barrier([full] * STAGES), T.alloc_barrier([free * consumers] * STAGES)
            with T.ws(consumers):
                if registers:
                    T.set_max_nreg(registers[0], 0)
                for k in T.serial(steps):
                    stage, lane = k % STAGES, T.get_thread_binding() % 128
                    T.barrier_wait(released[stage], k // STAGES % 2 ^ first_parity)
                    if loader == "tma":
                        T.tma_copy(A[bx * rows, k * DEPTH], a[stage, :, :], barrier=loaded[stage])
                        T.tma_copy(B[0, k * DEPTH], b[stage, :, :], barrier=loaded[stage])
                        T.barrier_arrive(loaded[stage])
                    elif loader == "one thread":
                        if T.shuffle_elect(128):
                            T.tma_copy(A[bx * rows, k * DEPTH], a[stage, :, :], barrier=loaded[stage])
                            T.tma_copy(B[0, k * DEPTH], b[stage, :, :], barrier=loaded[stage])
                            T.mbarrier_expect_tx(loaded[stage], 0)
                            T.mbarrier_arrive_expect_tx(loaded[stage], 0)
                    elif loader == "cp.async":
                        for part in T.serial(2):
                            i, j = part * 32 + lane // 4, lane % 4 * 8
                            for tile, tensor, row in ((a, A, bx * rows + i), (b, B, i)):
                                source = T.address_of(tensor[row, k * DEPTH + j])
                                T.ptx_cp_async(T.address_of(tile[stage, i, j]), source, 8)
                        T.cp_async_barrier_noinc(loaded[stage])
                    else:
                        T.copy(A[bx * rows, k * DEPTH], a[stage, :, :])
                        for i, j in T.Parallel(TILE, DEPTH):
                            b[stage, i, j] = -(-B[i, k * DEPTH + j] + 0)
                        T.barrier_arrive(loaded[stage])
            with T.ws(*range(consumers)):
                if registers:
                    T.set_max_nreg(registers[1], 1)
                T.clear(c)
                for k in T.serial(steps):
                    T.barrier_wait(loaded[k % STAGES], k // STAGES)
                    T.wgmma_gemm(a[k % STAGES, :, :], b[k % STAGES, :, :], c, transpose_B=True)
                    T.wait_wgmma(1)
                    if k > 0:
                        T.barrier_arrive(released[(k - 1) % STAGES])
                T.wait_wgmma(0)
                T.copy(c, C[bx * rows, 0])

    return program


def check(run, M=100, K=152, **options):
    a, b = (integers(rows, K, dtype=torch.float16) for rows in (M, TILE))
    c = torch.zeros(M, TILE)
    kernel = run(pipelined(M, K, **options), a, b, c)
    assert_equal(c, a.float() @ b.float().T)
    assert "serialised" not in kernel.explain()
    return kernel


@pytest.mark.parametrize("loader", ["tma", "one thread", "cp.async", "threads"])
@pytest.mark.parametrize("K", [32, 152])
def test_producer_and_consumer(hopper, loader, K):
    kernel = check(hopper, K=K, loader=loader, full=1 if loader == "one thread" else 128)
    assert "a wait was added" not in remarks(kernel)
    assert count(kernel, "bulk.tensor.shared") == (2 if loader in ("tma", "one thread") else 0)


def test_threads_copy_what_the_engine_cannot(hopper):
    assert "cannot be copied by TMA" in remarks(check(hopper, K=77))
    with pytest.raises(tilec.CompileError, match="may not start at multiples of 16 bytes"):
        check(hopper, K=77, loader="one thread", full=1)


def test_registers_move_between_warpgroups(hopper):
    kernel = check(hopper, M=200, consumers=2, registers=(24, 240))
    assert count(kernel, "setmaxregister") == 2 and "168 at entry" in kernel.explain()


def test_roles_within_one_loop_are_separated_and_share_registers(hopper):
    @T.prim_func
    def program(A: T.Tensor((3, 128, 128), "float16"), C: T.Tensor((128, 128))):
        with T.Kernel(1, threads=256):
            loaded, released, phase = T.alloc_barrier(128), T.alloc_barrier(128), T.alloc_var("int32")
            c = T.alloc_fragment((128, 128), "float32")
            T.clear(c)
            for k in T.serial(3):
                a = T.alloc_shared((128, 128), "float16")
                with T.ws(0):
                    T.barrier_wait(released, phase ^ 1)
                    T.tma_copy(A[k, :, :], a, barrier=loaded)
                    T.barrier_arrive(loaded)
                with T.ws(1):
                    T.barrier_wait(loaded, phase)
                    T.gemm(a, a, c)
                    T.barrier_arrive(released)
                phase ^= 1
            T.copy(c, C)

    a, c = integers(3, 128, 128, dtype=torch.float16), torch.zeros(128, 128)
    kernel = hopper(program, a, c)
    assert_equal(c, (a.float() @ a.float()).sum(0))
    assert "128 at entry, 216 for consumers" in kernel.explain() and "spills: 0" in kernel.explain()


def test_registers_that_would_never_come_are_refused():
    with pytest.raises(tilec.CompileError, match=r"240 \+ 240 \+ 40 registers.*504") as caught:
        tilec.compile(pipelined(128, 64, consumers=2, registers=(40, 240)), target="sm_90a")
    assert "T.set_max_nreg(registers[1], 1)" in str(caught.value)


@pytest.mark.parametrize(
    ("mistake", "state"),
    [
        ({"full": 256}, r"`loaded`\[0\], which lacks 128 of 256 arrivals"),
        ({"full": 64}, r"`loaded`\[0\], which counts 64 arrivals but got 128 at .*py:\d+"),
        ({"free": 256}, r"`released`\[0\], which lacks 128 of 256 arrivals"),
        ({"first_parity": 0}, r"phase 0 of the mbarrier `released`\[0\], which lacks 128 of 128 arrivals"),
    ],
)
def test_deadlock_names_the_barrier_and_each_group_s_line(mistake, state):
    kernel = tilec.compile(pipelined(64, 160, **mistake), target="sm_90a", execution_backend="sim")
    with pytest.raises(tilec.SimulationError, match=state) as caught:
        kernel(torch.ones(64, 160).half(), torch.ones(64, 160).half(), torch.zeros(64, 64))
    with open(__file__) as file:
        waits = [number for number, line in enumerate(file, 1) if line.lstrip().startswith("T.barrier_wait(")]
    for line, threads in zip(waits, ("threads 128-255", "threads 0-127"), strict=False):
        assert f"{__file__}:{line}: {threads}: waiting" in str(caught.value)


def in_one_block(body, threads=128):
    """`body(A, C, a, c, d)` has two tiles of A, in stages of `a`, to multiply into two tiles of C."""
    body = T.macro(body)

    @T.prim_func
    def program(A: T.Tensor((2, TILE, TILE), "float16"), C: T.Tensor((2, TILE, TILE)), n: T.int32):
        with T.Kernel(1, threads=threads):
            a = T.alloc_shared((2, TILE, TILE), "float16")
            c, d = T.alloc_fragment((TILE, TILE), "float32"), T.alloc_fragment((TILE, TILE), "float32")
            T.copy(A, a)
            T.clear(c)
            T.fill(d, 1)
            body(A, C, a, c, d, n)

    return program


def waits_for_each_in_turn(A, C, a, c, d, n):
    T.wgmma_gemm(a[0, :, :], a[1, :, :], c)
    for k in T.unroll(2):
        T.wgmma_gemm(a[k, :, :], a[k, :, :], d, clear_accum=k == 0)
    T.wait_wgmma(2)
    T.copy(c, C[0, :, :])
    T.wait_wgmma(0)
    T.copy(d, C[1, :, :])


def mixes_with_gemm(A, C, a, c, d, n):
    T.gemm(a[0, :, :], a[1, :, :], c)
    T.wgmma_gemm(a[1, :, :], a[1, :, :], c)
    T.gemm(a[1, :, :], a[0, :, :], d)
    T.copy(d, C[1, :, :])
    T.copy(c, C[0, :, :])


def waits_for_too_few(A, C, a, c, d, n):
    T.wgmma_gemm(a[0, :, :], a[1, :, :], c)
    for k in T.serial(n):
        T.wgmma_gemm(a[k % 2, :, :], a[1, :, :], d)
    T.wait_wgmma(1)
    T.copy(c, C[0, :, :])
    T.copy(d, C[1, :, :])


def never_waits(A, C, a, c, d, n):
    T.copy(d, C[1, :, :])
    T.wgmma_gemm(a[0, :, :], a[1, :, :], c)


def after_automatic_loads(A, C, a, c, d, n):
    tile = T.alloc_shared((TILE, TILE), "float16")
    for k in T.Pipelined(n, num_stages=2):
        T.copy(A[k % 2, :, :], tile)
        T.wgmma_gemm(tile, a[0, :, :], c)
        T.wait_wgmma(0)
    T.copy(c, C[0, :, :])


def stores_in_halves(A, C, a, c, d, n):
    staged = T.alloc_shared((2, TILE, TILE), "float32")
    for k in T.serial(2):
        T.gemm(a[k, :, :], a[1, :, :], c)
        T.tma_store_wait(1)
        T.copy(c, staged[k, :, :])
        T.tma_copy(staged[k, :, :32], C[k, :, :32])
        T.tma_copy(staged[k, :, 32:], C[k, :, 32:])
    T.tma_store_wait(0, read=False)


def each_warp_stores(A, C, a, c, d, n):
    staged = T.alloc_shared((4, 16, TILE), "float32")
    T.gemm(a[0, :, :], a[1, :, :], c)
    T.copy(c, T.reshape(staged, (TILE, TILE)))
    T.fence_proxy_async()
    warp = T.get_warp_idx()
    T.tma_copy(staged[warp, :, :], C[0, warp * 16 : warp * 16 + 16, :], leader_scope_threads=32)


@pytest.mark.parametrize(
    "body",
    [
        waits_for_each_in_turn,
        mixes_with_gemm,
        waits_for_too_few,
        never_waits,
        after_automatic_loads,
        stores_in_halves,
        each_warp_stores,
    ],
)
def test_asynchronous_work_has_its_serial_meaning(hopper, body):
    for n in (0, 3):
        arguments = integers(2, TILE, TILE, dtype=torch.float16), torch.zeros(2, TILE, TILE), n
        kernel = hopper.like_serial_reading(in_one_block(body), *arguments)
    assert ("a wait was added" in remarks(kernel)) == (body is waits_for_too_few)


def test_copy_engine_reads_what_the_kernel_wrote(hopper):
    def body(A, C, a, c, d, n):
        arrived, tile = T.alloc_barrier(128), T.alloc_shared((TILE, TILE), "float32")
        for k in T.serial(n):
            T.copy(d, C[0, :, :])
            T.tma_copy(C[0, :, :], tile, barrier=arrived)
            T.barrier_arrive(arrived)
            T.barrier_wait(arrived, k)
            for i, j in T.Parallel(TILE, TILE):
                d[i, j] += tile[j, i] * j

    c, expected = torch.zeros(2, TILE, TILE), torch.ones(TILE, TILE)
    kernel = hopper(in_one_block(body), torch.zeros(2, TILE, TILE).half(), c, 3)
    for _ in range(2):
        expected = expected + expected.T * torch.arange(TILE)
    assert_equal(c[0], expected)
    assert "fence.proxy.async;" in kernel.asm["ptx"]


def test_groups_meet_at_a_numbered_barrier(hopper):
    def body(A, C, a, c, d, n):
        with T.ws(0):
            T.sync_threads(5, 256)
            T.gemm(a[0, :, :], a[1, :, :], c)
            T.copy(c, C[0, :, :])
        with T.ws(1):
            T.fill(a[0, :, :], 2)
            T.named_barrier_arrive(5, 256)

    a, c = integers(2, TILE, TILE, dtype=torch.float16), torch.zeros(2, TILE, TILE)
    hopper(in_one_block(body, threads=256), a, c, 0)
    assert_equal(c[0], 2 * a[1].float().sum(0).expand(TILE, TILE))


@pytest.mark.parametrize("target", ["sm_89", "gfx942"])
@pytest.mark.parametrize(
    ("statement", "instruction"),
    [
        (lambda A, a, c: T.wgmma_gemm(a[0, :, :], a[1, :, :], c), "wgmma"),
        (lambda A, a, c: T.wait_wgmma(0), "wgmma"),
        (lambda A, a, c: T.barrier_arrive(T.alloc_barrier(128)), "mbarrier"),
        (lambda A, a, c: T.tma_copy(a, A), "TMA"),
        (lambda A, a, c: T.inc_max_nreg(240), "setmaxnreg"),
        (lambda A, a, c: T.fence_proxy_async(), "proxy fence"),
    ],
)
def test_other_targets_say_which_has_the_instruction(target, statement, instruction):
    def body(A, C, a, c, d, n):
        statement(A, a, c)

    with pytest.raises(
        tilec.CompileError, match=f"{target} has no {instruction}.*have it are sm_90a"
    ) as caught:
        tilec.compile(in_one_block(body), target=target)
    assert caught.value.line == statement.__code__.co_firstlineno


def under_a_loaded_condition(A, a, c):
    if A[0, 0, T.get_thread_binding()] > 0:
        T.tma_copy(a, A)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (lambda A, a, c: T.wgmma_gemm(a[0, :, :8], a[1, :8, :], c), "cannot use wgmma, because K is not"),
        (lambda A, a, c: T.tma_copy(A, a), "needs `barrier` for a load"),
        (lambda A, a, c: T.tma_copy(A[0, :, :], c), "between global and shared memory"),
        (lambda A, a, c: T.barrier_arrive(T.alloc_barrier([1, 1])), "needs one barrier"),
        (lambda A, a, c: T.alloc_barrier([1, 1])[2], "index 2 is outside"),
        (lambda A, a, c: T.alloc_barrier(0), "counts 1 to"),
        (lambda A, a, c: T.clear(T.alloc_barrier(1)), "holds barriers"),
        (lambda A, a, c: T.barrier_wait(a, 0), "needs a barrier from T.alloc_barrier"),
        (lambda A, a, c: T.set_max_nreg(100, 1), "in multiples of 8"),
        (lambda A, a, c: T.wait_wgmma(-1), "cannot be negative"),
        (T.macro(under_a_loaded_condition), "which threads get here is not known"),
    ],
)
def test_misuse_is_refused(statement, message):
    def body(A, C, a, c, d, n):
        statement(A, a, c)

    with pytest.raises(tilec.CompileError, match=message) as caught:
        tilec.compile(in_one_block(body), target="sm_90a")
    assert caught.value.file == __file__


@pytest.mark.parametrize("target", ["sm_100a", "sm_120"])
def test_blackwell_has_no_wgmma(target):
    def body(A, C, a, c, d, n):
        T.wgmma_gemm(a[0, :, :], a[1, :, :], c)

    with pytest.raises(tilec.CompileError, match=f"{target} has no wgmma; .* have it are sm_90a\\b(?!,)"):
        tilec.compile(in_one_block(body), target=target)


@pytest.mark.parametrize("is_written", [False, True])
def test_a_bulk_store_follows_the_threads_own_accesses_to_its_tensor(hopper, is_written):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((64, 64), "float16")
            for i, j in T.Parallel(64, 64):
                tile[i, j] = A[i, j] + 1
            if is_written:
                T.fill(A, 7)
            T.tma_copy(tile, A)
            T.tma_store_wait()

    a = integers(64, 64, dtype=torch.float16)
    expected = a + 1
    assert "fence.proxy.async;" in hopper(main, a).get_kernel_source()
    assert_equal(a, expected)


def test_a_store_keeps_the_engine_when_its_kernel_becomes_persistent(hopper):
    @T.prim_func
    def main(A: T.Tensor((2, 128, 32)), B: T.Tensor((2, 128, 32)), tiles: T.int32):
        with T.Kernel(tiles, 2, threads=128) as (bx, by):
            tile, total = T.alloc_shared((64, 32), "float32"), T.alloc_shared((64, 32), "float32")
            T.clear(total)
            for k in T.Pipelined(8, num_stages=2):
                T.copy(A[k % 2, bx * 64, 0], tile)
                for i, j in T.Parallel(64, 32):
                    total[i, j] += tile[i, j]
            T.tma_copy(total, B[by, bx * 64, 0])
            T.tma_store_wait()

    kernel = hopper.like_serial_reading(main, integers(2, 128, 32), torch.zeros(2, 128, 32), 2)
    assert "persistent" in kernel.explain() and count(kernel, "bulk.tensor.global")


def test_a_fetch_waits_for_the_gemm_that_reads_its_whole_buffer(hopper):
    @T.prim_func
    def main(A: T.Tensor((64, 96), "float16"), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 32), "float16"), T.alloc_fragment((64, 64), "float32")
            full = T.alloc_barrier(128)
            T.clear(c)
            for k in range(3):
                T.tma_copy(A[0, k * 32], a, barrier=full)
                T.barrier_arrive(full)
                T.barrier_wait(full, k)
                T.wgmma_gemm(a, a, c, transpose_B=True)
            T.wait_wgmma(0)
            T.copy(c, C)

    kernel = hopper.like_serial_reading(main, integers(64, 96, dtype=torch.float16), torch.zeros(64, 64))
    assert "a wait was added" in remarks(kernel)


@pytest.mark.parametrize("waits", [False, True])
def test_a_block_that_returns_waits_for_its_gemms(hopper, waits):
    @T.prim_func
    def program(A: T.Tensor((64, 64), "float16"), C: T.Tensor((128, 64)), steps: T.int32):
        with T.Kernel(2) as bx:
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.clear(c)
            for step in T.serial(steps):
                T.wgmma_gemm(a, a, c)
                if waits:
                    T.wait_wgmma(1)
                if bx == 1 and step == 1:
                    return
            T.copy(c, C[bx * 64, 0])

    a, c = integers(64, 64, dtype=torch.float16), torch.zeros(128, 64)
    hopper(program, a, c, 3)
    assert_equal(c, torch.cat([3 * a.float() @ a.float(), torch.zeros(64, 64)]))


@pytest.mark.parametrize("is_whole", [False, True])
def test_all_wait_for_a_gemm_before_some_overwrite_its_operand(hopper, is_whole):
    def body(A, C, a, c, d, n):
        b = T.alloc_shared((TILE, TILE), "float16")
        T.copy(A[1, :, :], b)
        T.wgmma_gemm(b, b, c)
        if T.get_thread_binding() < 64:
            if is_whole:
                T.clear(b)
            else:
                b[T.get_thread_binding(), 0] = 1
            T.copy(b, C[1, :, :])
        T.wait_wgmma(0)
        T.copy(c, C[0, :, :])

    arguments = integers(2, TILE, TILE, dtype=torch.float16), torch.zeros(2, TILE, TILE), 0
    assert "a wait was added" in remarks(hopper.like_serial_reading(in_one_block(body), *arguments))
