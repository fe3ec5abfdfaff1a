"""`T.sync_grid`, the barrier for a whole grid."""

import threading

import pytest
import torch
from harness import assert_equal, integers

import tilec
import tilec.language as T


def rotation(grid, rounds, width=96):
    """In each round every block takes its neighbour's row, so any block that runs ahead spoils the result."""
    blocks = grid[0] * grid[1]

    @T.prim_func
    def main(A: T.Tensor((blocks, width), "int32")):
        with T.Kernel(*grid, threads=128) as (x, y):
            row, block = T.alloc_fragment((width,), "int32"), y * grid[0] + x
            for _ in T.serial(rounds):
                T.copy(A[(block + 1) % blocks, :], row)
                T.sync_grid()
                for i in T.Parallel(width):
                    A[block, i] = row[i] + block
                T.sync_grid()

    return main


@pytest.mark.parametrize("grid", [(1, 1), (5, 1), (2, 3)])
@pytest.mark.sweep(targets=3)
def test_blocks_see_each_others_writes_in_every_round(run, grid):
    a = integers(grid[0] * grid[1], 96, dtype=torch.int32, limit=1000)
    expected = a.clone()
    for _ in range(3):
        expected = expected.roll(-1, 0) + torch.arange(len(a))[:, None]
    run.like_serial_reading(rotation(grid, 3), a)
    assert_equal(a, expected)


def test_each_kernel_and_call_starts_afresh_whatever_its_grid(run):
    n = T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor((n,), "int32"), B: T.Tensor((n,), "int32")):
        with T.Kernel(n, threads=32) as block:
            B[block] = A[block] * 2
            T.sync_grid()
            A[block] = B[n - 1 - block]
        with T.Kernel(2, threads=32) as block:
            B[block] = block + 7
            T.sync_grid()
            A[block] = B[1 - block]

    for size in (7, 3):
        a = torch.arange(size, dtype=torch.int32)
        run.like_serial_reading(main, a, torch.zeros_like(a))
        assert a.tolist() == [8, 7, *range(2 * (size - 3), -1, -2)]


@pytest.mark.sweep(targets=3)
def test_a_gemm_reads_the_tiles_that_other_blocks_computed(run):
    matrix = T.Tensor((256, 256), "float16")

    @T.macro
    def multiply(A, B, C, x, y):
        a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 128), "float16")
        c = T.alloc_fragment((128, 128), "float32")
        T.clear(c)
        for k in T.Pipelined(4, num_stages=2):
            T.copy(A[y * 128, k * 64], a)
            T.copy(B[k * 64, x * 128], b)
            T.gemm(a, b, c)
        T.copy(c, C[y * 128, x * 128])

    @T.prim_func
    def main(A: matrix, B: matrix, C: matrix, D: matrix):
        with T.Kernel(2, 2, threads=128) as (x, y):
            multiply(A, B, C, x, y)
            T.sync_grid()
            multiply(C, B, D, x, y)

    a, b = (integers(256, 256, dtype=torch.float16, limit=1) for _ in range(2))
    c, d = torch.zeros_like(a), torch.zeros_like(a)
    run(main, a, b, c, d)
    assert_equal(d, (a.float() @ b.float() @ b.float()).half())


@pytest.mark.parametrize("backend", ["sim", "reference"])
def test_a_barrier_that_one_block_misses_is_reported(backend):
    @T.prim_func
    def main(A: T.Tensor((3,), "int32")):
        with T.Kernel(3, threads=32) as block:
            if block != 1:
                T.sync_grid()
            A[block] = 1

    threads = threading.enumerate()
    with pytest.raises(tilec.SimulationError, match=r"deadlock|never ends"):
        tilec.compile(main, execution_backend=backend)(torch.zeros(3, dtype=torch.int32))
    for thread in set(threading.enumerate()) - set(threads):
        thread.join(10)
        assert not thread.is_alive()


def test_a_barrier_after_a_return_is_refused():
    with pytest.raises(tilec.CompileError, match="cannot follow a `return`"):

        @T.prim_func
        def main(A: T.Tensor((3,), "int32")):
            with T.Kernel(3, threads=32) as block:
                if A[block] == 0:
                    return
                T.sync_grid()
