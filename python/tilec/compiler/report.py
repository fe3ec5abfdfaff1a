"""Describes what the compiler made of a program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from tilec._mlir import ir
from tilec.compiler.driver import target_of
from tilec.ir.build import REMARKS
from tilec.ir.walk import integer_attribute, walk
from tilec.targets.nvidia.limits import WARPGROUP
from tilec.targets.nvidia.toolchain import Assembly

_INSTRUCTIONS = {
    "nv.wgmma": "wgmma",
    "nvgpu.mma.sync": "mma.sync",
    "nvvm.cp.async.bulk.tensor.shared.cluster.global": "TMA load",
    "nvvm.cp.async.bulk.tensor.global.shared.cta": "TMA store",
    "nvgpu.device_async_copy": "cp.async",
    "nvgpu.ldmatrix": "ldmatrix",
    "nvvm.stmatrix": "stmatrix",
    "nvvm.barrier": "barrier",
}


def explain(module: ir.Module, assemblies: Mapping[str, Assembly | None]) -> str:
    functions = {op.attributes["sym_name"].value: op for op in walk(module.operation, "llvm.func")}
    lines = []
    for launch in walk(module.operation, "tile.launch"):
        name = launch.kernel.value
        lines.append(f"{name} for {target_of(module)}")
        lines += (f"  {line}" for line in _describe(launch, functions[name], assemblies[name]))
    return "\n".join(lines)


def _describe(launch: ir.OpView, function: ir.OpView, assembly: Assembly | None) -> Iterator[str]:
    threads = integer_attribute(launch, "threads")
    roles = f" ({threads - WARPGROUP} consumers and a producer)" if walk(function, "nvvm.elect.sync") else ""
    yield f"threads: {threads}{roles}{', persistent' if 'persistent' in launch.attributes else ''}"
    yield f"shared memory: {integer_attribute(launch, 'shared_bytes')} bytes"
    if assembly is not None:
        raised = max(
            (integer_attribute(op, "regCount") for op in walk(function, "nvvm.setmaxregister")), default=0
        )
        yield f"registers: {assembly.registers}{f' at entry, {raised} for consumers' if raised else ''}"
        yield f"local memory: {assembly.stack_bytes} bytes; spills: {assembly.spill_store_bytes} bytes"
        if assembly.serialized_wgmma:
            yield "ptxas serialised the wgmmas"
    counts = Counter(_INSTRUCTIONS[op.name] for op in walk(function, *_INSTRUCTIONS))
    if counts:
        yield "instructions: " + ", ".join(f"{count} {name}" for name, count in counts.items())
    if REMARKS in launch.attributes:
        yield from (remark.value for remark in launch.attributes[REMARKS])
