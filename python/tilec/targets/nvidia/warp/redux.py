"""`redux.sync`, which reduces the 32-bit integers of a whole warp in one instruction."""

from __future__ import annotations

from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import arith, nvvm
from tilec.ir.buffers import enum_case
from tilec.ir.scalars import constant_value, identity, is_unsigned
from tilec.ir.walk import block_of, integer_attribute, operands_from, producer, users
from tilec.passes.expand.builder import Builder, integer_type
from tilec.passes.expand.kernel import Frame
from tilec.targets.nvidia.limits import WARP

_LOWEST, _HIGHEST = -(1 << 31), (1 << 31) - 1
_COMBINERS = {
    **{f"arith.{name}i": name for name in ("add", "and", "or")},
    **{f"arith.{name}{kind}": name for name in ("min", "max") for kind in ("si", "ui", "numf")},
}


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


def replace_shuffle(builder: Builder, shuffle: ir.OpView, frame: Frame) -> ir.Value | None:
    """If it is a step of a butterfly over the whole warp, a value that gives the last step the same result.

    The last step gets the total, or for a sum the other lanes' part of it. The others get the identity.
    """
    if (step := _step(shuffle)) is None or frame.kernel.threads % WARP:
        return None
    steps = [step]
    while (earlier := _step_before(steps[0])) is not None:
        steps.insert(0, earlier)
    while (later := _step_after(steps[-1])) is not None:
        steps.append(later)
    distances = sorted(constant_value(each.shuffle.lane) or 0 for each in steps)
    if distances != [1, 2, 4, 8, 16] or any(each.combine.name != step.combine.name for each in steps):
        return None
    combiner = _COMBINERS[step.combine.name]
    type = ir.IntegerType.get_unsigned(32) if step.combine.name.endswith("ui") else shuffle.result.type
    if step != steps[-1]:
        return identity(combiner, type)
    own = frame.value(steps[0].shuffle.value)
    total = reduce_warp(builder, combiner, own, type)
    if combiner == "add":
        return builder.arithmetic("subi", total, own)
    # The last step then combines the total with itself, which folds. Nothing else uses its operand.
    frame.bind(shuffle.value, total)
    return total


class _Step(NamedTuple):
    """`combine(x, shuffle(x))`, where nothing else uses the shuffle."""

    shuffle: ir.OpView
    combine: ir.OpView


def _step(op: ir.OpView) -> _Step | None:
    if op.name != "tile.shuffle" or enum_case(op.mode) != "xor" or op.result.type.width != 32:
        return None
    is_whole = constant_value(op.mask) == -1 and integer_attribute(op, "width") == WARP
    match users(op.result):
        case [user] if is_whole and user.name in _COMBINERS and {*user.operands} == {op.value, op.result}:
            return _Step(op, user) if block_of(user) == block_of(op) else None
    return None


def _step_after(step: _Step) -> _Step | None:
    """The one that alone uses its result."""
    others = users(step.combine.result)
    for later in filter(None, map(_step, others)):
        if later.shuffle.value == step.combine.result and len(others) == 2:
            return later if block_of(later.shuffle) == block_of(step.shuffle) else None
    return None


def _step_before(step: _Step) -> _Step | None:
    makers = map(producer, operands_from(step.shuffle.value, *_COMBINERS))
    steps = filter(None, map(_step, filter(None, makers)))
    return next((earlier for earlier in steps if _step_after(earlier) == step), None)


def _flip_if_negative(builder: Builder, bits: ir.Value) -> ir.Value:
    """Turns sign and magnitude into an order of two's complement, and back."""
    do = builder.arithmetic
    return do("xori", bits, do("andi", do("shrsi", bits, 31), _HIGHEST))


def _redux(builder: Builder, kind: str, value: ir.Value) -> ir.Value:
    attribute = ir.Attribute.parse(f"#nvvm<redux_kind {kind}>")
    return nvvm.ReduxOp(value.type, value, attribute, builder.i32(-1)).result
