"""Running loads ahead, in a producer or in an earlier iteration, must not change what a loop computes."""

import pytest
import torch
from harness import assert_equal, count, integers, remarks

import tilec
import tilec.language as T
from tilec.targets.availability import TMA

ROWS, WIDTH, TILES = 8, 32, 7


def around(body, width=WIDTH, threads=128):
    """A kernel of three blocks, each of which runs `body` and then stores `total`."""
    body = T.macro(body)

    @T.prim_func
    def program(
        A: T.Tensor((3, TILES * ROWS, width)),
        Table: T.Tensor((TILES,), "int32"),
        Out: T.Tensor((3, ROWS, width)),
        n: T.int32,
    ):
        with T.Kernel(3, threads=threads) as bx:
            tile, total = T.alloc_shared((ROWS, width), "float32"), T.alloc_fragment((ROWS, width), "float32")
            T.clear(total)
            body(A, Table, bx, n, tile, total)
            T.copy(total, Out[bx, :, :])

    return program


@T.macro
def take_in(tile, total):
    """Depends on the order of the tiles, and reads what other threads loaded."""
    rows, width = total.shape
    for i, j in T.Parallel(rows, width):
        total[i, j] = total[i, j] * 2 + tile[rows - 1 - i, width - 1 - j]


def check(run, body, trips=(0, 1, 2, 3, TILES), width=WIDTH, threads=128):
    program = around(body, width, threads)
    for n in trips:
        table = torch.tensor([4, 0, 3, 6, 1, 1, 5], dtype=torch.int32)
        kernel = run.like_serial_reading(
            program, integers(3, TILES * ROWS, width), table, torch.zeros(3, ROWS, width), n
        )
    return kernel


def is_loaded_ahead(kernel):
    if count(kernel, "rocdl.kernel"):
        # Only the registers that receive the next tile are named after it.
        return count(kernel, 'memref.alloca() {tile.name = "tile"}') > 0
    # A load that is only awaited late uses the same instruction.
    in_place = {tilec.PassConfigKey.TL_ENABLE_ASYNC_COPY: False}
    kernel = tilec.compile(kernel.prim_func, target=kernel.target, pass_configs=in_place)
    return count(kernel, "bulk.tensor.shared") + count(kernel, "device_async_copy") > 0


@pytest.mark.parametrize("threads", [48, 128])
@pytest.mark.sweep(targets=4)
def test_plain_loop(run, threads):
    def body(A, Table, bx, n, tile, total):
        for k in T.Pipelined(n, num_stages=3):
            T.copy(A[bx, k * ROWS, 0], tile)
            take_in(tile, total)

    assert is_loaded_ahead(check(run, body, threads=threads))


def test_loop_that_starts_late_or_ends_before_it_starts(run):
    def body(A, Table, bx, n, tile, total):
        for k in T.Pipelined(bx + 1, n, num_stages=3):
            T.copy(A[bx, k * ROWS, 0], tile)
            take_in(tile, total)

    assert is_loaded_ahead(check(run, body))


def test_tile_is_read_before_it_is_refilled(run):
    def body(A, Table, bx, n, tile, total):
        T.fill(tile, 1)
        for k in T.Pipelined(n, num_stages=2):
            take_in(tile, total)
            T.copy(A[bx, k * ROWS, 0], tile)

    # A tile that waits in registers reaches shared memory at its usual time.
    assert is_loaded_ahead(check(run, body)) == run.is_amd


def test_tile_is_read_after_the_loop(run):
    def body(A, Table, bx, n, tile, total):
        for k in T.Pipelined(n, num_stages=2):
            T.copy(A[bx, k * ROWS, 0], tile)
            take_in(tile, total)
        take_in(tile, total)

    check(run, body, trips=(1, 2, 3))


def test_iteration_writes_what_the_next_one_loads(run):
    def body(A, Table, bx, n, tile, total):
        for k in T.Pipelined(n, num_stages=3):
            T.copy(A[bx, k * ROWS, 0], tile)
            take_in(tile, total)
            T.copy(total, A[bx, (k + 1) * ROWS, 0])

    assert "changes meanwhile" in remarks(check(run, body))


def test_skipped_load_leaves_the_previous_tile(run):
    def body(A, Table, bx, n, tile, total):
        for k in T.Pipelined(n, num_stages=3):
            if k % 3 == 0:
                T.copy(A[bx, k * ROWS, 0], tile)
            take_in(tile, total)

    check(run, body)


def test_whole_iterations_are_skipped(run):
    def body(A, Table, bx, n, tile, total):
        for k in T.Pipelined(n, num_stages=2):
            if Table[k] > bx:
                T.copy(A[bx, Table[k] * ROWS, 0], tile)
                take_in(tile, total)

    assert is_loaded_ahead(check(run, body))


def test_address_is_a_variable_that_the_loop_advances(run):
    def body(A, Table, bx, n, tile, total):
        position = T.alloc_var("int32", bx)
        for _ in T.Pipelined(n, num_stages=3):
            T.copy(A[bx, position * ROWS, 0], tile)
            take_in(tile, total)
            position = Table[position]

    check(run, body)


def test_address_comes_from_shared_memory(run):
    def body(A, Table, bx, n, tile, total):
        table = T.alloc_shared((TILES,), "int32")
        T.copy(Table, table)
        for k in T.Pipelined(n, num_stages=3):
            T.copy(A[bx, table[k] * ROWS, 0], tile)
            take_in(tile, total)

    assert is_loaded_ahead(check(run, body))


def test_rows_are_gathered(run):
    def body(A, Table, bx, n, tile, total):
        for k in T.Pipelined(n, num_stages=3):
            for i, j in T.Parallel(ROWS, WIDTH):
                tile[i, j] = A[bx, Table[(k + i) % TILES] * 10, j] if i != k else 0
            take_in(tile, total)

    assert is_loaded_ahead(check(run, body))


def test_loop_is_left_early(run):
    def body(A, Table, bx, n, tile, total):
        for k in T.Pipelined(n, num_stages=3):
            if Table[k] == 6 - 3 * bx:
                break
            T.copy(A[bx, k * ROWS, 0], tile)
            take_in(tile, total)

    check(run, body)


def test_tile_is_changed_in_place(run):
    def body(A, Table, bx, n, tile, total):
        for k in T.Pipelined(n, num_stages=2):
            T.copy(A[bx, k * ROWS, 0], tile)
            for j in T.Parallel(WIDTH):
                tile[k, j] += 1
            take_in(tile, total)

    assert is_loaded_ahead(check(run, body))


def test_one_buffer_serves_several_loads_and_loops(run):
    def body(A, Table, bx, n, tile, total):
        T.copy(A[bx, 5, 0], tile)
        take_in(tile, total)
        for k in T.Pipelined(n, num_stages=2):
            T.copy(A[bx, k * ROWS, 0], tile)
            take_in(tile, total)
            T.copy(A[bx, k, 0], tile)
            take_in(tile, total)
        for k in T.Pipelined(2, num_stages=3):
            T.copy(A[bx, k * ROWS + 1, 0], tile)
            take_in(tile, total)

    assert is_loaded_ahead(check(run, body))


def test_nested_pipelines(run):
    def body(A, Table, bx, n, tile, total):
        outer = T.alloc_shared((ROWS, WIDTH), "float32")
        for k in T.Pipelined(n, num_stages=2):
            T.copy(A[bx, k * ROWS, 0], outer)
            for step in T.Pipelined(k, num_stages=3):
                T.copy(A[bx, step, 0], tile)
                take_in(tile, total)
            take_in(outer, total)

    assert is_loaded_ahead(check(run, body, trips=(0, 1, 5)))


@pytest.mark.parametrize("trips", [1, 4])
def test_bulk_and_per_thread_loads_in_one_loop(run, trips):
    @T.prim_func
    def program(A: T.Tensor((8 * trips, 256)), B: T.Tensor((8 * trips, 250)), Out: T.Tensor((8, 250))):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((8, 256), "float32"), T.alloc_shared((8, 250), "float32")
            total = T.alloc_fragment((8, 250), "float32")
            T.clear(total)
            for k in T.Pipelined(trips, num_stages=3):
                T.copy(A[k * 8, 0], a)
                T.copy(B[k * 8, 0], b)
                for i, j in T.Parallel(8, 250):
                    total[i, j] += a[i, j + 6] * b[7 - i, j]
            T.copy(total, Out)

    a, b, out = integers(trips, 8, 256), integers(trips, 8, 250), torch.zeros(8, 250)
    run(program, a.flatten(0, 1), b.flatten(0, 1), out)
    assert_equal(out, (a[:, :, 6:] * b.flip(1)).sum(0))


@pytest.mark.parametrize("threads", [512, 896, 1024])
def test_block_with_little_or_no_room_for_a_producer(hopper, threads):
    def body(A, Table, bx, n, tile, total):
        for k in T.Pipelined(n, num_stages=2):
            T.copy(A[bx, k * ROWS, 0], tile)
            take_in(tile, total)

    assert bool(count(check(hopper, body, trips=(3,), threads=threads), "mbarrier.init")) == (threads < 1024)


def test_later_stores_win_over_earlier_ones(run):
    @T.prim_func
    def program(
        A: T.Tensor((8 * ROWS, WIDTH)),
        Overlapping: T.Tensor((8 * ROWS, WIDTH)),
        Apart: T.Tensor((8 * ROWS, WIDTH)),
    ):
        with T.Kernel(1, threads=128):
            tile, staged = T.alloc_shared((ROWS, WIDTH), "float32"), T.alloc_shared((ROWS, WIDTH), "float32")
            for k in T.Pipelined(8, num_stages=2):
                T.copy(A[k * ROWS, 0], tile)
                for i, j in T.Parallel(ROWS, WIDTH):
                    staged[i, j] = tile[i, WIDTH - 1 - j]
                T.copy(staged, Overlapping[k * 3, 0])
                T.copy(staged, Apart[k * ROWS, 0])

    kernel = run.like_serial_reading(program, integers(8 * ROWS, WIDTH), *torch.zeros(2, 8 * ROWS, WIDTH))
    assert count(kernel, "bulk.tensor.global") == (run.target in TMA)


def test_loading_loop_that_also_counts(run):
    def body(A, Table, bx, n, tile, total):
        for k in T.Pipelined(n, num_stages=2):
            has_loaded = T.alloc_var("float32", 0)
            for i, j in T.Parallel(ROWS, WIDTH):
                tile[i, j] = A[bx, k * ROWS + i, j]
                has_loaded = 1
            for i, j in T.Parallel(ROWS, WIDTH):
                total[i, j] += tile[i, j] + has_loaded

    a, out = integers(3, TILES * ROWS, WIDTH), torch.zeros(3, ROWS, WIDTH)
    run(around(body), a, torch.zeros(TILES, dtype=torch.int32), out, TILES)
    assert_equal(out, a.view(3, TILES, ROWS, WIDTH).sum(1) + TILES)


def test_a_producer_takes_only_so_many_buffers(hopper):
    @T.prim_func
    def main(A: T.Tensor((8, 18, 64)), B: T.Tensor((64,))):
        with T.Kernel(1):
            total = T.alloc_fragment((64,), "float32")
            T.clear(total)
            for k in T.Pipelined(8, num_stages=2):
                for row in tuple(range(18)):
                    tile = T.alloc_shared((64,), "float32")
                    T.copy(A[k, row, :], tile)
                    for i in T.Parallel(64):
                        total[i] += tile[i]
            T.copy(total, B)

    kernel = hopper.like_serial_reading(main, integers(8, 18, 64), torch.empty(64))
    assert count(kernel, "bulk.tensor.shared") == 16 and "only 16 buffers" in remarks(kernel)


@pytest.mark.parametrize("place", ["before", "within", "after"])
def test_no_load_runs_ahead_of_the_flag_that_another_kernel_sets(run, place):
    @T.macro
    def wait(flag: T.Ref):
        while T.atomic_load(flag, "acquire") == 0:
            pass

    @T.prim_func
    def main(Ready: T.Tensor((8,), "int32"), A: T.Tensor((8, 8, 64)), B: T.Tensor((8, 8, 64))):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((8, 64), "float32")
            if place == "before":
                wait(Ready[0])
            for k in T.Pipelined(8, num_stages=2):
                if place == "within":
                    wait(Ready[k])
                T.copy(A[k, 0, 0], tile)
                T.copy(tile, B[k, 0, 0])
            if place == "after":
                wait(Ready[0])

    a, b = integers(8, 8, 64), torch.empty(8, 8, 64)
    kernel = run(main, torch.ones(8, dtype=torch.int32), a, b)
    assert_equal(b, a)
    assert ("not loaded ahead, because it must not pass" in remarks(kernel)) == (place == "within")
    has_producer = count(kernel, "bulk.tensor.shared") > 0
    assert has_producer == (place == "after" and run.target in TMA)
