"""Checks the author's `setmaxnreg` counts, since a request that cannot be met hangs the GPU."""

from __future__ import annotations

from dataclasses import dataclass

from tilec._mlir import ir
from tilec.errors import CompileError
from tilec.ir.context import source_line
from tilec.ir.walk import integer_attribute, thread_count, threads_of, walk
from tilec.targets.nvidia import occupancy
from tilec.targets.nvidia.limits import WARPGROUP, Limits
from tilec.targets.nvidia.registers import registers_at_entry


@dataclass(frozen=True)
class Budget:
    blocks_per_sm: int
    #: For each `tile.set_registers` that has an effect, whether it is an increase.
    increases: dict[ir.OpView, bool]


def plan_budget(kernel: ir.OpView, limits: Limits) -> Budget:
    """A warpgroup's first request goes up or down from the count at entry, whatever its author expected."""
    threads, ops = thread_count(kernel), walk(kernel, "tile.set_registers")
    requests: list[list[ir.OpView]] = [[] for _ in range(0, threads, WARPGROUP)]
    for op in ops:
        own = threads_of(op)
        if own.start % WARPGROUP or own.stop % WARPGROUP:
            raise CompileError(
                f"registers are set for whole warpgroups of {WARPGROUP} threads, but threads {own.start} to "
                f"{own.stop - 1} get here",
                source_line(op.location),
            )
        for number in range(own.start // WARPGROUP, own.stop // WARPGROUP):
            requests[number].append(op)

    peaks = [max(map(_count, each), default=registers_at_entry(threads, 1)) for each in requests]
    needed = max(-(-sum(peaks) // len(peaks)), occupancy.fewest_at_entry(kernel))
    candidates = range(occupancy.blocks_that_fit(kernel, limits), 1, -1)
    blocks = next((each for each in candidates if registers_at_entry(threads, each) >= needed), 1)
    at_entry = registers_at_entry(threads, blocks)
    if max(peaks) <= at_entry:
        return Budget(blocks, {})

    firsts = [_count(each[0]) if each else at_entry for each in requests]
    if sum(firsts) > at_entry * len(requests):
        raise CompileError(
            f"the warpgroups would have {' + '.join(map(str, firsts))} registers for each thread, but they "
            f"have {at_entry * len(requests)} between them, so this would wait for ever",
            source_line(max(ops, key=_count).location),
        )
    later = [op for each in requests for op in each[1:]]
    return Budget(
        blocks, {op: "increase" in op.attributes if op in later else _count(op) >= at_entry for op in ops}
    )


def _count(op: ir.OpView) -> int:
    return integer_attribute(op, "count")
