"""The instructions that take a rounding mode."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm
from tilec.targets.nvidia.limits import Limits
from tilec.targets.rounding import emulate

_SUFFIXES = {"nearest": "rn", "zero": "rz", "up": "rp", "down": "rm"}
_REGISTERS = {16: "h", 32: "r", 64: "l"}


def lower(op: ir.OpView, limits: Limits) -> ir.Value:
    """The result of a `tile.rounded` or a `tile.rounded_cast`."""
    type, suffix = op.result.type, _SUFFIXES[op.rounding.value]
    if op.name == "tile.rounded":
        name = f"llvm.nvvm.{op.function.value}.{suffix}.{'f' if type.width == 32 else 'd'}"
        return llvm.CallIntrinsicOp(type, name, [*op.inputs], [], []).result
    source = str(op.value.type).replace("i", "u" if op.is_unsigned else "s")
    # Before sm_90, bf16 has only two of the modes, and only from f32.
    if isinstance(type, ir.BF16Type) and not limits.has_tma and (source, suffix) != ("f32", "rz"):
        return emulate(op)
    old, new = (ir.IntegerType.get_signless(each.width) for each in (op.value.type, type))
    text, constraints = (
        f"cvt.{suffix}.{type}.{source} $0, $1;",
        f"={_REGISTERS[new.width]},{_REGISTERS[old.width]}",
    )
    return arith.bitcast(
        type, llvm.InlineAsmOp(new, [arith.bitcast(old, op.value)], text, constraints).result
    )
