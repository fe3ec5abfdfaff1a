"""One `mma.sp` instruction. `nvgpu.mma.sp.sync` has only some of its types, and no ordered metadata."""

from __future__ import annotations

from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import llvm
from tilec.passes.expand.builder import Builder
from tilec.targets.nvidia.limits import Limits
from tilec.targets.nvidia.warp.fragments import TILE_M, TILE_N, intrinsic_types
from tilec.targets.nvidia.warp.metadata import Selection
from tilec.targets.nvidia.warp.words import to_words

INSTRUCTION = "mma.sp"
#: The PTX version that added `mma.sp::ordered_metadata`. Blackwell is much slower without it.
_ORDERED_SINCE = 85


class Form(NamedTuple):
    """The depth of the dense product, and PTX's names for the types of A and B."""

    k: int
    a: str
    b: str
    limits: Limits
    saturates: bool = False


def multiply(
    form: Form, metadata: Selection, builder: Builder, a: list[ir.Value], b: list[ir.Value], c: list[ir.Value]
) -> list[ir.Value]:
    """`c + a @ b`, from a thread's elements of each matrix."""

    def registers(values: list[ir.Value]) -> list[ir.Value]:
        if isinstance(values[0].type, ir.F16Type):
            return [builder.pack(values[first : first + 2]) for first in range(0, len(values), 2)]
        return values if values is c else to_words(builder, values)

    sums = registers(c)
    operands = [*registers(a), *registers(b), *sums, metadata.register, builder.i32(metadata.selector)]
    type = llvm.StructType.get_literal([each.type for each in sums])
    result = llvm.CallIntrinsicOp(type, _intrinsic(form, c[0].type), operands, [], []).result
    parts = [llvm.ExtractValueOp(each.type, result, [number]).result for number, each in enumerate(sums)]
    return parts if len(parts) == len(c) else [value for pair in parts for value in builder.unpack(pair)]


def _intrinsic(form: Form, total: ir.Type) -> str:
    """MLIR 22's `nvvm.mma.sp.sync` does not verify with 8-bit floats, so this names LLVM's intrinsic."""
    order = ".ordered.metadata" * (form.limits.ptx_version >= _ORDERED_SINCE)
    types = intrinsic_types(form.a, form.b, str(total), form.saturates)
    return f"llvm.nvvm.mma.sp{order}.m{TILE_M}n{TILE_N}k{form.k}.row.col.{types}"
