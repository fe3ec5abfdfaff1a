"""`redux.sync`, which reduces the 32-bit integers of a whole warp in one instruction."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, nvvm
from tilec.ir.scalars import is_unsigned
from tilec.passes.expand.builder import Builder, integer_type

_LOWEST, _HIGHEST = -(1 << 31), (1 << 31) - 1


def reduce_warp(builder: Builder, combiner: str, value: ir.Value, type: ir.Type) -> ir.Value | None:
    """As in `Instructions`. The extremes of floats are those of integers that are in the same order."""
    if type.width != 32:
        return None
    if isinstance(type, ir.IntegerType):
        is_ordered = combiner in ("min", "max")
        return _redux(builder, f"u{combiner}" if is_ordered and is_unsigned(type) else combiner, value)
    if combiner == "add":
        return None
    # Both of these keys turn back into a NaN.
    nan = _HIGHEST if combiner in ("min", "max_nan") else _LOWEST
    key = _flip_if_negative(builder, builder.bitcast(value, integer_type(32)))
    key = builder.select(arith.cmpf(arith.CmpFPredicate.ORD, value, value), key, nan)
    extreme = _redux(builder, combiner.removesuffix("_nan"), key)
    return builder.bitcast(_flip_if_negative(builder, extreme), type)


def _flip_if_negative(builder: Builder, bits: ir.Value) -> ir.Value:
    """Turns sign and magnitude into an order of two's complement, and back."""
    do = builder.arithmetic
    return do("xori", bits, do("andi", do("shrsi", bits, 31), _HIGHEST))


def _redux(builder: Builder, kind: str, value: ir.Value) -> ir.Value:
    attribute = ir.Attribute.parse(f"#nvvm<redux_kind {kind}>")
    return nvvm.ReduxOp(value.type, value, attribute, builder.i32(-1)).result
