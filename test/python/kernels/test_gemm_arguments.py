"""The gemms take their arguments in TileLang's order, and drop none that has a meaning."""

import pytest
import torch
from harness import assert_equal, integers

import tilec
import tilec.language as T


def product(multiply):
    @T.prim_func
    def program(A: T.Tensor((128, 64), "float16"), B: T.Tensor((64, 32), "float16"), C: T.Tensor((128, 32))):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 32), "float16")
            c, done = T.alloc_tmem((128, 32), "float32"), T.alloc_barrier(1)
            T.copy(A, a)
            T.copy(B, b)
            multiply([a, b, c, False, False, T.GemmWarpPolicy.Square, True], done)
            T.barrier_wait(done, 0)
            T.copy(c, C)

    return program


@pytest.mark.parametrize(
    "multiply",
    [
        lambda first, done: T.gemm(*first, 1, done, {"hint": 1}),
        lambda first, done: T.gemm(*first, wg_wait=-1, mbar=done),
    ],
)
def test_the_barrier_gets_its_arrival(blackwell, multiply):
    a, b = integers(128, 64, dtype=torch.float16), integers(64, 32, dtype=torch.float16)
    blackwell(product(multiply), a, b, c := torch.zeros(128, 32))
    assert_equal(c, a.float() @ b.float())


@pytest.mark.parametrize(
    ("multiply", "message"),
    [
        (lambda first, done: T.gemm(*first, done), "`k_pack`"),
        (lambda first, done: T.gemm(*first, wg_wait=done), "`wg_wait`"),
        (lambda first, done: T.gemm(*first, 1, -1), "did you mean wg_wait=-1"),
        (lambda first, done: T.gemm(*first, 1, None, done), "`annotations` of T.gemm must be a dict"),
        (lambda first, done: T.wgmma_gemm(*first, done), "`annotations` of T.wgmma_gemm must be a dict"),
        (lambda first, done: T.tcgen05_gemm(*first, annotations={"use_2cta": 1}), "with use_2cta=True"),
    ],
)
def test_an_argument_in_the_wrong_place_is_refused(multiply, message):
    with pytest.raises(tilec.TilecError, match=message) as caught:
        tilec.compile(product(multiply), target="sm_100a")
    assert caught.value.where.file == __file__
