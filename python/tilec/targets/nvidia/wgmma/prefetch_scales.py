"""Loads a step early the few elements of tensors that the work on a wgmma's product needs, such as scales.

Otherwise each step would wait for its gemm, and then for the memory.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.gemms import is_async_gemm
from tilec.analysis.pressure import Pressure
from tilec.analysis.views import label_of, statements_using
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, scope_of
from tilec.ir.walk import body, statements, thread_count, walk
from tilec.passes.overlap.prefetch_indices import prefetch_elements
from tilec.passes.settings import Settings
from tilec.targets.nvidia.registers import fragment_registers

#: More could cost a block its neighbour on the SM.
_MOST_REGISTERS = 12


def prefetch_scales(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that parallel loops have layouts. A clean-up has to follow."""
    for loop in walk(kernel, "tile.pipeline") if settings.options.batched_loads else ():
        if loads := _loads_after_gemms(loop):
            spare = min(fragment_registers(thread_count(loop)) - Pressure(kernel).peak(loop), _MOST_REGISTERS)
            for tensor in prefetch_elements(loop, loads, spare):
                build.remark(loop, f"each step loads the next one's elements of `{label_of(tensor)}`")


def _loads_after_gemms(loop: ir.OpView) -> list[ir.OpView]:
    """The loads of floats in the step's work on a product. Any others already run during a gemm."""
    products = [gemm.c for gemm in statements(body(loop)) if is_async_gemm(gemm)]
    work = (op for op in statements_using(body(loop), *products) if op.name == "tile.parallel")
    loads = (op for each in work for op in walk(each, "tile.load") if scope_of(op.buffer) == GLOBAL)
    return [op for op in loads if isinstance(op.result.type, ir.FloatType)]
