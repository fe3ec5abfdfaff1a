"""Inline PTX for the relaxed atomic updates that LLVM 22 gets wrong or makes slow.

It would expand an addition of a vector into a loop of compare-and-swap. And where one instruction does an
update, it leaves out the scope, which PTX then takes to be `.gpu`. Its loops do have the right scope.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, vector
from tilec.ir.scalars import constant
from tilec.ir.walk import integer_attribute
from tilec.targets.nvidia.limits import Limits

_BITWISE = {"_and": "and.b", "_or": "or.b", "_xor": "xor.b"}
#: For 32 and 64 bits.
_WORDS = {
    **_BITWISE,
    **{"xchg": "exch.b", "add": "add.u", "fadd": "add.f"},
    **{"max": "max.s", "min": "min.s", "umax": "max.u", "umin": "min.u"},
    **{"uinc_wrap": "inc.u", "udec_wrap": "dec.u"},
}
_REGISTERS = {16: "h", 32: "r", 64: "l"}


def lower(op: ir.OpView, limits: Limits) -> bool:
    """Builds a replacement for an `llvm.atomicrmw`, if it needs one."""
    (address, value), type = op.operands, op.result.type
    kind, is_system = llvm.AtomicBinOp(integer_attribute(op, "bin_op")).name, op.syncscope is None
    if isinstance(type, ir.VectorType):
        _add_vector(address, value, ".sys" * is_system)
        return True
    if not is_system:
        return False
    if type.width >= 32 and kind in _WORDS:
        old = _update(f"{_WORDS[kind]}{type.width}", address, value)
    elif kind in _BITWISE:
        old = _update_within_word(kind, address, value)
    elif kind == "fadd" and (isinstance(type, ir.F16Type) or limits.has_tma):
        old = _update(f"add.noftz.{type}", address, value)
    else:
        return False
    op.result.replace_all_uses_with(old)
    return True


def _update(operation: str, address: ir.Value, value: ir.Value) -> ir.Value:
    bits, register = ir.IntegerType.get_signless(value.type.width), _REGISTERS[value.type.width]
    text, constraints = f"atom.sys.global.{operation} $0, [$1], $2;", f"={register},l,{register},~{{memory}}"
    old = llvm.InlineAsmOp(
        bits, [address, arith.bitcast(bits, value)], text, constraints, has_side_effects=True
    )
    return arith.bitcast(value.type, old.result)


def _update_within_word(kind: str, address: ir.Value, value: ir.Value) -> ir.Value:
    """Updates the word around a narrow integer, with an operand that leaves its other bits alone."""
    i32, i64 = ir.IntegerType.get_signless(32), ir.IntegerType.get_signless(64)
    place = llvm.ptrtoint(i64, address)
    shift = arith.shli(arith.andi(arith.trunci(i32, place), constant(3, i32)), constant(3, i32))
    operand = arith.shli(arith.extui(i32, value), shift)
    if kind == "_and":
        own = arith.shli(constant((1 << value.type.width) - 1, i32), shift)
        operand = arith.ori(operand, arith.xori(own, constant(-1, i32)))
    old = _update(f"{_BITWISE[kind]}32", arith.andi(place, constant(-4, i64)), operand)
    return arith.trunci(value.type, arith.shrui(old, shift))


def _add_vector(address: ir.Value, value: ir.Value, scope: str) -> None:
    element, i32 = value.type.element_type, ir.IntegerType.get_signless(32)
    words = value.type.shape[0] * element.width // 32
    operands = vector.ToElementsOp(vector.bitcast(ir.VectorType.get([words], i32), value)).results
    names = ", ".join(f"${number + 1}" for number in range(words))
    shape, data = (f".v{words}", f"{{{names}}}") if words > 1 else ("", names)
    kind = f"{shape}.f32" if element.width == 32 else f".noftz{shape}.{element}x2"
    text, constraints = (
        f"red{scope}.global.add{kind} [$0], {data};",
        ",".join(["l", *"r" * words, "~{memory}"]),
    )
    llvm.InlineAsmOp(None, [address, *operands], text, constraints, has_side_effects=True)
