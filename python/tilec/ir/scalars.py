"""Builds scalar constants and conversions at the current insertion point.

Types here may be unsigned, as a buffer's element type is. The values never are.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, math, tile
from tilec.ir.walk import is_produced_by


def signless(type: ir.Type) -> ir.Type:
    return ir.IntegerType.get_signless(type.width) if isinstance(type, ir.IntegerType) else type


def is_unsigned(type: ir.Type) -> bool:
    """Whether values of `type` are zero-extended: the unsigned integers, and bool."""
    return isinstance(type, ir.IntegerType) and (type.is_unsigned or type.width == 1)


def is_narrow_float(type: ir.Type) -> bool:
    return isinstance(type, ir.FloatType) and type.width <= 8


def scalar_attribute(value: float, type: ir.Type) -> ir.Attribute:
    """`value` as an attribute of the signless `type`. Integers wrap."""
    if isinstance(type, ir.FloatType):
        return ir.FloatAttr.get(type, float(value))
    half = 1 << ((type.width if isinstance(type, ir.IntegerType) else 64) - 1)
    return ir.IntegerAttr.get(signless(type), (int(value) + half) % (2 * half) - half)


def constant(value: float, type: ir.Type) -> ir.Value:
    return ir.Operation.create(
        "arith.constant", [signless(type)], attributes={"value": scalar_attribute(value, type)}
    ).result


def i32(value: int) -> ir.Value:
    return constant(value, ir.IntegerType.get_signless(32))


def constant_value(value: ir.Value) -> int | float | None:
    """The number that `value` is, if it is a scalar constant. Integers are read as signed."""
    if isinstance(value, ir.BlockArgument) or value.owner.name != "arith.constant":
        return None
    attribute = value.owner.attributes["value"]
    return attribute.value if isinstance(attribute, (ir.IntegerAttr, ir.BoolAttr, ir.FloatAttr)) else None


def is_sum_below(a: ir.Value, b: ir.Value, limit: ir.Value) -> ir.Value:
    """`a + b < limit` for i32 values, whose sum does not wrap."""
    a, b, limit = (arith.extsi(ir.IntegerType.get_signless(64), each) for each in (a, b, limit))
    return arith.cmpi(arith.CmpIPredicate.slt, arith.addi(a, b), limit)


def convert(value: ir.Value, source: ir.Type, target: ir.Type) -> ir.Value:
    """Converts as the language's casts do, rounding only once."""
    if source == target:
        return value
    f32 = ir.F32Type.get()
    if is_narrow_float(source):
        return convert(tile.widen(value), f32, target)
    if is_narrow_float(target):
        return tile.narrow(target, _to_f32_rounding_to_odd(value, source))

    result = signless(target)
    if isinstance(target, ir.IntegerType) and target.width == 1:
        if isinstance(source, ir.FloatType):
            return arith.cmpf(arith.CmpFPredicate.UNE, value, constant(0, source))
        return arith.cmpi(arith.CmpIPredicate.ne, value, constant(0, source))
    if isinstance(source, ir.IntegerType) and isinstance(target, ir.IntegerType):
        if source.width == target.width:
            return value
        if source.width > target.width:
            return arith.trunci(result, value)
        return (arith.extui if is_unsigned(source) else arith.extsi)(result, value)
    if isinstance(source, ir.FloatType) and isinstance(target, ir.IntegerType):
        return (arith.fptoui if is_unsigned(target) else arith.fptosi)(result, value)

    if isinstance(target, ir.BF16Type):
        # Before sm_90 the hardware rounds to bf16 from f32 alone.
        return arith.truncf(target, _to_f32_rounding_to_odd(value, source))
    if isinstance(source, ir.IntegerType):
        return (arith.uitofp if is_unsigned(source) else arith.sitofp)(target, value)
    if source.width == target.width:
        return arith.truncf(target, arith.extf(f32, value))
    return (arith.extf if source.width < target.width else arith.truncf)(target, value)


def _to_f32_rounding_to_odd(value: ir.Value, source: ir.Type) -> ir.Value:
    """An f32 that rounds to any narrower float as `value` itself would.

    Where the conversion is inexact, it truncates and sets the lowest bit. That bit
    then tells a second rounding that the value was not a tie.
    """
    f32, f64, word = ir.F32Type.get(), ir.F64Type.get(), ir.IntegerType.get_signless(32)
    if source == f32 or source.width <= 16:
        return convert(value, source, f32)
    if isinstance(source, ir.IntegerType):
        value = _fold_low_bits(value, source)
        if source.width == 32:
            return convert(value, source, f32)
    exact = convert(value, source, f64)
    nearest = arith.truncf(f32, exact)
    back = arith.extf(f64, nearest)
    is_inexact = arith.cmpf(arith.CmpFPredicate.ONE, back, exact)
    is_above = arith.cmpf(arith.CmpFPredicate.OGT, back, exact)
    is_negative = arith.cmpf(arith.CmpFPredicate.OLT, exact, constant(0, f64))
    went_outward = arith.andi(is_inexact, arith.xori(is_above, is_negative))
    truncated = arith.subi(arith.bitcast(word, nearest), arith.extui(word, went_outward))
    return arith.bitcast(f32, arith.ori(truncated, arith.extui(word, is_inexact)))


def _fold_low_bits(value: ir.Value, source: ir.Type) -> ir.Value:
    """Rounds to odd an integer that the float of its width cannot hold, to as many bits as that can."""
    digits = 24 if source.width == 32 else 53
    mask = (1 << source.width - digits) - 1
    low = constant(mask, source)
    sticky = arith.addi(arith.andi(value, low), low)
    folded = arith.andi(arith.ori(value, sticky), constant(~mask, source))
    shifted = value if is_unsigned(source) else arith.addi(value, constant(1 << digits - 1, source))
    return arith.select(
        arith.cmpi(arith.CmpIPredicate.ult, shifted, constant(1 << digits, source)), value, folded
    )


def combine(combiner: str, a: ir.Value, b: ir.Value, type: ir.Type) -> ir.Value:
    """Applies the `#tile.combiner` of that name to two values of `type`."""
    if combiner == "exchange":
        return b
    if is_narrow_float(type):
        return tile.narrow(type, combine(combiner, tile.widen(a), tile.widen(b), ir.F32Type.get()))
    if isinstance(type, ir.FloatType):
        names = {
            "add": "addf",
            "max": "maxnumf",
            "min": "minnumf",
            "max_nan": "maximumf",
            "min_nan": "minimumf",
        }
    else:
        sign = "u" if is_unsigned(type) else "s"
        names = {
            "add": "addi",
            "max": f"max{sign}i",
            "min": f"min{sign}i",
            "and": "andi",
            "or": "ori",
            "xor": "xori",
        }
    return ir.Operation.create(f"arith.{names[combiner]}", [a.type], [a, b]).result


def multiply_add(a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """`a * b + c`, which for floats is rounded once."""
    return math.fma(a, b, c) if isinstance(c.type, ir.FloatType) else arith.addi(c, arith.muli(a, b))


def accumulate(combiner: str, total: ir.Value, term: ir.Value, type: ir.Type) -> ir.Value:
    """As `combine`, for a sum whose order the language leaves open. There a product is fused."""
    if combiner == "add" and is_produced_by(term, "arith.mulf"):
        return math.fma(*term.owner.operands, total)
    return combine(combiner, total, term, type)


def identity(combiner: str, type: ir.Type) -> ir.Value:
    """The value that `combiner` leaves every other unchanged by."""
    if combiner == "add" and isinstance(type, ir.FloatType):
        return constant(-0.0, type)
    if combiner in ("add", "or", "xor", "and"):
        return constant(-1 if combiner == "and" else 0, type)
    is_max = combiner.startswith("max")
    if isinstance(type, ir.FloatType):
        f32 = ir.F32Type.get()
        # A NaN loses to every number, so it changes nothing even among NaNs.
        extreme = float("nan" if not combiner.endswith("_nan") else "-inf" if is_max else "inf")
        return tile.narrow(type, constant(extreme, f32)) if is_narrow_float(type) else constant(extreme, type)
    lowest = 0 if is_unsigned(type) else -(1 << (type.width - 1))
    return constant(lowest if is_max else lowest - 1, type)


def is_zero(value: ir.Value) -> bool:
    """Whether `value` is a constant whose bits are all zero."""
    return str(constant_value(value)) in ("0", "0.0")
