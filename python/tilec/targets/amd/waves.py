"""Emits ROCDL ops and LLVM intrinsics, and what the lanes of a wave can learn of each other."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Kernel
from tilec.targets.amd.chips import WARP


def rocdl(name: str, type: ir.Type, *operands: ir.Value, **attributes: ir.Attribute) -> ir.Value:
    return ir.Operation.create(f"rocdl.{name}", [type], operands, attributes).result


def intrinsic(name: str, type: ir.Type | None = None, *operands: ir.Value) -> ir.OpView:
    return llvm.CallIntrinsicOp(type, f"llvm.{name}", operands, [], [])


def converge() -> None:
    """Makes no instruction, but keeps LLVM from letting some of a wave's lanes pass it before the others."""
    intrinsic("amdgcn.wave.barrier")


def ballot(kernel: Kernel, bit: ir.Value) -> ir.Value:
    """The votes of the active lanes in the thread's own warp."""
    builder, do = kernel.builder, kernel.builder.arithmetic
    first_lane = builder.resize(do("andi", kernel.thread_id, WARP), 64)
    return builder.resize(do("shrui", rocdl("ballot", integer_type(64), bit), first_lane), 32)


def active_lanes(kernel: Kernel) -> ir.Value:
    """Those of the thread's own warp."""
    return ballot(kernel, kernel.builder.constant(1, integer_type(1)))


def equal_lanes(kernel: Kernel, value: ir.Value, bits: int, among: ir.Value) -> ir.Value:
    """The lanes `among` whose `value` agrees with this lane's in its low `bits`, from a vote on each bit."""
    builder, do = kernel.builder, kernel.builder.arithmetic
    for bit in range(bits):
        is_set = builder.compare("ne", do("andi", do("shrui", value, bit), 1), 0)
        votes = ballot(kernel, is_set)
        among = do("andi", among, builder.select(is_set, votes, do("xori", votes, -1)))
    return among


def is_first_of_warp(kernel: Kernel) -> ir.Value:
    """Whether no lower lane of the thread's warp is active."""
    builder = kernel.builder
    active = active_lanes(kernel)
    lane = builder.arithmetic("andi", kernel.thread_id, WARP - 1)
    return builder.compare("eq", builder.pure("math.cttz", [active]), lane)
