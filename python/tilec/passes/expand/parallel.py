"""Expands parallel loops, a batch of a thread's iterations at a time."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence

from tilec import limits
from tilec._mlir import ir
from tilec.analysis.accesses import ELEMENT_OPS, WARP_OPS, Access, accesses
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.early_loads import starts_at_words
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL
from tilec.ir.context import source_line
from tilec.ir.walk import body
from tilec.layout.index import ALWAYS, Guard, Index
from tilec.passes.expand import masks
from tilec.passes.expand.iterations import Iterations
from tilec.passes.expand.kernel import Frame, Kernel, group_by, rule
from tilec.passes.expand.recurrences import Recurrence

#: The most iterations that are expanded together. More would only lengthen the lives of registers.
BATCH = 32
#: A parallel loop with more batches than this stays a loop, or its addresses would crowd out other values.
_MOST_UNROLLED_BATCHES = 4


@rule("tile.parallel")
def _parallel(kernel: Kernel, loop: ir.OpView, frames: list[Frame]) -> None:
    iterations, recurrence = Iterations(kernel, loop), Recurrence(kernel, loop)

    def run(frame: Frame, registers: Sequence[Index]) -> None:
        for condition, children in _together(kernel, loop, iterations, iterations.frames(frame, registers)):
            with kernel.builder.when(condition), kernel.converged(condition == ALWAYS):
                recurrence.run([[child] for child in children])

    count, inside = iterations.layout.register_count, iterations.accesses
    is_unrolled = any(access.scope == FRAGMENT for access in inside) or indexes_registers(loop)
    if is_unrolled:
        where = source_line(loop.location)
        limits.ELEMENTS_PER_THREAD.check(count, lambda: where)
        limits.EXPANDED_OPS.check(kernel.ops_expanded + count * len(frames) * len(inside), lambda: where)
    for frame in frames:
        if is_unrolled or count <= 2 * BATCH:
            order = sorted(
                range(count),
                key=functools.partial(iterations.layout.coordinates, 0) if loop.in_order else None,
            )
            # A short second batch would wait as long for its loads as the first did.
            waits = not all(access.writes for access in _direct_accesses(kernel, loop, iterations))
            batch = count if waits and BATCH < count <= BATCH + BATCH // 4 else BATCH
            for first in range(0, count, batch):
                run(frame, [*map(Index, order[first : first + batch])])
                kernel.instructions.end_batch(loop, frame, is_last=first + batch >= count)
        else:
            sizes = (size for size in range(1, BATCH + 1) if count % size == 0)
            batch = max(size for size in sizes if _keeps_runs(iterations.layout.registers, size))
            stays_rolled = count > _MOST_UNROLLED_BATCHES * BATCH and batch > BATCH // 2
            with kernel.builder.loop(Index(), Index(count // batch), Index(1), 32, stays_rolled) as number:
                start = kernel.builder.variable(number, 0, count // batch - 1) * batch
                run(frame, [start + offset for offset in range(batch)])


def _direct_accesses(kernel: Kernel, loop: ir.OpView, iterations: Iterations) -> list[Access]:
    """Those to tensors, unless they may become asynchronous copies, which move whole words."""
    found = [access for access in iterations.accesses if access.scope == GLOBAL]
    is_async = "async" in loop.attributes and any(starts_at_words(each.op, kernel.indices) for each in found)
    return [] if is_async else found


def _together(
    kernel: Kernel, loop: ir.OpView, iterations: Iterations, found: list[tuple[Guard, Frame]]
) -> list[tuple[Guard, list[Frame]]]:
    """The groups of a parallel loop's frames that run under one branch, each with its condition."""
    groups = group_by(exists for exists, _ in found)
    if len(groups) > 1 and _direct_accesses(kernel, loop, iterations) and masks.is_maskable(loop):
        # Iterations that only some threads have then load with the others, and in the same vectors.
        return [(kernel.builder.any_of(groups), [frame.child({}, exists) for exists, frame in found])]
    if loop.in_order:
        stretches = itertools.groupby(found, operator.itemgetter(0))
        return [(exists, [frame for _, frame in stretch]) for exists, stretch in stretches]
    return [(exists, [found[member][1] for member in members]) for exists, members in groups.items()]


def _keeps_runs(digits: Iterable[tuple[int, int]], size: int) -> bool:
    """Whether batches of `size` registers hold whole digits, or an even part of one."""
    for radix, _ in digits:
        if size <= radix:
            return radix % size == 0
        if size % radix:
            return False
        size //= radix
    return True


def indexes_registers(loop: ir.OpView) -> bool:
    """Whether the variables of a loop choose among registers, whose numbers must be constants."""
    in_registers = [access for access in accesses(loop) if access.scope in (FRAGMENT, LOCAL)]
    places = [a.view for a in in_registers if a.op.name in (*ELEMENT_OPS, *WARP_OPS)]
    places += (index for a in in_registers if a.op.name in ELEMENT_OPS for index in a.op.indices)
    return not inputs_of(places, loop).isdisjoint(body(loop).arguments)
