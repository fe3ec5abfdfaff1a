"""Gives a block more threads where that pays, if the program cannot count them.

It pays if the threads would spill their fragments, and then do not. It also pays if a few warps would work
through long tiles on an SM that has nothing else to run. A kernel with gemms gets at most twice the threads,
and only to avoid spills, since its warps would otherwise share rows.
"""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec.analysis.indices import Indices
from tilec.analysis.pressure import FEWEST_OTHER_REGISTERS, OTHER_REGISTERS, Pressure, fragments_only
from tilec.analysis.views import base_of, loop_shape
from tilec.ir import build
from tilec.ir.buffers import LOCAL, SHARED, scope_of, shape_of
from tilec.ir.layouts import STATED
from tilec.ir.walk import COUNTED_LOOPS, enclosing, is_defined_in, set_integer_attribute, thread_count, walk
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import MAX_THREADS, WARP, limits_of
from tilec.targets.nvidia.occupancy import has_sm_to_itself
from tilec.targets.nvidia.registers import fragment_registers, registers_per_thread

#: The `tile` ops that do the same, however many threads run them.
_FOR_ANY_THREADS = frozenset(
    f"tile.{name}"
    for names in (
        ("kernel", "parallel", "pipeline", "yield"),
        ("tensor", "alloc", "slice", "view", "load", "store", "narrow", "widen"),
        ("assumed", "copy", "fill", "gemm", "reduce", "scan"),
    )
    for name in names
)
#: A warp's rows of a matrix instruction. Warps that shared them would have to reduce through memory.
_ROWS_PER_WARP = 16
#: The iterations of a parallel loop, for each thread, from which more threads are worth having.
_LONG_SHARE = 128
#: Four warps for each of an SM's schedulers hide the latency of arithmetic and of shared memory.
_BUSY_THREADS = 512


def add_threads(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that fragments have no layouts yet."""
    if not settings.options.added_threads or any(map(_counts_threads, walk(kernel))):
        return
    if walk(kernel, "tile.gemm"):
        _double_for_gemms(kernel)
    elif thread_count(kernel) % WARP == 0 and not any(map(_is_carried, walk(kernel, "tile.store"))):
        _add_against_spills(kernel)
        if has_sm_to_itself(kernel, limits_of(settings)):
            _add_for_long_loops(kernel)


def _double_for_gemms(kernel: ir.OpView) -> None:
    gemms, threads = walk(kernel, "tile.gemm"), thread_count(kernel)
    rows = _ROWS_PER_WARP * math.ceil(2 * threads / WARP)
    loops = {enclosing(gemm, *COUNTED_LOOPS) for gemm in gemms} - {None}
    if loops and not any(shape_of(gemm.c)[-2] % rows for gemm in gemms):
        pressure = Pressure(kernel)
        needed = max(pressure.peak(loop, fragments_only) for loop in loops)
        if needed > fragment_registers(threads) and needed / 2 <= fragment_registers(2 * threads):
            _set_threads(kernel, 2 * threads, f"would need {needed} registers for its fragments")


def _add_against_spills(kernel: ir.OpView) -> None:
    """An SM's registers are the same for any number of threads, but few threads cannot name them all."""
    threads, needed = thread_count(kernel), Pressure(kernel).peak(registers=fragments_only)
    if needed + FEWEST_OTHER_REGISTERS > registers_per_thread(threads, blocks=1):
        for count in _doublings(threads, MAX_THREADS):
            if needed * threads / count + OTHER_REGISTERS <= registers_per_thread(count, blocks=1):
                _set_threads(kernel, count, f"would need {needed} registers for its fragments")
                return


def _add_for_long_loops(kernel: ir.OpView) -> None:
    indices, threads = Indices(kernel), thread_count(kernel)
    shapes = [
        loop_shape(loop, indices) for loop in walk(kernel, "tile.parallel") if _is_static(loop, indices)
    ]
    shapes += (shape_of(copy.target) for copy in walk(kernel, "tile.copy"))
    share = max(map(math.prod, shapes), default=0) // threads
    if share >= _LONG_SHARE and (counts := _doublings(threads, _BUSY_THREADS)):
        needed = Pressure(kernel).peak(registers=fragments_only) * threads / counts[-1]
        if needed + OTHER_REGISTERS <= registers_per_thread(counts[-1], blocks=1):
            _set_threads(kernel, counts[-1], f"would have {share} elements, and a block has an SM to itself")


def _is_static(loop: ir.OpView, indices: Indices) -> bool:
    return all(indices.exact(extent).is_constant for extent in loop.operands)


def _doublings(threads: int, most: int) -> list[int]:
    return [threads << shift for shift in range(1, (most // threads).bit_length())]


def _set_threads(kernel: ir.OpView, count: int, trouble: str) -> None:
    build.remark(kernel, f"the kernel has {count} threads, because each of {thread_count(kernel)} {trouble}")
    set_integer_attribute(kernel, "threads", count)


def _counts_threads(op: ir.OpView) -> bool:
    """Whether the effect of `op`, or what its author asked of it, may depend on the number of threads."""
    if op.name == "tile.atomic":
        return enclosing(op, "tile.parallel") is None
    if STATED in op.attributes or "layout" in op.attributes:
        return op.name != "tile.alloc" or scope_of(op.result) != SHARED
    return op.name.startswith("tile.") and op.name not in _FOR_ANY_THREADS


def _is_carried(store: ir.OpView) -> bool:
    """Whether a thread keeps something of the iterations that it happened to run."""
    loop = enclosing(store, "tile.parallel") if scope_of(store.buffer) == LOCAL else None
    return loop is not None and not is_defined_in(base_of(store.buffer), loop)
