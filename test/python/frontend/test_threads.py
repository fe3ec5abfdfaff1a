"""Shuffles, votes, random numbers, printing and assertions."""

import numpy as np
import pytest
from tracing import assert_refused, in_kernel, jit

import tilec
import tilec.language as T

THREADS = np.arange(64)
LANES = THREADS % 32


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda x: T.shfl_sync(x, 3), THREADS - LANES + 3),
        (lambda x: T.shfl_xor(x, 5), THREADS ^ 5),
        (lambda x: T.shfl_up(x, 1, width=8), THREADS - (THREADS % 8 > 0)),
        (lambda x: T.shfl_down(x, 2), THREADS + 2 * (LANES < 30)),
        (lambda x: T.tvm_warp_shuffle(0xFFFFFFFF, x, x % 32 ^ 1, 32, 32), THREADS ^ 1),
        (T.warp_reduce_sum, np.repeat([496, 1520], 32)),
        (T.warp_reduce_min, THREADS - LANES),
        (lambda x: T.any_sync(x == 40) * 2 + T.all_sync(x < 40), np.repeat([1, 2], 32)),
        (lambda x: T.ballot_sync(x % 32 >= 30) >> 28, np.full(64, 12)),
        (lambda x: T.syncthreads_count(x < 40) + T.syncthreads_and(x < 40), np.full(64, 40)),
        (lambda x: T.get_warp_idx() * 100 + T.get_lane_idx(), THREADS // 32 * 100 + LANES),
    ],
)
def test_exchanges(formula, expected):
    def body(Out):
        thread = T.get_thread_binding()
        Out[thread] = formula(thread)

    assert in_kernel(body, 64, threads=64) == expected.tolist()


def draws(count, seed, sequence, offset):
    def body(Out):
        T.rng_init(seed, sequence, offset)
        for i in T.serial(count):
            Out[i] = T.rng_rand()

    return [word % 2**32 for word in in_kernel(body, count)]


def test_philox_gives_the_published_words_for_a_zero_key_and_counter():
    assert draws(4, 0, 0, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


def test_an_offset_skips_numbers_and_sequences_differ():
    stream = draws(11, 2**40 + 7, 3, 0)
    assert draws(6, 2**40 + 7, 3, 5) == stream[5:]
    assert len({*stream, *draws(11, 2**40 + 7, 4, 0), *draws(11, 7, 3, 0)}) == 33


def test_random_floats_have_their_distributions():
    @jit
    def kernel():
        Out = T.empty(2, 2048)
        with T.Kernel(2, threads=1024) as block:
            T.rng_init(1)
            Out[0, block * 1024 + T.get_thread_binding()] = T.rng_rand_float()
            Out[1, block * 1024 + T.get_thread_binding()] = T.rng_rand_float(dist="normal")
        return Out

    uniform, normal = kernel()
    # Each bound is about four standard errors.
    assert uniform.min() > 0 and uniform.max() <= 1 and abs(uniform.mean() - 0.5) < 0.026
    assert abs(normal.mean()) < 0.09 and abs(normal.std() - 1) < 0.063


def test_print(capfd):
    def body(Out):
        tile = T.alloc_fragment(2, "float16")
        T.fill(tile, 1.5)
        T.print(tile, "100%")
        if T.get_thread_binding() == 3:
            T.print(T.uint32(2**31) + T.uint32(Out[0]), msg="big")

    in_kernel(body, threads=32)
    assert capfd.readouterr().out.splitlines() == [
        "block (0): 100% tile[0] = 1.5",
        "block (0): 100% tile[1] = 1.5",
        "block (0) thread 3: big 2147483648",
    ]


def test_assert_on_a_run_time_value_fires_when_the_kernel_runs():
    def body(Out):
        T.device_assert(Out[0] == 0)
        assert Out[0] > 0, "it is positive"  # here

    assert_refused(lambda: in_kernel(body), "it is positive", tilec.SimulationError)
