"""Arithmetic, conversions and math functions."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from tracing import each, in_kernel

import tilec.language as T
from tilec.frontend.expressions import ranges
from tilec.frontend.expressions.values import Result


def unknown(dtype):
    return Result(T.dtype(dtype))


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("float16", 0.5, "float32"),
        ("float16", 2, "float16"),
        ("uint8", 1, "int32"),
        ("int32", 2**40, "int64"),
        ("float16", "bfloat16", "float16"),
        ("bfloat16", "float32", "float32"),
        ("float8_e4m3fn", "bfloat16", "bfloat16"),
        ("float8_e5m2", "int64", "float8_e5m2"),
        ("int32", "uint32", "uint32"),
        ("uint16", "int64", "int64"),
        ("bool", "int8", "int8"),
    ],
)
def test_promotion(a, b, expected):
    x, y = unknown(a), unknown(b) if isinstance(b, str) else b
    assert (x * y).dtype == (y + x).dtype == expected


def test_literals_do_not_widen_bitwise_operators():
    x = unknown("uint8")
    assert [(x & 15).dtype, (x >> 1).dtype, (3 ^ x).dtype, (x | 256).dtype] == ["uint8"] * 3 + ["int32"]


DIVISIONS = {
    "floordiv": lambda a, b: a // b,
    "floormod": lambda a, b: a % b,
    "truncdiv": lambda a, b: int(a / b),
    "truncmod": lambda a, b: int(math.fmod(a, b)),
}


@pytest.mark.parametrize("name", DIVISIONS)
def test_division_rounds_alike_when_folded_and_at_run_time(name):
    pairs = list(itertools.product((-8, -3, 0, 3, 8), (-4, -1, 1, 4)))
    expected = [DIVISIONS[name](a, b) for a, b in pairs]

    def divide(a, b):
        return getattr(T, name)(a, b)

    assert [divide(a, b) for a, b in pairs] == expected
    assert each(divide, "int32", *np.array(pairs, np.int32).T.copy()).tolist() == expected


def test_unsigned_values_compare_divide_and_shift_as_unsigned():
    def formula(x, y):
        return T.cast(x > y, "uint32") + x // y + x % y + (x >> 31) + T.max(x, y)

    x, y = np.array([0xF0000000, 5], np.uint32), np.array([7, 0x80000000], np.uint32)
    np.testing.assert_array_equal(
        each(formula, "uint32", x, y), (x > y) + x // y + x % y + (x >> 31) + np.maximum(x, y)
    )


def test_float_division_follows_python():
    def formula(x, y):
        return x // y * 100 + x % y

    x, y = np.float32([7.5, -7.5, 7.5]), np.float32([2, 2, -2])
    np.testing.assert_array_equal(each(formula, "float32", x, y), x // y * 100 + x % y)


def test_a_literal_keeps_its_precision_beside_a_float64():
    def scale(x):
        return x * 0.1

    assert each(scale, "float64", np.ones(1)).item() == 0.1


def test_constants_round_as_run_time_values_do():
    def body(Out):
        Out[0] = T.bfloat16(259)
        Out[1] = T.float32(T.float16(2049.0))
        Out[2] = T.float32(2**24) + 1.0
        Out[3] = T.cast(1000.0, "float8_e4m3fn")
        Out[4] = T.cast(T.float32(1.0625001), "float8_e4m3fn") * 8.0
        Out[5] = T.uint8(200) + T.uint8(100)
        Out[6] = T.int32(-2.7)
        Out[7] = T.ceil(2.5) + T.min_value("int8")

    assert in_kernel(body) == [260, 2048, 2**24, 448, 9, 300, -2, -125]


def test_a_nan_loses_to_a_number_and_equals_nothing():
    def formula(x, y):
        return T.max(x, y) + T.min(y, x) + (x != x) * 10 + (x == x) * 100 + T.isnan(y) * 1000

    assert each(formula, "float32", np.float32([np.nan, 1]), np.float32([2, 2])).tolist() == [14, 103]


FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt")},
    **{
        name: getattr(np, name)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc")
    },
    "atan": np.arctan,
    "erf": np.vectorize(math.erf),
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "exp10": lambda x: 10**x,
    "round": np.rint,
    "__exp": np.exp,
    "__exp10": lambda x: 10**x,
    "ieee_frsqrt": lambda x: x**-0.5,
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (ml_dtypes.bfloat16, 2**-8)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_math_functions(name, dtype, tolerance):
    def apply(x):
        result = getattr(T, name)(x)
        assert result.dtype == x.dtype
        return result

    x = np.array([0.25, 0.5, 1.5, 2.5], dtype)
    np.testing.assert_allclose(
        each(apply, "float32", x), FUNCTIONS[name](x.astype(np.float64)), rtol=tolerance
    )


@pytest.mark.parametrize("name", ["hypot", "nextafter", "copysign"])
def test_functions_of_two_floats_at_the_edges(name):
    def apply(x, y):
        return getattr(T, name)(x, y)

    edges = [0, -0.0, 1, -3, 1e30, np.inf, np.nan]
    x, y = np.float32(list(itertools.product(edges, edges))).T.copy()
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x, y)
    np.testing.assert_array_max_ulp(
        each(apply, "float32", x, y), expected, maxulp=1 if name == "hypot" else 0
    )


def test_ldexp_takes_powers_that_are_out_of_range():
    def apply(x, n):
        return T.ldexp(x, n)

    x, n = np.float32([3, 2**-140, 2**100]), np.int32([2, 200, -220])
    np.testing.assert_array_equal(each(apply, "float32", x, n), np.ldexp(x, n))


def test_ieee_operations_round_at_every_step():
    def formula(x, y):
        return T.ieee_fdiv(T.ieee_add(T.ieee_mul(x, y), y), T.ieee_sub(T.ieee_fsqrt(x), T.ieee_frcp(y), "rn"))

    x, y = np.random.default_rng(0).uniform(1, 9, (2, 64)).astype(np.float32)
    np.testing.assert_array_equal(each(formula, "float32", x, y), (x * y + y) / (np.sqrt(x) - 1 / y))


def test_known_device_functions():
    def formula(x):
        return T.call_extern("int32", "__float_as_int", T.call_extern("sqrtf", x, dtype="float32"))

    assert each(formula, "int32", np.int32([9])).view(np.float32) == 3


def test_counting_bits_of_narrow_integers():
    def counts(x):
        return T.popcount(x) * 10 + T.clz(x)

    assert each(counts, "int32", np.int8([-1, 0, 5])).tolist() == [80, 8, 25]


def test_vectors_are_computed_lane_by_lane():
    def double_halves(word):
        halves = T.reinterpret(word, "float16x2")
        return T.reinterpret("uint32", T.add2(halves, halves) + T.float16x2([0, 1]))

    x = np.float16([1, 2, 3, 4])
    assert each(double_halves, "uint32", x.view(np.uint32)).view(np.float16).tolist() == [2, 5, 6, 9]


def test_a_four_bit_float_reinterprets_as_a_byte():
    def code(x):
        return T.reinterpret(T.cast(x, T.float4_e2m1fn), T.uint8)

    assert each(code, "uint8", np.float32([0.5, 6, -1, 100])).tolist() == [1, 7, 10, 7]


def test_bounds_hold_every_value():
    i, j = Result(T.int32, (-3, 4)), Result(T.int32, (1, 5))
    formulas = [
        lambda a, b: a * b - a,
        lambda a, b: a // b + a % b,
        lambda a, b: (a & b) + (b ^ 6) + (b | 8),
        lambda a, b: (a << b) - (a >> b),
        lambda a, b: T.min(a, b) * T.max(a, -b),
    ]
    for formula in formulas:
        least, greatest = ranges.bounds(formula(i, j))
        values = [formula(a, b) for a in range(-3, 5) for b in range(1, 6)]
        assert -200 < least <= min(values) and max(values) <= greatest < 200


def test_bounds_give_up_where_a_value_may_wrap():
    assert ranges.bounds(Result(T.int32, (0, 2**30)) * 4) == (-(2**31), 2**31 - 1)


def test_run_time_terms_cancel_in_a_difference():
    i, j, n = (unknown("int32") for _ in range(3))
    assert ranges.constant_difference((i * n + j + 1) * 64, 64 * j + n * (64 * i)) == 64
    assert ranges.constant_difference((i + 1) * n, i * n) is None


def test_dtypes_come_from_names_and_from_other_libraries():
    import torch

    assert T.dtype(torch.bfloat16) is T.dtype(np.dtype(ml_dtypes.bfloat16)) is T.bfloat16
    assert [T.dtype(float), T.dtype("half"), T.dtype(np.int8)] == ["float32", "float16", "int8"]
    assert (T.float16x2.bits, T.float16x2.lanes, T.float16x2.bytes) == (16, 2, 4)
