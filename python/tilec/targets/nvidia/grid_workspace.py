"""Counts a grid barrier's arrivals in the word that the driver gives each cooperative launch.

That saves the launch which would clear a counter of the program's own. The driver's is the one that CUDA's
cooperative groups use, in the same way: only its sign changes from one barrier to the next.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, nvvm
from tilec.analysis.views import accessors
from tilec.ir.walk import enclosing, parents, users, walk
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Kernel
from tilec.passes.settings import Settings

#: The workspace starts with its size.
_COUNTER_OFFSET_BYTES = 4


def drop_counter_resets(module: ir.OpView, settings: Settings) -> None:
    """Afterwards only its cooperative kernel uses such a counter, and `bind_counter` gives its address."""
    resets = [
        kernel for scratch in _counters(module) for kernel in _kernels(scratch) if not kernel.cooperative
    ]
    for kernel in resets:
        kernel.erase()


def bind_counter(kernel: Kernel) -> None:
    """Emits the address of the kernel's counter, if it has one."""
    if not kernel.op.cooperative:
        return
    builder, i32 = kernel.builder, integer_type(32)
    host = next(parent for parent in parents(kernel.op) if parent.name == "func.func")
    for scratch in _counters(host.opview):
        if _kernels(scratch) == [kernel.op]:
            high, low = (builder.resize(op(i32).result, 64) for op in (nvvm.EnvReg1Op, nvvm.EnvReg2Op))
            workspace = builder.arithmetic("ori", builder.arithmetic("shli", high, 32), low)
            address = builder.arithmetic("addi", workspace, _COUNTER_OFFSET_BYTES)
            type = ir.Type.parse(f"!llvm.ptr<{kernel.instructions.global_space}>")
            kernel.root.bind(scratch.result, llvm.IntToPtrOp(type, address).result)


def _counters(root: ir.OpView) -> list[ir.OpView]:
    return [op for op in walk(root, "tile.scratch") if "grid_barrier" in op.attributes]


def _kernels(scratch: ir.OpView) -> list[ir.OpView]:
    ops = (op for tensor in users(scratch.result, "tile.tensor") for op in accessors(tensor.result))
    return [*dict.fromkeys(enclosing(op, "tile.kernel") for op in ops)]
