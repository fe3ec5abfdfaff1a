"""Stated roundings for hardware that rounds only to nearest.

The nearest float is computed as usual. Then f64 arithmetic finds on which side of it the exact result lies,
and the float moves by one place if that is the wrong side.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, math
from tilec.ir.scalars import constant, convert

_OPS = {"add": arith.addf, "mul": arith.mulf, "div": arith.divf, "sqrt": math.sqrt, "fma": math.fma}


def emulate(op: ir.OpView) -> ir.Value:
    """The result of a `tile.rounded_cast`, or of a `tile.rounded` that is of f32 or to nearest."""
    if op.name == "tile.rounded_cast":
        source = ir.IntegerType.get_unsigned(op.value.type.width) if op.is_unsigned else op.value.type
        nearest = convert(op.value, source, op.result.type)
        return _directed(nearest, _error_of_cast(op.value, source, nearest), op.rounding.value)
    function, operands = op.function.value, [*op.inputs]
    if function == "rcp":
        function, operands = "div", [constant(1, op.result.type), *operands]
    if op.rounding.value == "down" and function in ("add", "fma"):
        # Terms that cancel give -0 in this mode alone, so it mirrors rounding up.
        negated = [arith.negf(operands[0]), *operands[1:-1], arith.negf(operands[-1])]
        return arith.negf(_compute(function, negated, "up"))
    return _compute(function, operands, op.rounding.value)


def fused_in_f32(a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """The fma of narrower floats, rounded once. The f32 between is odd if it is inexact, so it is no tie."""
    f32, word = ir.F32Type.get(), ir.IntegerType.get_signless(32)
    operands = [arith.extf(f32, each) for each in (a, b, c)]
    nearest = math.fma(*operands)
    error = _error("fma", operands, nearest)
    is_inexact = arith.cmpf(arith.CmpFPredicate.ONE, error, constant(0, error.type))
    odd = arith.ori(arith.bitcast(word, _directed(nearest, error, "zero")), arith.extui(word, is_inexact))
    return arith.truncf(a.type, arith.bitcast(f32, odd))


def _compute(function: str, operands: list[ir.Value], rounding: str) -> ir.Value:
    nearest = _OPS[function](*operands)
    return (
        nearest
        if rounding == "nearest"
        else _directed(nearest, _error(function, operands, nearest), rounding)
    )


def _wide(value: ir.Value) -> ir.Value:
    return convert(value, value.type, ir.F64Type.get())


def _error(function: str, operands: list[ir.Value], nearest: ir.Value) -> ir.Value:
    """A number with the sign of `exact - nearest`, or NaN if an infinity or a NaN is exact.

    f64 holds the product of two f32 exactly.
    """
    (a, *others), result = map(_wide, operands), _wide(nearest)
    if function == "sqrt":
        return arith.subf(a, arith.mulf(result, result))
    if function == "div":
        return arith.mulf(arith.subf(a, arith.mulf(result, others[0])), others[0])
    if function != "add":
        a = arith.mulf(a, others.pop(0))
    if not others:
        return arith.subf(a, result)
    total = arith.addf(a, others[0])
    part = arith.subf(total, a)
    lost = arith.addf(arith.subf(a, arith.subf(total, part)), arith.subf(others[0], part))
    return arith.addf(arith.subf(total, result), lost)


def _error_of_cast(value: ir.Value, source: ir.Type, nearest: ir.Value) -> ir.Value:
    f64 = ir.F64Type.get()
    if not isinstance(source, ir.IntegerType) or source.width < 64:
        return arith.subf(convert(value, source, f64), _wide(nearest))
    high, low = (arith.andi(value, constant(mask, source)) for mask in (-1 << 32, (1 << 32) - 1))
    return arith.addf(arith.subf(convert(high, source, f64), _wide(nearest)), convert(low, source, f64))


def _directed(nearest: ir.Value, error: ir.Value, rounding: str) -> ir.Value:
    """Neighbouring floats have neighbouring bits, from zero up to infinity."""
    word, zero = ir.IntegerType.get_signless(nearest.type.width), constant(0, error.type)
    bits = arith.bitcast(word, nearest)
    is_negative = arith.cmpi(arith.CmpIPredicate.slt, bits, constant(0, word))
    is_above = arith.cmpf(arith.CmpFPredicate.OGT, error, zero)
    is_below = arith.cmpf(arith.CmpFPredicate.OLT, error, zero)
    moves = {
        "nearest": constant(0, is_above.type),
        "zero": arith.select(is_negative, is_above, is_below),
        "up": is_above,
        "down": is_below,
    }[rounding]
    step = arith.select(arith.xori(is_above, is_negative), constant(1, word), constant(-1, word))
    return arith.bitcast(nearest.type, arith.select(moves, arith.addi(bits, step), bits))
