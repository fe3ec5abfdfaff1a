"""The last lowering, from per-thread code to the LLVM dialect. It needs no library of ROCm's."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm
from tilec.ir import build
from tilec.ir.scalars import constant
from tilec.ir.walk import body, walk
from tilec.passes.base import Pass, upstream
from tilec.passes.settings import Settings
from tilec.targets.amd.lowering.errata import wait_at_fences
from tilec.targets.amd.lowering.exits import lower_exits
from tilec.targets.amd.lowering.functions import expand_math
from tilec.targets.amd.lowering.prints import lower_prints
from tilec.targets.amd.lowering.rounding import expand_rounding
from tilec.targets.amd.waves import intrinsic
from tilec.targets.approximations import approximations
from tilec.targets.undefined import DEFINE_ARITHMETIC

_SCOPES = {"block": "workgroup", "device": "agent"}
_PRIVATE_SPACE = 5
#: Version 6, LLVM's default, would need ROCm 6.3.
_MODULE_FLAGS = '[#llvm.mlir.module_flag<error, "amdhsa_code_object_version", 500 : i32>]'
_APPROXIMATIONS = approximations(exp2="exp2", log2="log", sqrt="sqrt", rsqrt="rsq")


def lower_calls(module: ir.OpView, settings: Settings) -> None:
    """Drops the host program, and replaces assertions and the math that may be approximate."""
    for function in walk(module, "func.func"):
        function.erase()
    for op in walk(module, "tile.assume"):
        op.erase()
    for op in walk(module, "tile.assert"):
        with build.before(op), build.when(arith.xori(op.condition, constant(1, op.condition.type))):
            intrinsic("trap")
        op.erase()
    for op in walk(module, "llvm.atomicrmw", "llvm.cmpxchg", "llvm.fence", "llvm.load", "llvm.store"):
        if "syncscope" in op.attributes:
            scope = op.attributes["syncscope"].value
            op.attributes["syncscope"] = ir.StringAttr.get(_SCOPES.get(scope, scope))
    for op in walk(module, "arith.divf", *_APPROXIMATIONS):
        may_approximate = settings.options.fast_math or "afn" in str(op.attributes.get("fastmath"))
        if may_approximate and isinstance(op.result.type, ir.F32Type):
            with build.before(op):
                op.result.replace_all_uses_with(_approximate(op))
            op.erase()


def _approximate(op: ir.OpView) -> ir.Value:
    type = op.result.type
    if op.name == "arith.divf":
        return arith.mulf(op.lhs, intrinsic("amdgcn.rcp", type, op.rhs).result)
    name, before, after = _APPROXIMATIONS[op.name]
    result = intrinsic(f"amdgcn.{name}", type, arith.mulf(op.operands[0], constant(before, type))).result
    return arith.mulf(result, constant(after, type))


def to_llvm(module: ir.OpView, settings: Settings) -> None:
    upstream(
        f"canonicalize,convert-amdgpu-to-rocdl{{chipset={settings.target.name}}}",
        "tile-scf-to-cf,convert-vector-to-llvm,convert-to-llvm,reconcile-unrealized-casts",
    )(module, settings)
    for op in walk(module, "llvm.alloca"):
        generic = op.result.type
        op.result.set_type(ir.Type.parse(f"!llvm.ptr<{_PRIVATE_SPACE}>"))
        with build.after(op):
            cast = llvm.AddrSpaceCastOp(generic, op.result)
        op.result.replace_all_uses_except(cast.result, cast.operation)
    with ir.InsertionPoint(body(module)):
        ir.Operation.create("llvm.module_flags", attributes={"flags": ir.Attribute.parse(_MODULE_FLAGS)})


PIPELINE = (
    Pass("amd-lower-calls", "drop the host program, and use approximate instructions", lower_calls),
    Pass("amd-lower-exits", "have the threads that end early skip the rest", lower_exits),
    Pass("amd-wait-at-fences", "give each fence a wait that LLVM cannot drop", wait_at_fences),
    DEFINE_ARITHMETIC,
    Pass("amd-lower-prints", "write what a kernel prints to a log", lower_prints),
    Pass("amd-expand-rounding", "round in the modes that the hardware lacks", expand_rounding),
    Pass("amd-expand-math", "build the math functions that LLVM lacks from those that it has", expand_math),
    Pass("amd-to-llvm", "convert to the LLVM dialect", to_llvm),
)
