"""Doubles a block's threads where its accumulators would spill, if the program cannot count them."""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec.analysis.accesses import accesses
from tilec.analysis.views import accessors
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, SHARED, scope_of, shape_of, storage_bits
from tilec.ir.layouts import STATED
from tilec.ir.walk import COUNTED_LOOPS, enclosing, is_inside, set_integer_attribute, thread_count, walk
from tilec.passes.settings import Settings
from tilec.targets.nvidia.registers import fragment_registers

#: The `tile` ops that do the same, however many threads run them.
_FOR_ANY_THREADS = frozenset(
    f"tile.{name}"
    for names in (
        ("kernel", "parallel", "pipeline", "yield"),
        ("tensor", "alloc", "slice", "view", "load", "store", "narrow", "widen"),
        ("copy", "fill", "gemm", "reduce", "scan"),
    )
    for name in names
)
#: A warp's rows of a matrix instruction. Warps that shared them would have to reduce through memory.
_ROWS_PER_WARP = 16


def add_threads(kernel: ir.OpView, settings: Settings) -> None:
    gemms, threads = walk(kernel, "tile.gemm"), thread_count(kernel)
    rows = _ROWS_PER_WARP * math.ceil(2 * threads / settings.target.warp_size)
    if not settings.options.added_threads or any(shape_of(gemm.c)[-2] % rows for gemm in gemms):
        return
    loops = {enclosing(gemm, *COUNTED_LOOPS) for gemm in gemms} - {None}
    words = max(map(_live_words, loops), default=0)

    def fit_in(count: int) -> bool:
        return words // count <= fragment_registers(count)

    if words and not fit_in(threads) and fit_in(2 * threads) and not any(map(_counts_threads, walk(kernel))):
        set_integer_attribute(kernel, "threads", 2 * threads)
        build.remark(
            kernel,
            f"the kernel has {2 * threads} threads, "
            f"because each of {threads} would need {words // threads} registers for its fragments",
        )


def _live_words(loop: ir.OpView) -> int:
    """The fewest words of fragments that are live at once: those that outlast the loop, and one more."""
    lasting, largest_other = 0, 0
    for fragment in {access.base for access in accesses(loop) if access.scope == FRAGMENT}:
        words = math.prod(shape_of(fragment)) * storage_bits(fragment.type.element_type) // 32
        if all(is_inside(op, loop) for op in accessors(fragment)):
            largest_other = max(largest_other, words)
        else:
            lasting += words
    return lasting + largest_other


def _counts_threads(op: ir.OpView) -> bool:
    """Whether the effect of `op`, or what its author asked of it, may depend on the number of threads."""
    if op.name == "tile.atomic":
        return enclosing(op, "tile.parallel") is None
    if STATED in op.attributes or "layout" in op.attributes:
        return op.name != "tile.alloc" or scope_of(op.result) != SHARED
    return op.name.startswith("tile.") and op.name not in _FOR_ANY_THREADS
