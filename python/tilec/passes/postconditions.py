"""What holds after each phase. Later passes assume it, so the pipeline checks it where the phase ends.

Each function yields the ops that break its phase's postcondition, and what is wrong with them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tilec._mlir import ir
from tilec.analysis.gemms import is_async_gemm
from tilec.analysis.tensor_memory import is_tmem_copy
from tilec.analysis.views import is_whole_fragment
from tilec.errors import RejectedCodeError
from tilec.ir.buffers import FRAGMENT, SHARED, TMEM, enum_case, scope_of
from tilec.ir.context import source_line
from tilec.ir.scalars import constant_value
from tilec.ir.walk import enclosing, walk
from tilec.passes.base import Pass
from tilec.passes.settings import Settings

Faults = Iterator[tuple[ir.OpView, str]]


def _normalized(module: ir.OpView) -> Faults:
    """no manual schedule is left, reductions and scans take whole fragments, parallel loops are static"""
    for op in walk(module, "tile.pipeline", "tile.scan", "tile.reduce", "tile.parallel"):
        if "statement_stages" in op.attributes:
            yield op, "still has a manual schedule"
        if op.name == "tile.scan" and not (op.source == op.target and is_whole_fragment(op.target)):
            yield op, "is not in place on a whole fragment"
        if op.name == "tile.reduce" and not all(map(is_whole_fragment, op.operands)):
            yield op, "is not between whole fragments"
        if op.name == "tile.parallel" and None in map(constant_value, op.extents):
            yield op, "has an extent that is not constant"


def _scheduled(module: ir.OpView) -> Faults:
    """every gemm has its instruction, and every copy or fill is an instruction or a loop over elements"""
    for op in walk(module, "tile.gemm", "tile.copy", "tile.fill"):
        if op.name == "tile.gemm" and "instruction" not in op.attributes:
            yield op, "has no instruction"
        if op.name != "tile.gemm" and not is_tmem_copy(op):
            yield op, "is not lowered"


def _laid_out(module: ir.OpView) -> Faults:
    """every fragment and every parallel loop has a layout"""
    for op in walk(module, "tile.alloc", "tile.parallel"):
        if "layout" not in op.attributes and (op.name == "tile.parallel" or scope_of(op.result) == FRAGMENT):
            yield op, "has no layout"


def _overlapped(module: ir.OpView) -> Faults:
    """the kernel awaits each kind of asynchronous work that the compiler started"""
    for kernel in walk(module, "tile.kernel"):
        awaited = {enum_case(op.queue) for op in walk(kernel, "tile.await")}
        awaited.update("load" for _ in walk(kernel, "tile.send_loads"))
        for op in walk(kernel, "tile.gemm", "tile.parallel"):
            is_load = op.name == "tile.parallel" and "async" in op.attributes
            if (is_load or is_async_gemm(op)) and ("load" if is_load else "gemm") not in awaited:
                yield op, "is asynchronous, but never awaited"


def _allocated(module: ir.OpView) -> Faults:
    """everything of fixed size in shared or tensor memory has an offset, and every kernel has a size"""
    for op in walk(module, "tile.kernel", "tile.alloc", "tile.channel", "tile.mbarriers"):
        needed = "shared_bytes" if op.name == "tile.kernel" else "offset"
        is_placed = op.name != "tile.alloc" or (scope_of(op.result) in (SHARED, TMEM) and not op.sizes)
        if is_placed and needed not in op.attributes:
            yield op, f"has no `{needed}`"


def _synchronized(module: ir.OpView) -> Faults:
    """the compiler's TMA stores are awaited, and no block barrier is in a parallel loop"""
    for kernel in walk(module, "tile.kernel"):
        awaited = {enum_case(op.queue) for op in walk(kernel, "tile.await")}
        for op in walk(kernel, "tile.bulk_store", "tile.barrier"):
            if op.name == "tile.bulk_store" and "manual" not in op.attributes and "store" not in awaited:
                yield op, "is never awaited"
            if op.name == "tile.barrier" and "warp" not in op.attributes and enclosing(op, "tile.parallel"):
                yield op, "is inside a parallel loop"


def _expanded(module: ir.OpView) -> Faults:
    """each kernel is a function of per-thread code, without tile operations"""
    for op in walk(module, "tile.kernel", "tile.alloc", "tile.parallel", "tile.gemm", "tile.reduce"):
        yield op, "is not expanded"


def _check(phase: str, faults: Callable[[ir.OpView], Faults]) -> Pass:
    def run(module: ir.OpView, settings: Settings) -> None:
        for op, problem in faults(module):
            raise RejectedCodeError(f"after the {phase} phase, {op.name} {problem}", source_line(op.location))

    return Pass(f"tile-verify-{phase}", f"check that {faults.__doc__}", run, changes_ir=False)


NORMALIZED = _check("normalize", _normalized)
SCHEDULED = _check("schedule", _scheduled)
LAID_OUT = _check("layout", _laid_out)
OVERLAPPED = _check("overlap", _overlapped)
ALLOCATED = _check("memory", _allocated)
SYNCHRONIZED = _check("sync", _synchronized)
EXPANDED = _check("expand", _expanded)
