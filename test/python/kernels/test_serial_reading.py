"""Statements whose reads and writes overlap compute what their serial reading says."""

import pytest
import torch
from harness import assert_equal, integers, remarks

import tilec.language as T

ALLOCATE = {"shared": T.alloc_shared, "fragment": T.alloc_fragment}


@pytest.mark.parametrize("scope", ALLOCATE)
@pytest.mark.parametrize("is_dynamic", [False, True])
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
