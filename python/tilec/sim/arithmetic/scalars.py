"""The scalar ops, for both the simulator and the reference interpreter."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError, SimulationError
from tilec.sim.arithmetic import exact, numbers, special
from tilec.sim.arithmetic.values import Type, Value, attribute, choose, type_of

Function = Callable[..., Value]
Rule = Callable[[ir.Operation], Function]

#: For each op that has no effect, what makes the function from its operands to its one result.
FUNCTIONS: dict[str, Rule] = {}


def function(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        FUNCTIONS.update(dict.fromkeys(names, rule))
        return rule

    return register


def identity(value: Value) -> Value:
    return value


def constant_of(value: ir.Attribute, type: Type) -> Value:
    if not type.shape:
        return type.number(value.value)
    if value.is_splat:
        return np.full((1, type.count), type.number(value.get_splat_value().value))
    # The bindings cannot index the elements of 16-bit floats.
    texts = re.findall(r"[^\s\[\],]+", str(value).removeprefix("dense<").partition(">")[0])
    suffix = "" if type.bits == 1 else f" : {value.type.element_type}"
    return np.array([[type.number(ir.Attribute.parse(text + suffix, value.context).value) for text in texts]])


@function("arith.constant", "llvm.mlir.constant")
def _constant(op: ir.Operation) -> Function:
    value = constant_of(op.attributes["value"], type_of(op.result))
    return lambda: value


@function("ub.poison", "llvm.mlir.poison", "llvm.mlir.undef")
def _poison(op: ir.Operation) -> Function:
    return type_of(op.result).garbage


@function("arith.select")
def _select(op: ir.Operation) -> Function:
    return choose


# Integers


def _divide_toward_zero(a: Value, b: Value) -> Value:
    return (a - np.fmod(a, b)) // b


def _divide_up(a: Value, b: Value) -> Value:
    return a // b + (a % b != 0)


def _power(base: Value, exponent: Value) -> Value:
    reciprocal = np.where(abs(base) == 1, base ** (exponent & 1), 0)
    return np.where(exponent < 0, reciprocal, base ** np.maximum(exponent, 0))[()]


_BITWISE: dict[str, Function] = {
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
}
_SIGNED: dict[str, Function] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.divsi": _divide_toward_zero,
    "arith.floordivsi": operator.floordiv,
    "arith.ceildivsi": _divide_up,
    "arith.remsi": np.fmod,
    "arith.shli": operator.lshift,
    "arith.shrsi": operator.rshift,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "math.absi": abs,
    "math.ipowi": _power,
}
_UNSIGNED: dict[str, Function] = {
    "arith.divui": operator.floordiv,
    "arith.ceildivui": _divide_up,
    "arith.remui": operator.mod,
    "arith.shrui": operator.rshift,
    "arith.maxui": np.maximum,
    "arith.minui": np.minimum,
}


@function(*_BITWISE)
def _bitwise(op: ir.Operation) -> Function:
    return _BITWISE[op.name]


@function(*_SIGNED)
def _signed(op: ir.Operation) -> Function:
    compute, type = _SIGNED[op.name], type_of(op.result)
    if type.fills_dtype:
        return compute
    return lambda *operands: type.from_bits(compute(*map(type.signed, operands)))


@function(*_UNSIGNED)
def _unsigned(op: ir.Operation) -> Function:
    compute, type = _UNSIGNED[op.name], type_of(op.result)
    if type.fills_dtype:
        signed, unsigned = type.dtype, type.unsigned_dtype
        return lambda a, b: compute(a.view(unsigned), b.view(unsigned)).view(signed)
    return lambda a, b: type.from_bits(compute(type.unsigned(a), type.unsigned(b)))


@function("math.ctpop", "math.ctlz", "math.cttz")
def _count_bits(op: ir.Operation) -> Function:
    name, type = op.name, type_of(op.result)

    def count(value: Value) -> Value:
        bits = type.unsigned(value)
        if name == "math.cttz":
            bits = type.unsigned(~bits & (bits - 1))
        if name == "math.ctlz":
            for shift in range(type.bits.bit_length() - 1):
                bits = bits | bits >> (1 << shift)
            bits = type.unsigned(~bits)
        return type.from_bits(np.bitwise_count(bits))

    return count


_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)


@function("arith.cmpi")
def _compare_integers(op: ir.Operation) -> Function:
    predicate, type = attribute(op, "predicate"), type_of(op.operands[0])
    compare = (operator.eq, operator.ne, *_ORDERINGS, *_ORDERINGS)[predicate]
    if predicate < 6 and type.bits > 1:
        return compare
    read = type.signed if predicate < 6 else type.unsigned
    return lambda a, b: compare(read(a), read(b))


# Floats

# The first eight of MLIR's predicates: false, oeq, ogt, oge, olt, ole, one, ord.
_ORDERED: tuple[Function, ...] = (
    lambda a, b: (a < b) & (a > b),
    operator.eq,
    operator.gt,
    operator.ge,
    operator.lt,
    operator.le,
    lambda a, b: (a < b) | (a > b),
    lambda a, b: (a == a) & (b == b),
)
# Which of those each of the rest denies: ueq, ugt, uge, ult, ule, une, uno, true.
_DENIED = (6, 5, 4, 3, 2, 1, 7, 0)


@function("arith.cmpf")
def _compare_floats(op: ir.Operation) -> Function:
    predicate = attribute(op, "predicate")
    if predicate < 8:
        return _ORDERED[predicate]
    denied = _ORDERED[_DENIED[predicate - 8]]
    return lambda a, b: np.logical_not(denied(a, b))


def _round_half_away(value: Value) -> Value:
    whole = np.trunc(value)
    return np.where(abs(value - whole) >= 0.5, whole + np.sign(value), whole)[()]


_EXACT: dict[str, Function] = {
    "arith.addf": operator.add,
    "arith.subf": operator.sub,
    "arith.mulf": operator.mul,
    "arith.divf": operator.truediv,
    "arith.remf": np.fmod,
    "arith.negf": operator.neg,
    "arith.maxnumf": numbers.maximum_number,
    "arith.minnumf": numbers.minimum_number,
    "arith.maximumf": numbers.maximum,
    "arith.minimumf": numbers.minimum,
    "math.absf": abs,
    "math.copysign": np.copysign,
    "math.floor": np.floor,
    "math.ceil": np.ceil,
    "math.trunc": np.trunc,
    "math.round": _round_half_away,
    "math.roundeven": np.rint,
    "math.sqrt": np.sqrt,
    "math.fma": numbers.fused_multiply_add,
    "math.isnan": np.isnan,
    "math.isinf": np.isinf,
    "math.isfinite": np.isfinite,
}
_TRANSCENDENTAL: dict[str, Function] = {
    **{
        f"math.{name}": getattr(np, name)
        for name in (
            *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt"),
            *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
            *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
        )
    },
    "math.powf": np.power,
    "math.fpowi": np.power,
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
    "math.erf": np.vectorize(math.erf, [np.float64]),
    "math.erfc": np.vectorize(math.erfc, [np.float64]),
}


@function(*_EXACT)
def _exact(op: ir.Operation) -> Function:
    return _EXACT[op.name]


@function(*_TRANSCENDENTAL, "tile.libdevice")
def _transcendental(op: ir.Operation) -> Function:
    # Going through f64 gives the same f32 on every host, whatever its vector library.
    compute = _TRANSCENDENTAL.get(op.name) or special.function(attribute(op, "function"))
    dtype = type_of(op.result).dtype
    return lambda *operands: compute(*[x.astype(np.float64) for x in operands]).astype(dtype)[()]


# Casts


@function("arith.extsi", "arith.trunci", "arith.index_cast")
def _resize_signed(op: ir.Operation) -> Function:
    source, target = type_of(op.operands[0]), type_of(op.result)
    if source.fills_dtype and target.fills_dtype:
        return operator.methodcaller("astype", target.dtype)
    return lambda value: target.from_bits(source.signed(value))


@function("arith.extui", "arith.index_castui", "llvm.ptrtoint", "llvm.inttoptr")
def _resize_unsigned(op: ir.Operation) -> Function:
    source, target = type_of(op.operands[0]), type_of(op.result)
    return lambda value: target.from_bits(source.unsigned(value))


@function("arith.extf", "tile.widen")
def _extend(op: ir.Operation) -> Function:
    return operator.methodcaller("astype", type_of(op.result).dtype)


@function("arith.truncf", "tile.narrow")
def _truncate(op: ir.Operation) -> Function:
    if attribute(op, "roundingmode"):
        raise InternalError("the simulator rounds arith.truncf to nearest only")
    dtype = type_of(op.result).dtype
    return lambda value: numbers.round_to(value, dtype)


@function("arith.sitofp", "arith.uitofp")
def _to_float(op: ir.Operation) -> Function:
    source, dtype = type_of(op.operands[0]), type_of(op.result).dtype
    read = source.signed if op.name == "arith.sitofp" else source.unsigned
    return lambda value: numbers.round_to(read(value), dtype)


@function("tile.rounded")
def _rounded(op: ir.Operation) -> Function:
    return functools.partial(exact.compute, attribute(op, "function"), attribute(op, "rounding"))


@function("tile.rounded_cast")
def _rounded_cast(op: ir.Operation) -> Function:
    read = type_of(op.operands[0]).unsigned if "is_unsigned" in op.attributes else identity
    rounding, dtype = attribute(op, "rounding"), type_of(op.result).dtype
    return lambda value: exact.convert(read(value), dtype, rounding)


@function("arith.fptosi", "arith.fptoui")
def _to_integer(op: ir.Operation) -> Function:
    target = replace(type_of(op.result), is_unsigned=op.name == "arith.fptoui")
    return lambda value: numbers.to_integer(value, target)


@function("arith.bitcast")
def _bitcast(op: ir.Operation) -> Function:
    source, target = type_of(op.operands[0]), type_of(op.result)
    if target.fills_dtype:
        return operator.methodcaller("view", target.dtype)
    return lambda value: target.from_bits(source.unsigned(value))


def refuse_assembly(*_: object) -> NoReturn:
    raise SimulationError("this T.inline_asm cannot be simulated; give it a `meaning`")
