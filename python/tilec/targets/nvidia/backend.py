"""From per-thread code to PTX by LLVM, and on to a cubin by ptxas."""

from __future__ import annotations

import re
from collections.abc import Iterator
from urllib.parse import unquote

from tilec._mlir import ir, native
from tilec.errors import CompileError
from tilec.ir.calls import DECLARATIONS
from tilec.ir.walk import body, integer_attribute, walk
from tilec.targets.backend import Backend, Emission
from tilec.targets.names import architecture
from tilec.targets.nvidia import toolchain
from tilec.targets.nvidia.cpp.nvrtc import INSTALL
from tilec.targets.nvidia.cpp.ptx import with_declarations
from tilec.targets.nvidia.limits import LIMITS, WARPGROUP
from tilec.targets.nvidia.lowering import errata, to_llvm
from tilec.targets.nvidia.registers import registers_per_thread
from tilec.targets.nvidia.toolchain import Assembly
from tilec.targets.nvidia.warp_specialization import channels

_TRIPLE = "nvptx64-nvidia-cuda"
_COUNTED = {
    "nv.wgmma": "wgmma",
    "nvvm.tcgen05.mma": "tcgen05.mma",
    "nvvm.tcgen05.mma.block_scale": "block-scaled tcgen05.mma",
    "nvvm.tcgen05.cp": "tcgen05.cp",
    "nvvm.tcgen05.ld": "tcgen05.ld",
    "nvvm.tcgen05.st": "tcgen05.st",
    "nvgpu.mma.sync": "mma.sync",
    "llvm.nvvm.mma": "mma.sync",
    "nvvm.cp.async.bulk.tensor.shared.cluster.global": "TMA load",
    "nvvm.cp.async.bulk.tensor.global.shared.cta": "TMA store",
    "nvgpu.device_async_copy": "cp.async",
    "nvgpu.ldmatrix": "ldmatrix",
    "nvvm.stmatrix": "stmatrix",
    "nvvm.barrier": "barrier",
}


def _with_calls(ptx: str, module: ir.Operation) -> str:
    """Adds the declarations that the kernel's inlined calls of C++ need."""
    call = next((origin for origin in toolchain.ORIGIN.finditer(ptx) if origin["callee"]), None)
    if call is None:
        return ptx
    if DECLARATIONS not in module.attributes:
        raise CompileError(
            f"`{unquote(call['callee'])}` is not built in, so calling it needs a C++ compiler; {INSTALL}",
            toolchain.line_of(call),
        )
    return with_declarations(ptx, module.attributes[DECLARATIONS].value)


class NvidiaBackend(Backend[Assembly | None]):
    pipeline, counted = to_llvm.PIPELINE, _COUNTED
    text_stage, binary_stage = "ptx", "cubin"
    assembly_type = Assembly

    def emit(self, module: ir.Module, target: str) -> Emission:
        functions = [op for op in body(module.operation).operations if op.operation.name == "llvm.func"]
        libraries = []
        if any(function.attributes["sym_name"].value.startswith("__nv_") for function in functions):
            if (libdevice := toolchain.find_libdevice()) is None:
                raise CompileError(
                    "this kernel's math functions need libdevice; install it with `pip install nvidia-nvvm`"
                )
            libraries.append(libdevice)
        version = f"+ptx{LIMITS[target].ptx_version}"
        llir, ptx, remarks = native.emit(module.operation, _TRIPLE, architecture(target), version, libraries)
        return Emission(llir, _with_calls(errata.work_around(ptx), module.operation), remarks)

    def assemble(self, text: str, target: str) -> Assembly | None:
        """A bound on the resident blocks is kept only if the kernel needs it, and does not spill under it.

        Under a bound, ptxas keeps fewer loads in flight even in a kernel that would have met it anyway.
        """
        arch, bound = architecture(target), re.search(r"\.maxntid (\d+)[^.]*(\.minnctapersm (\d+))", text)
        # Warps that pass registers to each other, or tiles through mbarriers, were planned for their bound.
        if bound is None or bound[3] == "1" or re.search(r"setmaxnreg|mbarrier", text):
            return toolchain.assemble(text, arch)
        free = toolchain.assemble(text.replace(bound[2], ".minnctapersm 1"), arch)
        if free is None or free.registers <= registers_per_thread(int(bound[1]), int(bound[3])):
            return free
        bounded = toolchain.assemble(text, arch)
        return bounded if bounded and not bounded.spill_store_bytes else free

    def binary(self, assembly: Assembly | None, is_required: bool = False) -> bytes | None:
        if assembly is None and is_required:
            raise CompileError("a cubin needs ptxas; install it with `pip install nvidia-cuda-nvcc`")
        return assembly.cubin if assembly else None

    def describe_threads(self, function: ir.OpView, threads: int) -> str:
        names = {op.attributes["tile.name"].value for op in walk(function, "memref.view")}
        others = ", a producer and an MMA warp" if channels.SUMS in names else " and a producer"
        return (
            f"{threads} ({threads - WARPGROUP} consumers{others})"
            if channels.LOADS in names
            else str(threads)
        )

    def describe_resources(self, function: ir.OpView, assembly: Assembly | None) -> Iterator[str]:
        if assembly is None:
            return
        raised = max(
            (integer_attribute(op, "regCount") for op in walk(function, "nvvm.setmaxregister")), default=0
        )
        yield f"registers: {assembly.registers}{f' at entry, {raised} for consumers' if raised else ''}"
        yield f"local memory: {assembly.stack_bytes} bytes; spills: {assembly.spill_store_bytes} bytes"
        if assembly.serialized_wgmma:
            yield "ptxas serialised the wgmmas"
