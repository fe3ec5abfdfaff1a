"""Writes the text of `explain()`: each kernel's threads, resources and instructions, and then the remarks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilec._mlir import ir
from tilec.compiler.driver import backend_of, target_of
from tilec.ir.build import REMARKS
from tilec.ir.context import source_line
from tilec.ir.scalars import constant_value
from tilec.ir.walk import integer_attribute, users, walk
from tilec.passes.target import MOST_REGISTERS
from tilec.targets.backend import Backend

_ACCESSES = ("memref.load", "memref.store", "vector.load", "vector.store")


def explain(module: ir.Module, assemblies: Mapping[str, Any], remarks: Mapping[str, Sequence[str]]) -> str:
    """Describes a module in the `gpu` stage, given each kernel's machine code and LLVM's remarks by name."""
    functions = {op.attributes["sym_name"].value: op for op in walk(module.operation, "llvm.func")}
    lines = []
    launches: dict[str, list[ir.OpView]] = {}
    for launch in walk(module.operation, "tile.launch"):
        launches.setdefault(launch.kernel.value, []).append(launch)
    for name, own in launches.items():
        lines.append(f"{name} for {target_of(module)}")
        lines += (
            f"  {line}" for line in _describe(backend_of(module), own, functions[name], assemblies[name])
        )
        lines += (f"  {remark}" for remark in remarks[name])
    return "\n".join(lines)


def _describe(
    backend: Backend[Any], launches: Sequence[ir.OpView], function: ir.OpView, assembly: Any
) -> Iterator[str]:
    """A kernel's launches differ only in their shared memory, where that has a run-time size."""
    launch, amounts = launches[0], [str(integer_attribute(each, "shared_bytes")) for each in launches]
    threads = backend.describe_threads(function, integer_attribute(launch, "threads"))
    yield f"threads: {threads}{', persistent' if 'persistent' in launch.attributes else ''}"
    if launch.cluster is not None:
        yield f"cluster: {' x '.join(map(str, launch.cluster))} blocks"
    if launch.dependent:
        yield "it may start before the previous kernel ends"
    yield f"shared memory: {' or '.join(amounts)} bytes"
    yield from backend.describe_resources(function, assembly)
    names = map(_instruction, walk(function, "llvm.call_intrinsic", *backend.counted))
    counts = Counter(backend.counted[name] for name in names if name in backend.counted)
    if counts:
        yield "instructions: " + ", ".join(f"{count} {name}" for name, count in counts.items())
    if REMARKS in launch.attributes:
        yield from (remark.value for remark in launch.attributes[REMARKS])
    yield from _local_arrays(function)


def _local_arrays(function: ir.OpView) -> Iterator[str]:
    """A remark for each fragment or local buffer that cannot stay in registers."""
    remarks = []
    for alloca in walk(function, "memref.alloca"):
        if "tile.name" in alloca.attributes and (reason := _why_in_memory(alloca.result)):
            text = f"`{alloca.attributes['tile.name'].value}` is in local memory, because {reason}"
            remarks.append(f"line {where.line}: {text}" if (where := source_line(alloca.location)) else text)
    yield from dict.fromkeys(remarks)


def _why_in_memory(array: ir.Value) -> str | None:
    # A load whose value is unused is only a check for the simulator.
    accesses = [op for op in users(array, *_ACCESSES) if not op.results or users(op.result)]
    if not any(op.results for op in accesses):
        return None
    if (size_bytes := array.type.shape[0] * array.type.element_type.width // 8) > 4 * MOST_REGISTERS:
        return f"it takes {size_bytes} bytes in each thread, which is more than all its registers"
    for op in accesses:
        if constant_value(op.indices[0]) is None:
            where = source_line(op.location)
            return f"{f'line {where.line}' if where else 'the kernel'} indexes it with a run-time value"
    return None


def _instruction(op: ir.OpView) -> str:
    """An op's name, or the family of the intrinsic that it calls, such as `llvm.nvvm.mma`."""
    return ".".join(op.intrin.value.split(".")[:3]) if op.name == "llvm.call_intrinsic" else str(op.name)
