"""From per-thread code to a code object, by LLVM and lld within this process."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tilec._mlir import ir, native
from tilec.errors import RejectedCodeError
from tilec.targets.amd.lowering import errata, to_llvm
from tilec.targets.backend import Backend, Emission

_TRIPLE = "amdgcn-amd-amdhsa"
_COUNTED = {"amdgpu.mfma": "MFMA", "rocdl.barrier": "barrier"}


@dataclass(frozen=True)
class Assembly:
    """A kernel's code object. Registers, which include the accumulators, and bytes are per thread."""

    hsaco: bytes = field(repr=False)
    registers: int
    scalar_registers: int
    spilled_registers: int
    scratch_bytes: int


class AmdBackend(Backend[Assembly]):
    pipeline, counted = to_llvm.PIPELINE, _COUNTED
    text_stage, binary_stage = "amdgcn", "hsaco"
    assembly_type = Assembly

    def emit(self, module: ir.Module, target: str) -> Emission:
        llir, amdgcn, remarks = native.emit(module.operation, _TRIPLE, target, "", [])
        return Emission(llir, errata.wait_at_barriers(amdgcn), remarks)

    def assemble(self, text: str, target: str) -> Assembly:
        try:
            hsaco = native.assemble_and_link(text, _TRIPLE, target, "")
        except native.EmitError as error:
            raise RejectedCodeError(f"assembling for {target} failed: {error}") from error
        keys = ("vgpr_count", "sgpr_count", "vgpr_spill_count", "private_segment_fixed_size")
        return Assembly(hsaco, *(sum(map(int, re.findall(rf"\s\.{key}: +(\d+)", text))) for key in keys))

    def binary(self, assembly: Assembly, is_required: bool = False) -> bytes:
        return assembly.hsaco

    def describe_resources(self, function: ir.OpView, assembly: Assembly) -> Iterator[str]:
        yield f"registers: {assembly.registers} vector, {assembly.scalar_registers} scalar"
        yield f"local memory: {assembly.scratch_bytes} bytes; spills: {4 * assembly.spilled_registers} bytes"
