"""The last lowering, from per-thread code to the LLVM dialect. Only here do calls and inline PTX appear."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilec._mlir import ir, native
from tilec._mlir.dialects import arith, llvm
from tilec.ir import build
from tilec.ir.buffers import EVICTION
from tilec.ir.context import source_line
from tilec.ir.scalars import constant, convert
from tilec.ir.walk import block_of, body, parents, statements, walk
from tilec.passes.base import Pass, upstream
from tilec.passes.settings import Settings
from tilec.targets.approximations import approximations
from tilec.targets.math_types import require_function
from tilec.targets.nvidia import eviction
from tilec.targets.nvidia.limits import LIMITS
from tilec.targets.nvidia.lowering import atomics, rounding
from tilec.targets.nvidia.lowering.divisions import group_divisions
from tilec.targets.nvidia.lowering.guarded_loads import HIDE_DEFAULTS
from tilec.targets.nvidia.lowering.pinned_loads import pin_loads
from tilec.targets.undefined import DEFINE_ARITHMETIC

#: The math ops that are not single instructions, and libdevice's name for the f64 version of each.
_LIBDEVICE = {
    **{
        f"math.{name}": name
        for name in [
            "acos",
            "acosh",
            "asin",
            "asinh",
            "atan",
            "atan2",
            "atanh",
            "cbrt",
            "cos",
            "cosh",
            "erf",
            "erfc",
            "exp",
            "exp2",
            "expm1",
            "log",
            "log10",
            "log1p",
            "log2",
            "round",
            "rsqrt",
            "sin",
            "sinh",
            "tan",
            "tanh",
        ]
    },
    "math.powf": "pow",
    "math.fpowi": "powi",
    "arith.remf": "fmod",
}
_APPROXIMATIONS = approximations(
    exp2="ex2.approx.ftz",
    log2="lg2.approx.ftz",
    sin="sin.approx.ftz",
    cos="cos.approx.ftz",
    tanh="tanh.approx",
    sqrt="sqrt.approx.ftz",
    rsqrt="rsqrt.approx.ftz",
)
_TO_INTEGER = {"arith.fptosi": "s", "arith.fptoui": "u"}
_OPS = (
    *_TO_INTEGER,
    *_LIBDEVICE,
    *_APPROXIMATIONS,
    "arith.divf",
    "tile.libdevice",
    "tile.rounded",
    "tile.rounded_cast",
    "tile.print",
    "tile.assert",
    "nvgpu.device_async_wait",
    "llvm.atomicrmw",
    "nvvm.mbarrier.arrive",
    "nvvm.prefetch",
)


def lower_calls(module: ir.OpView, settings: Settings) -> None:
    """Drops the host program, and replaces the ops that need a library or an instruction by name."""
    for function in walk(module, "func.func"):
        function.erase()
    for op in walk(module, "tile.assume"):
        op.erase()
    calls, replaced = _Calls(module), []
    for op in walk(module, *_OPS):
        with build.before(op):
            if _replace(op, calls, settings):
                replaced.append(op)
    for op in walk(module, "vector.load", "vector.store", "memref.load", "memref.store"):
        if EVICTION in op.attributes:
            with build.before(op):
                eviction.lower_access(op, op.attributes[EVICTION])
            replaced.append(op)
    for op in replaced:
        op.erase()


def _replace(op: ir.OpView, calls: _Calls, settings: Settings) -> bool:
    is_fast = settings.options.fast_math
    if op.name == "tile.print":
        calls.print(op.format.value, list(op.values))
    elif op.name == "tile.assert":
        with build.when(arith.xori(op.condition, constant(1, op.condition.type))):
            calls.fail(op.message.value, op.location)
    elif op.name == "nvvm.mbarrier.arrive":
        return _predicate_arrival(op)
    elif op.name == "nvvm.prefetch":
        if LIMITS[settings.target.name].has_tma:
            return False
        _prefetch(op)
    elif op.name == "llvm.atomicrmw":
        return atomics.lower(op, LIMITS[settings.target.name])
    elif op.name.startswith("tile.rounded"):
        op.result.replace_all_uses_with(rounding.lower(op, LIMITS[settings.target.name]))
    elif op.name == "nvgpu.device_async_wait":
        ir.Operation.create("nvvm.cp.async.wait.group", attributes={"n": op.attributes["numGroups"]})
    elif (value := _compute(op, calls, is_fast or "afn" in str(op.attributes.get("fastmath")))) is not None:
        op.result.replace_all_uses_with(value)
    else:
        return False
    return True


def _prefetch(op: ir.OpView) -> None:
    """Every GPU has these instructions, but LLVM 22 selects them only from sm_90 on."""
    level = "L1" if "L1" in str(op.cacheLevel) else "L2"
    name = "prefetchu" if op.uniform else "prefetch.global"
    text = f"{name}.{level}{'' if op.evictPriority is None else '::evict_last'} [$0];"
    llvm.InlineAsmOp(None, [op.addr], text, "l", has_side_effects=True)


def _compute(op: ir.OpView, calls: _Calls, may_approximate: bool) -> ir.Value | None:
    type = op.result.type
    if op.name in _TO_INTEGER:
        return _to_integer(op.operands[0], type, _TO_INTEGER[op.name])
    if may_approximate and isinstance(type, ir.F32Type):
        if op.name == "arith.divf":
            # A separate reciprocal is computed once for all the numerators that share it.
            return _scaled(op.lhs, _instruction("rcp.approx.ftz", op.rhs))
        if op.name in _APPROXIMATIONS:
            name, before, after = _APPROXIMATIONS[op.name]
            return _scaled(_instruction(name, _scaled(op.operands[0], before)), after)
    if (function := op.function.value if op.name == "tile.libdevice" else _LIBDEVICE.get(op.name)) is None:
        return None
    if may_approximate and (function, str(type)) == ("exp10", "f32"):
        return _instruction("ex2.approx.ftz", _scaled(op.operands[0], math.log2(10)))
    require_function(op)
    wide = type if type.width >= 32 else ir.F32Type.get()
    operands = [arith.extf(wide, each) if each.type == type != wide else each for each in op.operands]
    result = calls.call(f"__nv_{function}{'f' if wide.width == 32 else ''}", wide, operands)
    return result if wide == type else arith.truncf(type, result)


def _to_integer(value: ir.Value, type: ir.Type, sign: str) -> ir.Value | None:
    """`cvt` saturates by itself, which LLVM 22 does not know. With 64 bits, it does not take NaN to zero."""
    if not isinstance(type, ir.IntegerType) or type.width not in (8, 16, 32) or value.type.width > 32:
        return None
    i32, text = ir.IntegerType.get_signless(32), f"cvt.rzi.{sign}{type.width}.f32 $0, $1;"
    word = llvm.InlineAsmOp(i32, [convert(value, value.type, ir.F32Type.get())], text, "=r,f").result
    return convert(word, i32, type)


def _predicate_arrival(arrive: ir.OpView) -> bool:
    """Turns a branch around one lane's arrival into a predicate.

    LLVM threads such branches through the exit of a loop. ptxas then takes the whole loop to be divergent,
    and keeps its descriptors out of uniform registers.
    """
    branch = arrive.parent.opview
    if branch.name != "scf.if" or block_of(arrive) != body(branch):
        return False
    others = [op for op in statements(body(branch)) if op != arrive]
    if not all(native.is_pure(op) or op.name == "nvvm.mapa" for op in others):
        return False
    for op in others:
        op.move_before(branch)
    with build.before(branch, arrive.location):
        operands = [llvm.PtrToIntOp(ir.IntegerType.get_signless(32), arrive.addr).result, branch.condition]
        space = "shared::cluster" if str(arrive.addr.type) == "!llvm.ptr<7>" else "shared"
        text = f"@$1 mbarrier.arrive.{space}.b64 _, [$0];"
        llvm.InlineAsmOp(None, operands, text, "r,b,~{memory}", has_side_effects=True)
    return True


def _instruction(name: str, operand: ir.Value) -> ir.Value:
    return llvm.InlineAsmOp(operand.type, [operand], f"{name}.f32 $0, $1;", "=f,f").result


def _scaled(value: ir.Value, factor: ir.Value | float) -> ir.Value:
    if isinstance(factor, float):
        return value if factor == 1 else _scaled(value, constant(factor, value.type))
    return arith.mulf(value, factor)


class _Calls:
    """Declares external functions and strings as they are needed."""

    def __init__(self, module: ir.OpView) -> None:
        self._module = module
        self._declared: set[str] = set()
        self._strings: dict[str, str] = {}
        self._pointer = ir.Type.parse("!llvm.ptr")

    def call(self, name: str, result: ir.Type | None, operands: Sequence[ir.Value]) -> ir.Value:
        if name not in self._declared:
            self._declared.add(name)
            type = ir.Type.parse(
                f"!llvm.func<{result or 'void'} ({', '.join(str(each.type) for each in operands)})>"
            )
            llvm.LLVMFuncOp(
                name, ir.TypeAttr.get(type), ip=ir.InsertionPoint.at_block_begin(body(self._module))
            )
        call = llvm.CallOp(result, operands, [], [], callee=name)
        return call.result if result else None

    def print(self, format: str, values: Sequence[ir.Value]) -> None:
        """`vprintf` takes its values in a struct."""
        i32 = ir.IntegerType.get_signless(32)
        type = ir.Type.parse(f"!llvm.struct<({', '.join(str(value.type) for value in values)})>")
        packed = llvm.UndefOp(type).result
        for number, value in enumerate(values):
            packed = llvm.InsertValueOp(packed, value, [number]).result
        function = next(
            op for op in _ancestors(ir.InsertionPoint.current.block) if op.operation.name == "llvm.func"
        )
        with ir.InsertionPoint.at_block_begin(body(function)):
            arguments = llvm.AllocaOp(
                self._pointer, constant(1, i32), ir.TypeAttr.get(type), alignment=8
            ).result
        llvm.StoreOp(packed, arguments)
        self.call("vprintf", i32, [self._string(format), arguments])

    def fail(self, message: str, location: ir.Location) -> None:
        file, line = source_line(location) or ("", 0)
        i32, i64 = ir.IntegerType.get_signless(32), ir.IntegerType.get_signless(64)
        operands = [
            self._string(message),
            self._string(file),
            constant(line, i32),
            self._string(""),
            constant(1, i64),
        ]
        self.call("__assertfail", None, operands)

    def _string(self, text: str) -> ir.Value:
        if text not in self._strings:
            name = self._strings[text] = f"string_{len(self._strings)}"
            llvm.GlobalOp(
                ir.TypeAttr.get(ir.Type.parse(f"!llvm.array<{len(text.encode()) + 1} x i8>")),
                name,
                ir.Attribute.parse("#llvm.linkage<internal>"),
                constant=True,
                value=ir.StringAttr.get(text + "\0"),
                ip=ir.InsertionPoint.at_block_begin(body(self._module)),
            )
        return llvm.AddressOfOp(self._pointer, self._strings[text]).result


def _ancestors(block: ir.Block) -> list[ir.OpView]:
    return [block.owner, *parents(block.owner)]


PIPELINE = (
    Pass("nv-pin-loads", "keep loads above the waits that follow them", pin_loads),
    Pass("nv-lower-calls", "drop the host program, and call libdevice and the runtime", lower_calls),
    Pass("nv-group-divisions", "let neighbouring divisions share a slow path", group_divisions),
    DEFINE_ARITHMETIC,
    HIDE_DEFAULTS,
    Pass(
        "nv-to-llvm",
        "convert to the LLVM dialect",
        # Matrices become many ops, so they come last. `convert-to-llvm` has NVVM's patterns too.
        upstream(
            "canonicalize,tile-mma-to-nvvm,tile-scf-to-cf,convert-vector-to-llvm",
            "convert-nvgpu-to-nvvm",
            "convert-to-llvm,reconcile-unrealized-casts",
        ),
    ),
)
