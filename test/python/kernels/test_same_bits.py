"""An expression has the same bits in every kernel, on every target, and in the reference interpreter."""

import random
import re
from fractions import Fraction

import pytest
import torch
from harness import assert_equal, count
from test_layouts import with_random_layouts

import tilec
import tilec.language as T

ONE_OF_EACH_VENDOR = pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)


def fma(a, b, c):
    """It is rounded to odd as a float32 or float64, and so only once as `a.dtype`."""
    wide = torch.float64 if a.dtype.itemsize > 2 else torch.float32
    exact = [
        Fraction(x) * Fraction(y) + Fraction(z)
        for x, y, z in zip(*(t.tolist() for t in (a, b, c)), strict=True)
    ]
    near = torch.tensor([*map(float, exact)], dtype=wide)
    if a.dtype == wide:
        return near
    side = torch.tensor([(x > y) - (x < y) for x, y in zip(exact, near.tolist(), strict=True)])
    is_even = near.view(getattr(torch, f"int{8 * wide.itemsize}")) % 2 == 0
    return torch.where(is_even & (side != 0), near.nextafter((side * torch.inf).to(wide)), near).to(a.dtype)


def through_variable(value):
    variable = T.alloc_var(value.dtype, value)
    return variable.load()


#: Each spelling, and what it computes.
RULE = [
    (lambda a, b, c, d: a * b + c, lambda a, b, c, d: fma(a, b, c)),
    (lambda a, b, c, d: c - a * b, lambda a, b, c, d: fma(-a, b, c)),
    (lambda a, b, c, d: -(a * b) + d, lambda a, b, c, d: fma(-a, b, d)),
    (lambda a, b, c, d: a * b - c * d, lambda a, b, c, d: fma(a, b, -(c * d))),
    (lambda a, b, c, d: c * d - a * b, lambda a, b, c, d: fma(c, d, -(a * b))),
    (lambda a, b, c, d: a * b + c * d + a * d, lambda a, b, c, d: fma(a, d, fma(a, b, c * d))),
    (lambda a, b, c, d: a * b, lambda a, b, c, d: a * b),
    (lambda a, b, c, d: through_variable(a * b) + c, lambda a, b, c, d: a * b + c),
    (lambda a, b, c, d: T.fmul(a, b) + c, lambda a, b, c, d: a * b + c),
    (lambda a, b, c, d: T.ieee_add(a * b, c), lambda a, b, c, d: a * b + c),
    (lambda a, b, c, d: T.Select(a == a, a * b, d) + c, lambda a, b, c, d: a * b + c),
]


@ONE_OF_EACH_VENDOR
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_sum_fuses_its_first_product(run, dtype):
    @T.prim_func
    def main(X: T.Tensor((4, 256), dtype), Out: T.Tensor((len(RULE), 256), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(256):
                for row, (spelling, _) in enumerate(RULE):
                    Out[row, i] = spelling(X[0, i], X[1, i], X[2, i], X[3, i])

    x = torch.randn(4, 256, dtype=torch.float64).to(getattr(torch, dtype))
    out = x.new_zeros(len(RULE), 256)
    kernel = run.like_serial_reading(main, x, out)
    assert_equal(out, torch.stack([meaning(*x) for _, meaning in RULE]))
    assert not torch.equal(out[0], out[7])
    assert "contract" not in kernel.asm["llir"]
    # ptxas may fuse whatever has no rounding mode.
    assert run.is_amd or not re.search(r"\b(add|sub|mul)\.b?f\d", kernel.asm["ptx"])


@pytest.mark.parametrize("target", ["sm_90a"], indirect=True)
@pytest.mark.parametrize(("loop", "threads"), [(T.serial, 128), (T.unroll, 32)])
def test_unrolling_does_not_choose_another_product(run, loop, threads):
    @T.prim_func
    def main(W: T.Tensor((4,)), X: T.Tensor((4, 128)), Out: T.Tensor((128,))):
        with T.Kernel(1, threads=threads):
            total = T.alloc_fragment((128,), "float32")
            for i in T.Parallel(128):
                total[i] = W[0] * X[0, i]
                for k in loop(1, 4):
                    total[i] += W[k] * X[k, i]
            T.copy(total, Out)

    w, x, out = torch.randn(4), torch.randn(4, 128), torch.zeros(128)
    run(main, w, x, out)
    expected = w[0] * x[0]
    for k in range(1, 4):
        expected = fma(w[k].expand(128), x[k], expected)
    assert_equal(out, expected)


def test_an_fma_is_not_rounded_twice():
    """Each product is a tie, which only the far smaller addend breaks."""
    for dtype, digits in (("bfloat16", 8), ("float32", 24), ("float64", 53)):

        @T.prim_func
        def main(X: T.Tensor((3,), dtype), Out: T.Tensor((1,), dtype)):
            with T.Kernel(1, threads=32):
                Out[0] = X[0] * X[1] + X[2]

        x = torch.tensor([1 + 2.0 ** (1 - digits), 1.5, -(2.0**-100)], dtype=getattr(torch, dtype))
        tilec.compile(main, execution_backend="reference")(x, out := x.new_zeros(1))
        assert out.item() == 1.5 + 2.0 ** (1 - digits) != (x[0] * x[1]).item()


@ONE_OF_EACH_VENDOR
def test_the_lanes_of_a_warp_agree_on_a_sum_of_products(run):
    @T.prim_func
    def main(X: T.Tensor((2, 128)), Out: T.Tensor((128,))):
        with T.Kernel(1, threads=128):
            i = T.get_thread_binding()
            Out[i] = T.warp_reduce_sum(X[0, i] * X[1, i])

    x, out = torch.randn(2, 128), torch.zeros(128)
    run(main, x, out)
    assert_equal(
        out,
        in_pairs(
            (x[0] * x[1]).view(4, 2, 2, 2, 2, 2).permute(5, 4, 3, 2, 1, 0).reshape(32, 4)
        ).repeat_interleave(32),
    )


def in_pairs(terms):
    while len(terms) > 1:
        terms = [sum(terms[first : first + 2]) for first in range(0, len(terms), 2)]
    return terms[0]


@pytest.mark.parametrize("seed", range(16))
def test_a_short_sum_is_in_pairs_whatever_its_layout(hopper, seed):
    rng = random.Random(seed)
    length, others, dim = rng.choice([3, 4, 6, 7, 8, 8]), rng.choice([1, 4, 24, 64]), rng.randrange(2)
    shape, threads = (others, length) if dim else (length, others), rng.choice([32, 96, 128])

    @T.prim_func
    def main(X: T.Tensor(shape), Out: T.Tensor((others,))):
        with T.Kernel(1, threads=threads):
            x, total = T.alloc_fragment(shape, "float32"), T.alloc_fragment((others,), "float32")
            T.copy(Out, total)
            for i, j in T.Parallel(*shape):
                x[i, j] = X[i, j] * 0.3
            T.reduce_sum(x, total, dim=dim, clear=False)
            T.copy(total, Out)

    x, old = torch.randn(shape) * 2.0 ** torch.randint(-3, 4, shape), torch.randn(others)
    hopper.like_serial_reading(with_random_layouts(seed)(main), x, out := old.clone())
    assert_equal(out, old + in_pairs((x * 0.3).unbind(dim)))


def test_a_long_sum_fuses_the_products_that_it_adds(hopper):
    @T.prim_func
    def main(X: T.Tensor((2, 4096)), Out: T.Tensor((2,))):
        with T.Kernel(1, threads=128):
            products, total = T.alloc_fragment((4096,), "float32"), T.alloc_fragment((1,), "float32")
            gathered = T.alloc_reducer((1,), "float32")
            T.reducer_init(gathered)
            for i in T.Parallel(4096):
                products[i] = X[0, i] * X[1, i]
                T.reducer_update(gathered[0], X[0, i] * X[0, i])
            T.reduce_sum(products, total, dim=0)
            T.finalize_reducer(gathered, Out[1:2])
            T.copy(total, Out[0:1])

    x, out = torch.randint(-9, 10, (2, 4096)).float(), torch.zeros(2)
    kernel = hopper(main, x, out)
    assert_equal(out, torch.stack([x[0] @ x[1], x[0] @ x[0]]))
    # Each of the reduction's four chains starts with a plain product.
    assert count(kernel, "math.fma") == 28 + 32
