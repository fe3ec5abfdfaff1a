"""Stated roundings, against fractions. On AMD the simulator runs the expansion that its backend makes."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import torch
from harness import Runner

import tilec
import tilec.language as T
from tilec.passes import pipeline
from tilec.targets.amd.lowering import to_llvm

MODES, COUNT = ("rn", "rz", "ru", "rd"), 128
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def expanded_early(monkeypatch):
    (step,) = (each for each in to_llvm.PIPELINE if each.name == "amd-expand-rounding")
    passes_for = pipeline.passes_for
    monkeypatch.setattr(
        pipeline, "passes_for", lambda target: (*passes_for(target), *[step] * target.name.startswith("gfx"))
    )


def apply(run, functions, operands, result="float64"):
    """A row for each function of the rows of `operands`."""
    shape = len(functions), operands.shape[1]

    @T.prim_func
    def main(X: T.Tensor(operands.shape, operands.dtype), Out: T.Tensor(shape, result)):
        with T.Kernel(1, threads=shape[1]):
            i = T.get_thread_binding()
            for row, function in enumerate(functions):
                Out[row, i] = function(*[X[n, i] for n in range(len(operands))])

    out = np.zeros(shape, result)
    kernel = run(main, torch.from_numpy(operands), torch.from_numpy(out))
    assert run.is_amd or kernel.asm["cubin"]
    return out


def samples(dtype, rows):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = [0.0, -0.0, 1, -1, 3, math.inf, -math.inf, math.nan, info.max, -info.max, info.smallest_subnormal]
    spread = rng.normal(size=(rows, COUNT)) * 2.0 ** rng.choice(
        [0, 0, 0, 9, 16, -20, info.minexp], (rows, COUNT)
    )
    spread[:, :64] = np.where(rng.random((rows, 64)) < 0.7, rng.choice(edges, (rows, 64)), spread[:, :64])
    spread[:2, :3] = [[1, 0.0, -0.0], [-1, 0.0, -0.0]][:rows]
    return spread.astype(dtype)


def rounded(is_below, near, mode):
    """Moves the float `near` if it is on the wrong side. `is_below(x)` is the sign of `exact - x`."""
    side = -math.copysign(1, near) if np.isinf(near) else is_below(Fraction(float(near)))
    wanted = {"rn": 0, "ru": 1, "rd": -1, "rz": -math.copysign(1, near)}[mode]
    return np.nextafter(near, type(near)(side * math.inf)) if side == wanted != 0 else near


def sign(x):
    return (x > 0) - (x < 0)


def assert_same(actual, expected, what):
    expected = np.array(expected, np.float64)
    np.testing.assert_array_equal(actual, expected, what)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]), what)


#: The function, its value to nearest, and the sign of what a result `r` lacks.
OPERATIONS = {
    "ieee_add": (2, np.add, lambda r, a, b: sign(a + b - r)),
    "ieee_sub": (2, np.subtract, lambda r, a, b: sign(a - b - r)),
    "ieee_mul": (2, np.multiply, lambda r, a, b: sign(a * b - r)),
    "ieee_fdiv": (2, np.divide, lambda r, a, b: sign(a / b - r)),
    "ieee_frcp": (1, np.reciprocal, lambda r, a: sign(1 / a - r)),
    "ieee_fsqrt": (1, np.sqrt, lambda r, a: sign(a - r * r)),
    "ieee_fmaf": (
        3,
        lambda a, b, c: type(a)(np.longdouble(a) * b + c),
        lambda r, a, b, c: sign(a * b + c - r),
    ),
}


def expect(name, mode, numbers):
    count, nearest, lack = OPERATIONS[name]
    numbers = numbers[:count]
    near, divides_by_zero = nearest(*numbers), name in ("ieee_fdiv", "ieee_frcp") and numbers[-1] == 0
    if np.isnan(near) or not np.isfinite(numbers).all() or divides_by_zero:
        return near
    exact = [Fraction(float(each)) for each in numbers]
    if mode == "rd" and name in ("ieee_add", "ieee_sub", "ieee_fmaf") and lack(0, *exact) == 0:
        return -nearest(-numbers[0], *numbers[1:-1], -numbers[-1])
    return rounded(lambda result: lack(result, *exact), near, mode)


@pytest.mark.parametrize(
    ("target", "dtype"),
    [("sm_90a", "float16"), ("sm_90a", "float32"), ("sm_90a", "float64"), ("gfx942", "float32")],
    indirect=["target"],
)
def test_arithmetic_rounds_as_it_is_told(run, dtype):
    cases, x = [*itertools.product(OPERATIONS, MODES)], samples(dtype, 3)
    functions = [lambda *xs, n=n, m=m: getattr(T, n)(*xs[: OPERATIONS[n][0]], m) for n, m in cases]
    for actual, (name, mode) in zip(apply(run, functions, x), cases, strict=True):
        assert_same(actual, [expect(name, mode, numbers) for numbers in x.T], f"{name} {mode}")


def converted(number, dtype, mode):
    info = ml_dtypes.finfo(dtype)
    if number == 0 or not math.isfinite(number):
        return number
    exponent = max(
        math.frexp(number)[1] if isinstance(number, float) else abs(number).bit_length(), info.minexp + 1
    )
    unit = Fraction(2) ** (exponent - 1 - info.nmant)
    whole = {"rn": round, "rz": math.trunc, "ru": math.ceil, "rd": math.floor}[mode](Fraction(number) / unit)
    may_grow = mode in ("rn", "ru" if number > 0 else "rd")
    size = abs(whole) * unit
    return math.copysign(size if size <= float(info.max) else math.inf if may_grow else info.max, number)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "gfx942"], indirect=True)
@pytest.mark.parametrize("source", ["float32", "float64", "int32", "uint64"])
def test_conversions_round_as_they_are_told(run, source):
    rng, dtypes = np.random.default_rng(1), ["float16", "bfloat16", "float32", "float64"]
    words = rng.integers(0, 2**64, (1, COUNT), np.uint64) >> rng.choice(np.uint64([0, 20, 45]), (1, COUNT))
    words[0, :3] = 0, 2**64 - 1, 2**31 - 1
    x = samples(source, 1) if "float" in source else words.astype(source)
    cases = [*itertools.product(dtypes, MODES)]
    functions = [lambda x, t=t, m=m: T.cast(x, t, round=m) for t, m in cases]
    for actual, (dtype, mode) in zip(apply(run, functions, x), cases, strict=True):
        assert_same(actual, [converted(each, dtype, mode) for each in x[0].tolist()], f"{dtype} {mode}")


def test_small_floats_round_as_they_are_told_and_may_overflow(hopper):
    x = samples("float32", 1)
    x[0, -4:] = 464, 465, -61440, 61439
    cases = [*itertools.product(["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"], MODES)]
    functions = [lambda x, t=t, m=m: T.cast(x, t, round=m) for t, m in cases]
    functions += [lambda x, t=t: T.cast(x, t, sat=False) for t in ("float8_e4m3fn", "float8_e5m2")]
    *stated, e4m3, e5m2, tf32 = apply(hopper, [*functions, lambda x: T.cast(x, "tfloat32", "rn", False)], x)
    for actual, (dtype, mode) in zip(stated, cases, strict=True):
        largest, numbers = float(ml_dtypes.finfo(dtype).max), x[0][~np.isnan(x[0])].tolist()
        expected = np.clip([converted(each, dtype, mode) for each in numbers], -largest, largest)
        assert_same(actual[~np.isnan(x[0])], expected, f"{dtype} {mode}")
    assert_same(e4m3, x[0].astype(ml_dtypes.float8_e4m3fn), "e4m3")
    assert_same(e5m2, x[0].astype(ml_dtypes.float8_e5m2), "e5m2")
    is_in_half = (abs(x[0]) > 2**-14) & (abs(x[0]) < 65504)
    assert_same(tf32[is_in_half], x[0][is_in_half].astype(np.float16), "tf32")


@pytest.mark.parametrize(("dtype", "bits"), [("float16", 13), ("bfloat16", 16), ("float8_e4m3fn", 16)])
def test_stochastic_rounding_goes_out_in_proportion(hopper, dtype, bits):
    step, noise = float(ml_dtypes.finfo(dtype).eps), np.arange(COUNT, dtype=np.uint32) * (2**bits // COUNT)
    pair = T.float32x2(1 + step / 4, -1 - step * 7 / 8)
    functions = [lambda r, n=n: T.cast(pair, f"{dtype}x2", "rs", rbits=r * 0x10001)[n] for n in (0, 1)]
    low, high = apply(hopper, functions, noise[None])
    assert_same(low, [1] * 96 + [1 + step] * 32, "the even lane")
    assert_same(high, [-1] * 16 + [-1 - step] * 112, "the odd lane")


def test_an_fma_of_bfloat16_rounds_once_on_amd():
    x = np.repeat(np.float32([[1 + 2**-7], [1.5], [0]]), 64, axis=1)
    x[2, :3] = -(2.0**-100), 2.0**-100, math.inf
    (actual,) = apply(Runner("gfx942", "cpu"), [lambda *xs: T.fma(*(T.bfloat16(each) for each in xs))], x)
    assert_same(actual[:4], [1.5 + 2**-7, 1.5 + 2**-6, math.inf, 1.5 + 2**-6], "fma")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: T.ieee_add(x, x, "up"), "the rounding modes are rn, rz"),
        (lambda x: T.cast(x, "float16", "rs"), "`rbits` go together"),
        (lambda x: T.cast(x, "int32", "rs", rbits=1), "is to a float of 16 bits or fewer"),
        (lambda x: T.cast(x, "float8_e5m2", "rz", sat=False), "does not saturate rounds to nearest"),
        (lambda x: T.ieee_mul(T.float64(x), x, "rz"), "gfx942 has no float64 mul with a directed rounding"),
    ],
)
def test_a_rounding_that_cannot_be_had_is_refused(function, message):
    with pytest.raises(tilec.CompileError, match=message):
        apply(Runner("gfx942", "cpu"), [function], np.ones((1, 32), np.float32))
