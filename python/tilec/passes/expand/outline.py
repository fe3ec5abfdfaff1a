"""Replaces each `tile.kernel` by a function of per-thread code and a `tile.launch` of it."""

from __future__ import annotations

import re

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, memref
from tilec.ir import build
from tilec.ir.walk import body, is_inside, parents, walk
from tilec.passes.expand import (  # noqa: F401 (they register their rules)
    add_pieces,
    assembly,
    assumptions,
    atomics,
    control,
    convert_layout,
    elements,
    launches,
    pairs,
    parallel,
    partitions,
    reduce,
    scan,
    scheduler,
)
from tilec.passes.expand.kernel import Kernel
from tilec.passes.expand.memory import SHARED_SYMBOL, shared_bytes_type
from tilec.passes.expand.slow_accesses import remark_on_slow_accesses
from tilec.passes.settings import Settings

#: Enough for the pattern of any swizzle to start at an offset that is a multiple of its period.
_SHARED_ALIGNMENT_BYTES = 1024


def expand(module: ir.OpView, settings: Settings) -> None:
    """Assumes that all the other passes have run. The result has no tile operation and no buffer scope."""
    kernels = walk(module, "tile.kernel")
    for number, op in enumerate(kernels):
        host = next(parent for parent in parents(op) if parent.name == "func.func")
        program = re.sub(r"\W|^(?=\d)", "_", host.attributes["sym_name"].value, flags=re.ASCII)
        with ir.InsertionPoint(body(module)), op.location:
            space = _outline(op, f"{program}_kernel{f'_{number}' if number else ''}", settings)
    if kernels:
        with ir.InsertionPoint.at_block_begin(body(module)), module.location:
            type = ir.TypeAttr.get(shared_bytes_type(space))
            memref.GlobalOp(SHARED_SYMBOL, type, alignment=_SHARED_ALIGNMENT_BYTES)
    for op in kernels:
        op.erase()


def _outline(op: ir.OpView, name: str, settings: Settings) -> int:
    function = llvm.LLVMFuncOp(name, _function_type([]))
    with build.before(op):
        offsets, needed_bytes = launches.place_dynamic_buffers(op, settings.target)
        with launches.each_part(op) as part:
            entry = function.regions[0].blocks.append()
            with ir.InsertionPoint(entry):
                kernel = Kernel(op, entry, settings, part.starts, offsets)
                _fill(function, kernel)
            threads = kernel.instructions.finish(function)
            launches.launch(op, name, part.grid, [*kernel.parameters], threads, needed_bytes, settings.target)
    return kernel.instructions.shared_space


def _fill(function: ir.OpView, kernel: Kernel) -> None:
    op, entry = kernel.op, kernel.entry
    kernel.instructions.start()
    kernel.run(body(op), [kernel.root])
    kernel.instructions.stop()
    remark_on_slow_accesses(kernel)
    llvm.ReturnOp()
    function.attributes["function_type"] = _function_type([argument.type for argument in entry.arguments])
    if (
        first := next((each for each in kernel.indices.too_complex if is_inside(each, op)), None)
    ) is not None:
        build.remark(
            first, "this index is too long to analyse, so accesses that use it may not be vectorised"
        )


def _function_type(parameters: list[ir.Type]) -> ir.Attribute:
    return ir.TypeAttr.get(ir.Type.parse(f"!llvm.func<void ({', '.join(map(str, parameters))})>"))
