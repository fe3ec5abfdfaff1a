"""Gemms whose accumulator is in shared memory."""

import pytest
import torch
from harness import assert_equal, count, integers

import tilec.language as T


def summing(before, after, threads=128):
    """`before` and `after` are what each of three steps does around its gemm, into one half of `c`."""

    @T.prim_func
    def program(A: T.Tensor((64, 96), "float16"), B: T.Tensor((96, 32), "float16"), C: T.Tensor((2, 64, 32))):
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 32), "float16")
            c = T.alloc_shared((2, 64, 32), "float32")
            T.copy(C, c)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[0, k * 32], a)
                T.copy(B[k * 32, 0], b)
                half, clears = before(k)
                T.gemm(a, b, c[half, :, :], clear_accum=clears)
                after(c)
            T.copy(c, C)

    return program


def check(run, before=lambda k: (1, False), after=lambda c: None, **options):
    a, b, c = integers(64, 96, dtype=torch.half), integers(96, 32, dtype=torch.half), integers(2, 64, 32)
    return run.like_serial_reading(summing(before, after, **options), a, b, c)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a", "gfx942"], indirect=True)
def test_stays_in_registers_throughout_a_loop(run):
    a, b, c = integers(64, 96, dtype=torch.half), integers(96, 32, dtype=torch.half), integers(2, 64, 32)
    expected = torch.stack([c[0], c[1] + a.float() @ b.float()])
    kernel = run(summing(lambda k: (1, False), lambda c: None), a, b, c)
    assert_equal(c, expected)
    assert run.target != "sm_90a" or count(kernel, "wgmma_wait pending 1")


@T.macro
def mix_halves(c):
    for i, j in T.Parallel(64, 32):
        c[0, i, j] += c[1, 63 - i, j]


@pytest.mark.parametrize(
    "options",
    [
        {"after": mix_halves},
        {"before": lambda k: (k % 2, False)},
        {"before": lambda k: (0, k == 1)},
        {"before": lambda k: (k % 2, True), "threads": 40},
    ],
    ids=["other uses", "moving slice", "cleared on the way", "no instruction"],
)
def test_reads_as_the_serial_program(hopper, options):
    check(hopper, **options)


def test_clearing_needs_no_initial_value(hopper):
    @T.prim_func
    def program(A: T.Tensor((64, 64), "int8"), C: T.Tensor((64, 64), "int32")):
        with T.Kernel(1, threads=256):
            a, c = T.alloc_shared((64, 64), "int8"), T.alloc_shared((64, 64), "int32")
            T.copy(A, a)
            if T.get_thread_binding() >= 128:
                for k in T.serial(2):
                    T.gemm(a, a, c, transpose_B=True, clear_accum=k == 0)
            T.copy(c, C)

    a, c = integers(64, 64, dtype=torch.int8), torch.zeros(64, 64, dtype=torch.int32)
    hopper(program, a, c)
    assert_equal(c, 2 * a.double() @ a.double().T)
