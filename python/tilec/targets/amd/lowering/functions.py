"""Replaces the math functions that LLVM cannot make for AMD GPUs, without ROCm's device libraries."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.ir import build
from tilec.ir.scalars import convert
from tilec.ir.walk import enclosing, walk
from tilec.passes.settings import Settings
from tilec.targets.amd.lowering.elementary import F64, UP_TO_F32
from tilec.targets.amd.lowering.reals import Real
from tilec.targets.amd.lowering.special import SPECIAL
from tilec.targets.math_types import require_function


def expand_math(module: ir.OpView, settings: Settings) -> None:
    """Uses only `arith` and the simplest `math` ops, so the simulator can run the result too."""
    f64 = ir.F64Type.get()
    for op in walk(module, *F64, "tile.libdevice"):
        type = op.result.type
        ordinary = F64 if type == f64 else UP_TO_F32
        function = SPECIAL[op.function.value] if op.name == "tile.libdevice" else ordinary.get(op.name)
        if function is None or enclosing(op, "llvm.func") is None:
            continue
        require_function(op)
        with build.before(op):
            result = function(*(Real(convert(each, each.type, f64)) for each in op.operands))
            op.result.replace_all_uses_with(convert(result.value, f64, type))
        op.erase()
