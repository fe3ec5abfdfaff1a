"""Gives each buffer in tensor memory its first column."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.tensor_memory import columns_of, tmem_buffers
from tilec.analysis.views import label_of
from tilec.errors import CompileError, UnsupportedError
from tilec.ir.context import source_line
from tilec.ir.walk import set_integer_attribute, walk
from tilec.math import next_power_of_2
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import limits_of


def allocate_tmem(kernel: ir.OpView, settings: Settings) -> None:
    """A block takes a power of two of columns when it starts, and gives them back when it ends."""
    if not (buffers := tmem_buffers(kernel)):
        return
    for op in walk(kernel, "tile.exit"):
        raise UnsupportedError(
            "threads cannot end early in a kernel that has tensor memory to give back; put the rest of "
            "their work under a condition",
            source_line(op.location),
        )
    total, available = 0, limits_of(settings).tmem_columns
    for buffer in buffers:
        set_integer_attribute(buffer.owner, "offset", total)
        total += columns_of(buffer)
        if total > available:
            sizes = ", ".join(f"`{label_of(each)}`: {columns_of(each)}" for each in buffers)
            raise CompileError(
                f"the kernel needs {sum(map(columns_of, buffers))} columns of tensor memory, but "
                f"{available} are available on {settings.target.name}; use narrower tiles ({sizes})",
                source_line(buffer.owner.location),
            )
    set_integer_attribute(kernel, "tmem_columns", next_power_of_2(total))
