"""A value may be the end of a long chain, or of one in which every step uses the last twice."""

import pytest
import torch
from harness import assert_equal, integers

import tilec
import tilec.language as T


def halves(x):
    for _ in range(40):
        x = (x + 1) // 2 + x // 2
    return x


def sums(x):
    for step in range(40):
        x = (x + step) + (x - step) - x
    return x


def flips(x):
    for step in range(1200):
        x ^= step // 2
    return x


# Each gives back its argument.
chains = pytest.mark.parametrize("same", [halves, sums, flips])


@chains
@pytest.mark.sweep(targets=1)
def test_in_indices_and_loops(run, same):
    @T.prim_func
    def main(A: T.Tensor((64, 32), "float16"), C: T.Tensor((32, 32)), n: T.int32):
        with T.Kernel(1, threads=128) as block:
            a, c = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            T.clear(c)
            for k in T.Pipelined(same(n), num_stages=2):
                T.copy(A[same(k) * 32 : same(k) * 32 + 32, :], a)
                T.gemm(a, a, c)
            for i, j in T.Parallel(32, 32):
                C[T.int64(block) + i, same(j)] = c[i, j]

    a, c = integers(64, 32, dtype=torch.float16), torch.zeros(32, 32)
    assert run(main, a, c, 2).get_kernel_source()
    assert_equal(c, sum(tile @ tile for tile in a.float().split(32)))


@chains
@pytest.mark.sweep(targets=1)
def test_in_shapes_and_grids(run, same):
    m = T.dynamic("m")

    @T.prim_func
    def main(A: T.Tensor((m,)), B: T.Tensor((same(m),))):
        with T.Kernel(same(m), threads=32) as block:
            B[block] = A[block]

    a, b = integers(5), torch.zeros(5)
    kernel = run(main, a, b)
    assert_equal(b, a)
    with pytest.raises(tilec.ArgumentError, match=r"`B` must have size .{1,600} = 5 \(from `A`\)"):
        kernel(a.to(run.device), torch.zeros(6, device=run.device))


@pytest.mark.parametrize("place", [halves, flips, lambda j: T.if_then_else(j < 4, j + 4, j - 4)])
@pytest.mark.parametrize("is_on_tensor", [False, True])
@pytest.mark.sweep(targets=1)
def test_in_layouts(run, place, is_on_tensor):
    @T.prim_func
    def main(A: T.Tensor((8,)), B: T.Tensor((8,))):
        with T.Kernel(1, threads=32):
            shared = T.alloc_shared((8,), "float32")
            T.annotate_layout({A if is_on_tensor else shared: T.Layout((8,), lambda j: place(j) % 8)})
            T.copy(A, shared)
            T.copy(shared, B)

    a, b = integers(8, limit=1000), torch.zeros(8)
    run(main, a, b)
    assert_equal(b, a[[int(place(j)) for j in range(8)]] if is_on_tensor else a)


def below_20_by_and(j):
    holds = j < 20
    for step in range(40):
        holds = (holds & (j < 100 + step)) & (holds & (j > -100 - step))
    return holds


def below_20_by_or(j):
    holds = j < 20
    for step in range(40):
        holds = (holds & (j <= step)) | (holds & (j >= step))
    return holds


def itself(x):
    for _ in range(40):
        x = x * 0.5 + x * 0.5
    return x


@pytest.mark.parametrize("is_below_20", [below_20_by_and, below_20_by_or])
@pytest.mark.sweep(targets=1)
def test_in_masks_and_branches(run, is_below_20):
    @T.prim_func
    def main(A: T.Tensor((64, 32), "float16"), Sums: T.Tensor((32,)), Marks: T.Tensor((128,)), n: T.int32):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            row, sums = T.alloc_fragment((32,), "float32"), T.alloc_fragment((32,), "float32")
            T.clear(sums)
            for k in T.Pipelined(n, num_stages=2):
                T.copy(A[k * 32, 0], a)
                T.gemm(a, a, c, clear_accum=True)
                for i, j in T.Parallel(32, 32):
                    c[i, j] = T.if_then_else(is_below_20(j + k), c[i, j], 0)
                T.reduce_sum(c, row)
                for i in T.Parallel(32):
                    total = T.meta_var(itself(sums[i]))
                    sums[i] = total + row[i]
            T.copy(sums, Sums)
            if is_below_20(T.get_thread_binding()):
                Marks[T.get_thread_binding()] = 1

    a, sums, marks = integers(64, 32, dtype=torch.float16), torch.zeros(32), torch.zeros(128)
    run(main, a, sums, marks, 2)
    tiles = enumerate(a.float().split(32))
    assert_equal(sums, sum((tile @ tile)[:, : 20 - k].sum(1) for k, tile in tiles))
    assert_equal(marks, (torch.arange(128) < 20).float())
