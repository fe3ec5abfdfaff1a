"""Translates scalar ops to Python expressions.

An integer is a Python int in the signed range of its type, except that `i1` is 0 or 1. A float is a
Python float that its type holds exactly. Floats of 8 bits or fewer take part in no arithmetic, so
they are held as their bits, like an `i8`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilec._mlir import ir
from tilec.dtypes import dtype
from tilec.errors import UnsupportedError
from tilec.ir.context import source_line
from tilec.ir.scalars import constant_value, is_narrow_float

# `a` and `b` are the operands as they are held, `sa` and `sb` read as signed, `ua` and `ub` as unsigned.
_WRAPPING = {
    "addi": "{a} + {b}",
    "subi": "{a} - {b}",
    "muli": "{a} * {b}",
    "divsi": "quotient({sa}, {sb})",
    "divui": "{ua} // {ub}",
    "floordivsi": "{sa} // {sb}",
    "ceildivsi": "-(-{sa} // {sb})",
    "ceildivui": "-(-{ua} // {ub})",
    "remsi": "{sa} - quotient({sa}, {sb}) * {sb}",
    "remui": "{ua} % {ub}",
    "shli": "{a} << min({ub}, 64)",
    "shrsi": "{sa} >> {ub}",
    "shrui": "{ua} >> {ub}",
    "minsi": "min({sa}, {sb})",
    "maxsi": "max({sa}, {sb})",
    "minui": "min({ua}, {ub})",
    "maxui": "max({ua}, {ub})",
    "absi": "abs({sa})",
    "ctpop": "{ua}.bit_count()",
    "trunci": "{a}",
    "index_cast": "{sa}",
    "index_castui": "{ua}",
    "fptosi": "truncate({a})",
    "fptoui": "truncate({a})",
}
_EXACT = {
    "andi": "({a} & {b})",
    "ori": "({a} | {b})",
    "xori": "({a} ^ {b})",
    "extsi": "{sa}",
    "extui": "{ua}",
    "extf": "{a}",
    "negf": "(-{a})",
    "select": "({b} if {a} else {c})",
    "isnan": "({a} != {a})",
    "isinf": "(abs({a}) == inf)",
    "isfinite": "(abs({a}) < inf)",
}
_INTEGER_PREDICATES = [
    "{a} == {b}",
    "{a} != {b}",
    *(f"{{{sign}a}} {operator} {{{sign}b}}" for sign in "su" for operator in ("<", "<=", ">", ">=")),
]
_ORDERED = ["False", "{a} == {b}", "{a} > {b}", "{a} >= {b}", "{a} < {b}", "{a} <= {b}"]
_ORDERED += ["{a} < {b} or {a} > {b}", "{a} == {a} and {b} == {b}"]
_FLOAT_PREDICATES = [*_ORDERED, *(f"not ({_ORDERED[opposite]})" for opposite in (6, 5, 4, 3, 2, 1, 7, 0))]

# Computed in f64 and then rounded, which for the basic operations is the same as rounding once.
_FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: getattr(np, name) for name in ("sqrt", "cbrt", "floor", "ceil", "trunc", "copysign")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "atan2")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "remf": np.fmod,
    "powf": np.power,
    "absf": np.abs,
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
    "maximumf": np.maximum,
    "minimumf": np.minimum,
    "roundeven": np.rint,
    "erf": math.erf,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "truncf": float,
}


def wrapper(bits: int) -> Callable[[int], int]:
    """The function that wraps an integer into the range of `i<bits>`."""
    half, mask = (0 if bits == 1 else 1 << (bits - 1)), (1 << bits) - 1
    return lambda value: ((value + half) & mask) - half


def rounded(value: float, type: str) -> float:
    """The nearest float of the dtype named `type`."""
    with np.errstate(all="ignore"):
        # An integer of 64 bits would be rounded twice if it went through f64.
        return float(np.array(value).astype(dtype(type).as_numpy()))


def reinterpret(value: float, source: str, target: str) -> Any:
    return np.array(value, dtype(source).as_numpy()).view(dtype(target).as_numpy()).item()


def _compute(function: str, type: str, *operands: float) -> float:
    with np.errstate(all="ignore"):
        return rounded(_FLOAT_FUNCTIONS[function](*operands), type)


def _quotient(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


#: The names that the expressions use.
NAMESPACE: dict[str, Any] = {
    **{f"i{bits}": wrapper(bits) for bits in (1, 4, 8, 16, 32, 64)},
    **{function.__name__: function for function in (abs, max, min, range, reinterpret, rounded)},
    "compute": _compute,
    "quotient": _quotient,
    "truncate": lambda value: int(value) if math.isfinite(value) else 0,
    "inf": math.inf,
    "nan": math.nan,
}


def expression(op: ir.OpView, operands: Sequence[str]) -> str:
    """The value of `op`, given those of its operands. Each of them can stand as an operand unbracketed."""
    dialect, _, name = op.name.partition(".")
    if op.name == "ub.poison":
        return "0"
    if dialect not in ("arith", "math") or len(op.results) != 1:
        raise _unsupported(op)
    result = op.results[0].type
    if name == "constant":
        return _constant(op.results[0])
    if name == "bitcast":
        source, target = _held_as(op.operands[0].type), _held_as(result)
        return operands[0] if source == target else f"reinterpret({operands[0]}, '{source}', '{target}')"
    if name in _FLOAT_FUNCTIONS:
        return f"compute('{name}', '{_held_as(result)}', {', '.join(operands)})"

    readings = _readings(op, operands)
    if name in _WRAPPING:
        return f"i{_width(result)}({_WRAPPING[name].format(**readings)})"
    if name in _EXACT:
        return _EXACT[name].format(**readings)
    if name in ("cmpi", "cmpf"):
        predicates = _INTEGER_PREDICATES if name == "cmpi" else _FLOAT_PREDICATES
        return f"({predicates[op.attributes['predicate'].value].format(**readings)})"
    if name in ("sitofp", "uitofp"):
        return f"rounded(+{readings[name[0] + 'a']}, '{_held_as(result)}')"
    raise _unsupported(op)


def _readings(op: ir.OpView, operands: Sequence[str]) -> dict[str, str]:
    readings = {}
    for letter, text, value in zip("abc", operands, op.operands, strict=False):
        width = _width(value.type)
        readings[letter] = text
        readings[f"s{letter}"] = f"(-{text})" if width == 1 else text
        readings[f"u{letter}"] = f"({text} & {(1 << width) - 1:#x})"
    return readings


def _constant(value: ir.Value) -> str:
    number = constant_value(value)
    if number is None:
        raise _unsupported(value.owner)
    if is_narrow_float(value.type):
        number = reinterpret(number, dtype.from_mlir(str(value.type)), "int8")
    elif not isinstance(value.type, ir.FloatType):
        number = wrapper(_width(value.type))(int(number))
    text = repr(number)
    return f"({text})" if text.startswith("-") else text


def _width(type: ir.Type) -> int:
    return int(type.width) if isinstance(type, (ir.IntegerType, ir.FloatType)) else 64


def _held_as(type: ir.Type) -> str:
    return "int8" if _width(type) <= 8 else dtype.from_mlir(str(type))


def _unsupported(op: ir.OpView) -> UnsupportedError:
    return UnsupportedError(
        f"{op.name} cannot run on the host; move this computation inside T.Kernel", source_line(op.location)
    )
