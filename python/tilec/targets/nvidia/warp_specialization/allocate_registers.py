"""Divides the block's registers among its partitions with `setmaxnreg`, and says how many blocks share an SM.

If the author sets no counts, a warpgroup that only loads gives its registers to the others, whether the
compiler made it or the author did. The author's own counts are checked, since a request that cannot be met
hangs the GPU.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import accesses, is_collective
from tilec.analysis.threads import block_threads
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT
from tilec.ir.context import source_line
from tilec.ir.partitions import (
    CONSUMER,
    PRODUCER,
    add_partition,
    partitions_of,
    role_of,
    roles,
    warp_specialize,
)
from tilec.ir.walk import (
    body,
    following,
    integer_attribute,
    preceding,
    set_integer_attribute,
    statements,
    thread_count,
    threads_of,
    walk,
)
from tilec.passes.settings import Settings
from tilec.targets.nvidia import occupancy
from tilec.targets.nvidia.limits import WARP, WARPGROUP, Limits, limits_of
from tilec.targets.nvidia.registers import registers_at_entry


def allocate_registers(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that shared memory is allocated. No pass that looks for a role may follow."""
    limits = limits_of(settings)
    if requests := walk(kernel, "tile.set_registers"):
        _check_requests(kernel, requests, limits)
    elif limits.has_tma and (loader := _unite_helpers(kernel) or _loading_group(kernel)):
        _give_away(loader, kernel, limits)


def _unite_helpers(kernel: ir.OpView) -> ir.OpView | None:
    """A warpgroup sets its registers together, so the roles beside the consumer go in one partition."""
    if not (helpers := [each for each in roles(kernel) if role_of(each) != CONSUMER]):
        return None
    end = block_threads(kernel, WARP)
    united = add_partition(helpers[0].parent.opview, range(end - WARPGROUP, end), PRODUCER)
    united.move_before(helpers[0])
    with ir.InsertionPoint.at_block_terminator(body(united)), united.location:
        build.move_to_end(helpers, body(warp_specialize()))
    return united


def _loading_group(kernel: ir.OpView) -> ir.OpView | None:
    """The one warpgroup that has no tile operations, if the kernel ends by parting into whole warpgroups."""
    if len(found := [op for op in statements(body(kernel)) if op.name == "tile.warp_specialize"]) != 1:
        return None
    held = (access for op in preceding(found[0]) for access in accesses(op) if access.scope == FRAGMENT)
    if any(held) or any(map(accesses, following(found[0]))):
        return None
    sizes = [*map(thread_count, groups := partitions_of(found[0]))]
    if sum(sizes) != thread_count(kernel) or any(size % WARPGROUP for size in sizes):
        return None
    loaders = [group for group in groups if not any(map(is_collective, walk(group)))]
    return loaders[0] if len(loaders) == 1 and thread_count(loaders[0]) == WARPGROUP else None


def _give_away(loader: ir.OpView, kernel: ir.OpView, limits: Limits) -> None:
    plan = occupancy.plan_registers(kernel, limits, block_threads(kernel, WARP) - WARPGROUP)
    if role_of(loader) or plan.moves_registers:
        set_integer_attribute(kernel, "resident_blocks", plan.blocks_per_sm)
    if not plan.moves_registers:
        return
    if not role_of(loader):
        text = f"this group keeps {plan.producer} registers, so that the others have {plan.consumer}"
        build.remark(loader, text)
    for partition in partitions_of(loader.parent.opview):
        takes = partition != loader
        with ir.InsertionPoint.at_block_begin(body(partition)), partition.location:
            tile.SetRegistersOp(plan.consumer if takes else plan.producer, increase=takes)


def _check_requests(kernel: ir.OpView, ops: list[ir.OpView], limits: Limits) -> None:
    """A warpgroup's first request goes up or down from the count at entry, whatever its author expected."""
    threads, requests = thread_count(kernel), _by_warpgroup(kernel, ops)
    peaks = [max(map(_count, each), default=registers_at_entry(threads, 1)) for each in requests]
    needed = max(-(-sum(peaks) // len(peaks)), occupancy.fewest_at_entry(kernel))
    candidates = range(occupancy.blocks_that_fit(kernel, limits), 1, -1)
    blocks = next((each for each in candidates if registers_at_entry(threads, each) >= needed), 1)
    set_integer_attribute(kernel, "resident_blocks", blocks)
    if max(peaks) <= (at_entry := registers_at_entry(threads, blocks)):
        for op in ops:
            op.erase()
        return

    firsts = [_count(each[0]) if each else at_entry for each in requests]
    if sum(firsts) > at_entry * len(requests):
        raise CompileError(
            f"the warpgroups would have {' + '.join(map(str, firsts))} registers for each thread, but they "
            f"have {at_entry * len(requests)} between them, so this would wait for ever",
            source_line(max(ops, key=_count).location),
        )
    later = [op for each in requests for op in each[1:]]
    for op in [op for op in ops if op not in later]:
        op.increase = _count(op) >= at_entry


def _by_warpgroup(kernel: ir.OpView, ops: list[ir.OpView]) -> list[list[ir.OpView]]:
    requests: list[list[ir.OpView]] = [[] for _ in range(0, thread_count(kernel), WARPGROUP)]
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
    return requests


def _count(op: ir.OpView) -> int:
    return integer_attribute(op, "count")
