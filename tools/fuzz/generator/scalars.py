"""Writes kernels of scalar arithmetic in every dtype, on operands at the edges of each.

The simulator and the reference interpreter share their arithmetic, which these programs compare with NumPy's.
With a GPU, they also test what comes after the simulator's stage. Every operation has one exact result.
"""

from __future__ import annotations

import random

from tools.fuzz.harness import Tensor
from tools.fuzz.program import Parameter, Program, Statement

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_FLOATS = ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"]
#: These have no tensor of their own.
_NARROW = ["bool", "int4", "uint4", "float4_e2m1fn"]
_PALETTES = [
    *[2 * (_INTEGERS + _FLOATS) + _NARROW] * 2,
    *[["int32", "int32", "int32", "int64"]] * 2,
    ["int32", "uint32", "int64", "uint64"],
    ["int8", "uint8", "int16", "uint16", "int32"],
    ["float32", "float32", "int32"],
    ["float16", "bfloat16", "float32"],
]
_FACTORS = [1, 2, 3, 4, 5, 7, 8, 12, 16, 31, 32, 64]
_CONSTANTS = [0, 1, -1, 2, 3, -3, 7, 8, 16, 31, 32, 255, 0.5, -2.5, 1e9, 2**31 - 1, -(2**31)]

# `a` and `b` have the dtype of the operation. `x` is an input, and `k` a small constant.
_ON_ANY = [
    *("{a} + {b}", "{a} - {b}", "-{a}", "T.abs({a})", "T.min({a}, {b})", "T.max({a}, {b})", "{a}"),
    *("{a} < {x}", "{a} >= {x}", "{a} == {x}", "{a} != {x}", "{a} < {b}", "{a} >= {b}"),
    *("T.Select({a} > {x}, {a}, {b})", "T.if_then_else({a} <= {x}, {b}, {a})"),
]
_ON_INTEGERS = [
    *("{a} * {b}", "{a} & {b}", "{a} | {b}", "{a} ^ {b}", "~{a}", "T.popcount({a})", "T.clz({a})"),
    *("{a} << {x}", "{a} >> {x}", "{a} << ({b} & 63)", "{a} >> ({b} & 63)"),
    *("{a} << {k}", "{a} >> {k}", "{a} * {k}", "{a} // {k}", "{a} % {k}", "T.truncdiv({a}, {k})"),
    *("{a} // {x}", "T.truncdiv({a}, {x})", "T.truncmod({a}, {x})", "{a} // ({b} | 1)", "{a} % ({b} | 1)"),
]
# The meaning fuses only within one expression, so no name holds a plain product.
_ON_FLOATS = [
    *("T.ieee_mul({a}, {b})", "{a} / {b}", "T.sqrt({a})", "T.fmod({a}, {b})", "T.isnan({a})", "T.isinf({a})"),
    *("T.floor({a})", "T.ceil({a})", "T.round({a})", "T.trunc({a})"),
    *("{a} * {b} + {x}", "{x} - {a} * {b}", "{a} * {x} - {b} * {x}"),
]
_INPUTS, _STORED, _ROWS, _COLUMNS = 4, 24, 2, 128


def generate_scalars(seed: int) -> Program:
    """The rows are a serial loop, so that what depends on them alone is constant only for LLVM.

    Backends fuse instructions of one type whose results have one use. So most programs keep to a few dtypes
    and forms, and store only some of their values.
    """
    generator = random.Random(seed)
    dtypes, share_of_forms = generator.choice(_PALETTES), generator.choice((0.2, 0.4, 1))
    forms = {form for form in _ON_ANY + _ON_INTEGERS + _ON_FLOATS if generator.random() < share_of_forms}
    share_stored = generator.choice((0.2, 0.4, 1))
    parameters: dict[str, Parameter] = {}

    def tensor(name: str, dtype: str) -> str:
        shape = _ROWS, _COLUMNS
        argument = Tensor(
            dtype, shape, (_COLUMNS, 1), 1, generator.getrandbits(32), is_extreme=name[0] == "X"
        )
        parameters[name] = Parameter(f'T.Tensor({shape}, "{dtype}")', argument)
        return f"{name}[row, i]"

    stored = [dtype for dtype in dtypes if dtype not in _NARROW]
    inputs = [tensor(f"X{n}", generator.choice(stored)) for n in range(_INPUTS)]
    # With an exclusive or, these are data and not positions, so their sums and products wrap.
    values, statements = [*inputs, *inputs, "(i ^ 5) - 7", "(32 * row ^ 1) - 17"], []
    for step in range(round(_STORED / share_stored)):
        expression = _expression(generator, generator.choice(dtypes), forms, inputs, values)
        values.append(name := f"v{step}")
        statements.append(Statement(f"{name} = {expression}", defines=name))
        if generator.random() < share_stored:
            # Results are compared as float64, which would lose the low bits of a long integer.
            statements.append(Statement(f"{tensor(f'Y{step}', 'float64')} = {name}"))
            statements.append(Statement(f"{tensor(f'Z{step}', 'int32')} = {name}"))
    loop = Statement(f"for i in T.Parallel({_COLUMNS}):", tuple(statements))
    rows = Statement(f"for row in T.serial({_ROWS}):", (loop,))
    threads = generator.choice((32, 64, 128))
    return Program(parameters, (), Statement(f"with T.Kernel(1, threads={threads}):", (rows,)))


def _expression(
    generator: random.Random, dtype: str, forms: set[str], inputs: list[str], values: list[str]
) -> str:
    valid = _ON_ANY + ([] if dtype in _NARROW else _ON_FLOATS if dtype in _FLOATS else _ON_INTEGERS)
    form = generator.choice(["{a} + {b}", "-{a}", *(each for each in valid if each in forms)])
    first = generator.choice(values[-2:] if generator.random() < 0.5 else values)
    second = generator.choice(_CONSTANTS) if generator.random() < 0.25 else generator.choice(values)
    operands = {"a": first, "b": second, "x": generator.choice(inputs), "k": generator.choice(_FACTORS)}
    return form.format(**{key: f'T.cast({text}, "{dtype}")' for key, text in operands.items()})
