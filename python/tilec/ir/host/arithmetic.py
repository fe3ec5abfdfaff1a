"""Translates scalar ops to Python expressions.

An integer is a Python int in the signed range of its type, except that `i1` is 0 or 1. A float is a
Python float that its type holds exactly.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilec.dtypes import dtype
from tilec.ir.host.routine import FLOAT_TYPES, INTEGER_TYPES, Op

# `a` and `b` are the operands as they are held, `sa` and `sb` read as signed, `ua` and `ub` as unsigned.
# `bits` is the width of the result.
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
    "fptosi": "truncate({a}, {bits}, True)",
    "fptoui": "truncate({a}, {bits}, False)",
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
RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ORDERED = {
    "false": "False",
    "oeq": "{a} == {b}",
    "one": "{a} < {b} or {a} > {b}",
    "ord": "{a} == {a} and {b} == {b}",
    **{f"o{name}": f"{{a}} {symbol} {{b}}" for name, symbol in RELATIONS.items()},
}
#: Each comparison of floats that holds for a NaN, and the one that it negates.
NEGATIONS = {"true": "false", "une": "oeq", "ueq": "one", "uno": "ord"}
NEGATIONS |= {"uge": "olt", "ugt": "ole", "ule": "ogt", "ult": "oge"}
_COMPARISONS = {
    "cmpi_eq": "{a} == {b}",
    "cmpi_ne": "{a} != {b}",
    **{f"cmpi_{s}{name}": f"{{{s}a}} {symbol} {{{s}b}}" for s in "su" for name, symbol in RELATIONS.items()},
    **{f"cmpf_{name}": text for name, text in _ORDERED.items()},
    **{f"cmpf_{name}": f"not ({_ORDERED[other]})" for name, other in NEGATIONS.items()},
}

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
#: Every op that computes one scalar from others.
OPS = frozenset(
    {*_WRAPPING, *_EXACT, *_COMPARISONS, *_FLOAT_FUNCTIONS, "bitcast", "constant", "sitofp", "uitofp"}
)


def kinds(name: str) -> tuple[str, str]:
    """An `i` or an `f` for each operand of an op, and for its result. It is not for ops of any type."""
    if name in _FLOAT_FUNCTIONS:
        return "f" * getattr(_FLOAT_FUNCTIONS[name], "nin", 1), "f"
    if name in ("sitofp", "uitofp"):
        return "i", "f"
    if name in _COMPARISONS:
        return 2 * name[3], "i"
    if name.startswith(("fpto", "is")) or name.endswith("f"):
        return "f", "f" if name in ("extf", "negf") else "i"
    return "ii" if "b}" in (_WRAPPING | _EXACT)[name] else "i", "i"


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


def _truncate(value: float, bits: int, is_signed: bool) -> int:
    lowest = -(1 << bits - 1) if is_signed else 0
    return 0 if math.isnan(value) else int(min(max(value, lowest), lowest + (1 << bits) - 1))


def _quotient(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


#: The names that the expressions use.
NAMESPACE: dict[str, Any] = {
    **{type: wrapper(bits) for type, bits in INTEGER_TYPES.items()},
    **{function.__name__: function for function in (abs, max, min, range, reinterpret, rounded)},
    "compute": _compute,
    "quotient": _quotient,
    "truncate": _truncate,
    "inf": math.inf,
    "nan": math.nan,
}


def expression(op: Op, types: Sequence[str], operands: Sequence[str]) -> str:
    """The value of `op`, given those of its operands. Each of them can stand as an operand unbracketed.

    Apart from `operands`, the text consists of numbers and of this module's tables, whatever `op` holds.
    """
    name, result = op.name, types[op.results[0]]
    if name == "constant":
        (number,) = op.attributes
        text = repr(float(number) if result in FLOAT_TYPES else wrapper(INTEGER_TYPES[result])(int(number)))
        return f"({text})" if text.startswith("-") else text
    if name == "bitcast":
        source, target = _held_as(types[op.operands[0]]), _held_as(result)
        return operands[0] if source == target else f"reinterpret({operands[0]}, '{source}', '{target}')"
    if name in _FLOAT_FUNCTIONS:
        return f"compute('{name}', '{FLOAT_TYPES[result]}', {', '.join(operands)})"

    readings = {}
    for letter, text, value in zip("abc", operands, op.operands, strict=False):
        width = INTEGER_TYPES.get(types[value], 64)
        readings[letter] = text
        readings[f"s{letter}"] = f"(-{text})" if width == 1 else text
        readings[f"u{letter}"] = f"({text} & {(1 << width) - 1:#x})"
    if name in _WRAPPING:
        bits = INTEGER_TYPES[result]
        return f"i{bits}({_WRAPPING[name].format(bits=bits, **readings)})"
    if name in _COMPARISONS:
        return f"({_COMPARISONS[name].format(**readings)})"
    if name in ("sitofp", "uitofp"):
        return f"rounded(+{readings[name[0] + 'a']}, '{FLOAT_TYPES[result]}')"
    return _EXACT[name].format(**readings)


def _held_as(type: str) -> str:
    return FLOAT_TYPES.get(type) or f"int{max(INTEGER_TYPES[type], 8)}"
