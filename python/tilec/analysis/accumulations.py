"""Recognises the updates that an atomic can make: `x = x + a - b`, `x = max(x, a)` and their like."""

from __future__ import annotations

from dataclasses import dataclass

from tilec._mlir import ir
from tilec.analysis.indices import Indices
from tilec.ir.scalars import is_narrow_float, is_unsigned
from tilec.ir.walk import LOOPS, enclosing, users

_CASTS = ("extf", "truncf", "extsi", "extui", "trunci")
_COMBINERS = {
    **dict.fromkeys(("addf", "addi", "subf", "subi", "fma"), "add"),
    **dict.fromkeys(("maxnumf", "maxsi", "maxui"), "max"),
    **dict.fromkeys(("minnumf", "minsi", "minui"), "min"),
    **{f"{name}i": name for name in ("and", "or", "xor")},
}


@dataclass(frozen=True)
class Accumulation:
    """`store` writes what `load` read, with other values combined into it. Nothing else uses what it read."""

    load: ir.OpView
    store: ir.OpView
    combiner: str


def accumulation_from(load: ir.OpView, indices: Indices) -> Accumulation | None:
    """The caller checks that the store is to the loaded element."""
    element, value, combiners = load.buffer.type.element_type, load.result, set[str]()
    if is_narrow_float(element) or element.width < 8:
        return None
    while len(following := users(value)) == 1 and [*following[0].operands].count(value) == 1:
        op, name = following[0], following[0].name.removeprefix("arith.").removeprefix("math.")
        if name == "tile.store":
            is_plain = "order" not in load.attributes and "order" not in op.attributes
            is_once = enclosing(op, *LOOPS) == enclosing(load, *LOOPS)
            is_whole = op.value == value and len(combiners) == 1
            return Accumulation(load, op, combiners.pop()) if is_plain and is_once and is_whole else None
        if name in _COMBINERS and _combines_as_stored(op, value, element, indices):
            combiners.add(_COMBINERS[name])
        elif name not in _CASTS or op.result.type.width < element.width:
            return None
        value = op.result
    return None


def _combines_as_stored(op: ir.OpView, old: ir.Value, element: ir.Type, indices: Indices) -> bool:
    """Whether `op` does to `old` what its combiner does to a value of type `element`."""
    name = op.name.removeprefix("arith.")
    if name == "math.fma":
        return bool(op.operands[2] == old)
    if name.startswith("sub"):
        return bool(op.lhs == old)
    if not name.startswith(("max", "min")) or isinstance(element, ir.FloatType):
        return True
    if old.type.width == element.width:
        return name.endswith("ui") == is_unsigned(element)
    other = indices.exact(op.rhs if op.lhs == old else op.lhs)
    lowest = 0 if is_unsigned(element) else -(1 << element.width - 1)
    return name.endswith("si") and lowest <= other.low and other.high < lowest + (1 << element.width)
