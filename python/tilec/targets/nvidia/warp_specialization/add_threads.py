"""Gives a block more threads where that pays, if the program cannot count them.

It pays if the threads would spill their fragments, and then do not. It also pays if a few warps would work
through long tiles on an SM that has nothing else to run. Gemms gain nothing from more than one
warpgroup unless they spill. Each of their warps keeps whole rows, unless accumulators would spill.
"""

from __future__ import annotations

import math
from collections.abc import Collection

from tilec._mlir import ir
from tilec.analysis.accesses import is_collective
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.moves import move_into
from tilec.analysis.pressure import FEWEST_OTHER_REGISTERS, OTHER_REGISTERS, Pressure, fragments_only
from tilec.analysis.views import base_of, loop_shape
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, LOCAL, SHARED, scope_of, shape_of
from tilec.ir.layouts import STATED
from tilec.ir.walk import (
    COUNTED_LOOPS,
    enclosing,
    is_defined_in,
    parents,
    set_integer_attribute,
    thread_count,
    users,
    walk,
)
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import MAX_THREADS, WARP, WARPGROUP, limits_of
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
#: What a thread does of one parallel loop, at once or over all its runs, from which more threads pay.
_LONG_SHARE, _LONG_SHARE_IN_ALL = 128, 512
#: Four warps for each of an SM's schedulers hide the latency of arithmetic and of shared memory.
_BUSY_THREADS = 512
#: For each thread in that loop, so that its accesses can still be of 32 bits.
_FEWEST_ELEMENTS = 2


def add_threads(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that fragments have no layouts yet."""
    if not settings.options.added_threads or any(map(_counts_threads, walk(kernel))):
        return
    is_alone = has_sm_to_itself(kernel, limits_of(settings))
    is_plain = thread_count(kernel) % WARP == 0 and not any(map(_is_carried, walk(kernel, "tile.store")))
    if walk(kernel, "tile.gemm"):
        _double_for_gemms(kernel)
        if is_alone and is_plain:
            _fill_schedulers(kernel)
    elif is_plain:
        _add_against_spills(kernel)
        if is_alone:
            _add_for_long_loops(kernel)


def _double_for_gemms(kernel: ir.OpView) -> None:
    gemms, threads = walk(kernel, "tile.gemm"), thread_count(kernel)
    loops = {enclosing(gemm, *COUNTED_LOOPS) for gemm in gemms} - {None}
    pressure = Pressure(kernel)
    needed = max((pressure.peak(loop, fragments_only) for loop in loops), default=0)
    stops_spills = needed > fragment_registers(threads) and needed / 2 <= fragment_registers(2 * threads)
    # Accumulators in local memory cost far more than warps that share rows, or than some spills that remain.
    spills_less = needed > registers_per_thread(threads, 1) == registers_per_thread(2 * threads, 1)
    if spills_less or (stops_spills and _keeps_whole_rows(kernel, 2 * threads)):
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
    threads, (elements, trips) = thread_count(kernel), _heaviest_loop(kernel)
    if (share := elements * trips // threads) < _LONG_SHARE_IN_ALL and elements // threads < _LONG_SHARE:
        return
    needed = Pressure(kernel).peak(registers=fragments_only) * threads

    def fits(count: int) -> bool:
        return needed / count + OTHER_REGISTERS <= registers_per_thread(count, blocks=1)

    counts = _doublings(threads, min(_BUSY_THREADS, elements // _FEWEST_ELEMENTS))
    # Threads that spill anyway spill less of their tiles when there are more of them.
    if counts := [each for each in counts if fits(each) or not fits(threads)]:
        _set_threads(kernel, counts[-1], f"would have {share} elements, and a block has an SM to itself")


def _fill_schedulers(kernel: ir.OpView) -> None:
    """Gives a kernel with gemms a warp for each of the SM's schedulers, if its other work is long."""
    threads, (elements, _) = thread_count(kernel), _heaviest_loop(kernel)
    is_long = elements // threads >= _LONG_SHARE // 2
    if threads < WARPGROUP and is_long and _keeps_whole_rows(kernel, WARPGROUP):
        _set_threads(kernel, WARPGROUP, "would be in too few warps for an SM, which a block has to itself")


def _heaviest_loop(kernel: ir.OpView) -> tuple[int, int]:
    """The elements of the parallel loop or copy with the most work, and how often it is known to run."""
    indices = Indices(kernel)
    shapes = {op: loop_shape(op, indices) for op in walk(kernel, "tile.parallel") if _is_static(op, indices)}
    shapes |= {copy: shape_of(copy.target) for copy in walk(kernel, "tile.copy") if is_collective(copy)}

    def trips(op: ir.OpView) -> int:
        return math.prod(trip_count(each) or 1 for each in parents(op) if each.name in COUNTED_LOOPS)

    work = ((math.prod(shape), trips(op)) for op, shape in shapes.items() if not _is_move(op))
    return max(work, key=math.prod, default=(0, 1))


def _is_move(op: ir.OpView) -> bool:
    """Whether it only copies from a tensor to shared memory, which takes its threads few instructions."""
    if op.name == "tile.copy":
        return (scope_of(op.source), scope_of(op.target)) == (GLOBAL, SHARED)
    return all(map(move_into, walk(op, "tile.store")))


def _keeps_whole_rows(kernel: ir.OpView, threads: int) -> bool:
    rows = _ROWS_PER_WARP * math.ceil(threads / WARP)
    return not any(shape_of(gemm.c)[-2] % rows for gemm in walk(kernel, "tile.gemm"))


def _is_static(loop: ir.OpView, indices: Indices) -> bool:
    return all(indices.exact(extent).is_constant for extent in loop.operands)


def _doublings(threads: int, most: int) -> list[int]:
    return [threads << shift for shift in range(1, (most // threads).bit_length())]


def _set_threads(kernel: ir.OpView, count: int, trouble: str) -> None:
    build.remark(kernel, f"the kernel has {count} threads, because each of {thread_count(kernel)} {trouble}")
    set_integer_attribute(kernel, "threads", count)


def is_for_any_threads(root: ir.OpView, besides: Collection[str]) -> bool:
    """Whether the ops in `root` do the same, however many threads run them. Those `besides` are known to."""
    ops = (op for op in walk(root) if op.name.removeprefix("tile.") not in besides and not _is_sum(op))
    return not any(map(_counts_threads, ops)) and not any(map(_is_carried, walk(root, "tile.store")))


def _is_sum(op: ir.OpView) -> bool:
    """Whether `op` declares a fragment whose layout only a gemm asked for."""
    return op.name == "tile.alloc" and STATED not in op.attributes and bool(users(op.result, "tile.gemm"))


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
