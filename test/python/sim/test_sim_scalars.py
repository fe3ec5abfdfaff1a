"""Scalar arithmetic, against Python's unbounded integers and exact fractions."""

import itertools
import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tilec.ir.context import parse
from tilec.sim.arithmetic import numbers
from tilec.sim.arithmetic.scalars import FUNCTIONS
from tilec.sim.arithmetic.values import scalar_type

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def evaluate(text, type, *columns):
    """Applies the op `text` of `%a`, `%b` and `%c` to arrays, and checks that scalars give the same."""
    module = parse(f"func.func @f(%a: {type}, %b: {type}, %c: {type}) {{ %r = {text}\n return }}")
    op = module.body.operations[0].regions[0].blocks[0].operations[0].operation
    function = FUNCTIONS[op.name](op)
    arrays = [np.array([scalar_type(type).number(x) for x in column]) for column in columns]
    together, apart = function(*arrays), np.array([function(*row) for row in zip(*arrays, strict=True)])
    assert together.dtype == apart.dtype == scalar_type(str(op.result.type)).dtype
    assert np.array_equal(together, apart, equal_nan=True)
    return together.tolist()


def signed(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def truncated(a, b):
    return math.trunc(Fraction(a, b))


SIGNED = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "xori": operator.xor,
    "maxsi": max,
    "divsi": truncated,
    "remsi": lambda a, b: a - truncated(a, b) * b,
    "floordivsi": operator.floordiv,
    "ceildivsi": lambda a, b: -(-a // b),
    "shrsi": operator.rshift,
    "shli": operator.lshift,
    "cmpi slt,": operator.lt,
}
UNSIGNED = {
    "divui": operator.floordiv,
    "ceildivui": lambda a, b: -(-a // b),
    "remui": operator.mod,
    "minui": min,
    "shrui": operator.rshift,
    "cmpi uge,": operator.ge,
}


@pytest.mark.parametrize("bits", [1, 4, 8, 32, 64])
def test_integer_arithmetic(bits):
    samples = {signed(x, bits) for x in (0, 1, -1, 2, 3, -7, 2 ** (bits - 1), 2 ** (bits - 1) - 1)}
    for name, model in (SIGNED | UNSIGNED).items():
        read = (lambda x: x) if name in SIGNED else (lambda x: x % 2**bits)
        pairs = [(read(a), read(b)) for a, b in itertools.product(samples, repeat=2)]
        pairs = [(a, b) for a, b in pairs if (0 <= b < bits if "sh" in name else b)]
        results = evaluate(f"arith.{name} %a, %b : i{bits}", f"i{bits}", *zip(*pairs, strict=True))
        expected = [model(a, b) if "cmpi" in name else signed(model(a, b), bits) for a, b in pairs]
        assert results == [bool(x) if bits == 1 else x for x in expected], name


def test_counting_bits():
    values = [0, 1, 40, -1, -(2**31)]
    assert evaluate("math.ctpop %a : i32", "i32", values) == [0, 1, 2, 32, 1]
    assert evaluate("math.ctlz %a : i32", "i32", values) == [32, 31, 26, 0, 0]
    assert evaluate("math.cttz %a : i32", "i32", values) == [32, 0, 3, 0, 31]


@pytest.mark.parametrize("type", ["f16", "bf16", "f32"])
def test_float_comparisons_with_nan(type):
    columns = [1, 2, 3, math.nan], [2, 2, 2, 2]
    for name, ordered in {
        "eq": "010",
        "gt": "001",
        "ge": "011",
        "lt": "100",
        "le": "110",
        "ne": "101",
    }.items():
        for kind, unordered in {"o": "0", "u": "1"}.items():
            results = evaluate(f"arith.cmpf {kind}{name}, %a, %b : {type}", type, *columns)
            assert results == [digit == "1" for digit in ordered + unordered]


@pytest.mark.parametrize(
    ("text", "type", "columns", "expected"),
    [
        ("arith.sitofp %a : i32 to bf16", "i32", [[259, 2**24 + 2**16 + 1]], [260, 2**24 + 2**17]),
        ("arith.uitofp %a : i64 to f32", "i64", [[-1, 2**60 + 2**36 + 1]], [2**64, 2**60 + 2**37]),
        ("arith.sitofp %a : i1 to f32", "i1", [[0, 1]], [0, -1]),
        ("arith.truncf %a : f64 to bf16", "f64", [[1 + 2**-8, 1 + 2**-8 + 2**-40]], [1, 1 + 2**-7]),
        ("arith.fptosi %a : f32 to i32", "f32", [[-1.9, 3e9, -3e9, math.nan]], [-1, 2**31 - 1, -(2**31), 0]),
        ("arith.fptoui %a : f64 to i64", "f64", [[-5, 2.0**63, 1e30]], [0, -(2**63), -1]),
        ("arith.extui %a : i4 to i32", "i4", [[-1, 7]], [15, 7]),
        ("arith.trunci %a : i32 to i4", "i32", [[15, 23]], [-1, 7]),
        ("arith.bitcast %a : i4 to f4E2M1FN", "i4", [[7, 9]], [6, -0.5]),
        ("arith.addf %a, %b : bf16", "bf16", [[256, 258], [1, 1]], [256, 260]),
        ("arith.maxnumf %a, %b : bf16", "bf16", [[math.nan, 1], [2, math.nan]], [2, 1]),
        ("math.round %a : f32", "f32", [[0.5, -2.5, 0.49999997]], [1, -3, 0]),
        ("math.erf %a : f32", "f32", [[0, math.inf]], [0, 1]),
        ("math.fma %a, %b, %c : f32", "f32", [[1 + 2**-12], [1 + 2**-12], [2**-80]], [1 + 2**-11 + 2**-23]),
        ("math.fma %a, %b, %c : f64", "f64", [[1 + 2**-52], [1 - 2**-52], [-1]], [-(2**-104)]),
        ("tile.narrow %a : f8E4M3FN", "f32", [[1.0625, 1.0626, 1e6, -math.inf]], [1, 1.125, 448, -448]),
        ("tile.narrow %a : f8E5M2", "f32", [[math.inf, 61440]], [57344, 57344]),
        ("tile.narrow %a : f4E2M1FN", "f32", [[2.5, 0.25, math.nan, -9]], [2, 0, 6, -6]),
        ("tile.narrow %a : f8E8M0FNU", "f32", [[4, -4.01, 0, 3e38]], [4, 8, 2**-127, 2**127]),
        ('nv.pack_f8 "e4m3" %a, %b', "f32", [[1, math.nan], [-1000, 0]], [0xFE38 - 2**16, 0x7F]),
        ('nv.unpack_f8 "e5m2" %a', "i16", [[0xC03C]], [0xC0003C00 - 2**32]),
    ],
)
def test_rounding_and_special_values(text, type, columns, expected):
    assert evaluate(text, type, *columns) == expected


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e8m0fnu"])
def test_narrowing_keeps_every_finite_value_and_nan(name):
    values = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, name))
    values = values[~np.isinf(values)]
    wide = values.astype(np.float32)
    assert np.array_equal(numbers.narrow(wide, values.dtype).astype(np.float32), wide, equal_nan=True)
