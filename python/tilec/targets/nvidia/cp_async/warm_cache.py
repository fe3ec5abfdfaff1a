"""Prefetches to L2 for the loads that a block would otherwise wait for one after another.

1. A group that comes after other loads prefetches its first steps' tiles when the kernel starts.
2. A serial loop that awaits its copies at once, in a block with an SM to itself, prefetches its next step's.

A prefetch takes no register and no buffer, and no result depends on it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from tilec._mlir import ir, native
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import accesses, holds_ordered, is_written
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.threads import has_own_protocol
from tilec.analysis.views import base_of, loop_shape
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, scope_of, storage_bits
from tilec.ir.partitions import partitions_of, roles
from tilec.ir.scalars import constant, constant_value
from tilec.ir.walk import (
    COUNTED_LOOPS,
    body,
    enclosing,
    is_defined_in,
    parents,
    producer,
    statements,
    terminator,
    walk,
)
from tilec.passes.settings import Settings

#: On an H100, 12 KB and 32 KB gained up to 7% more on large grids, and lost up to 12% on small ones.
_MOST_BYTES = 4 * 1024
#: Less than this is likely to be a table that all blocks share.
_LEAST_BYTES = 512


def warm_cache(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that the loads which can be pipelined or asynchronous already are."""
    if not settings.options.batched_loads or has_own_protocol(kernel) or roles(kernel):
        return
    _warm_later_groups(kernel)
    loops = [loop for loop in walk(kernel, "scf.for") if _waits_for_copies(loop)]
    if loops and settings.target.idle_registers(kernel):
        for loop in loops:
            _warm_next_step(loop, kernel)


def _warm_later_groups(kernel: ir.OpView) -> None:
    work = [op for op in statements(body(kernel)) if accesses(op) or holds_ordered(op)]
    if walk(kernel, "tile.pdl_sync"):
        return
    for number, op in enumerate(work):
        earlier = (access for each in work[:number] for access in accesses(each))
        if op.name == "tile.warp_specialize" and any(a.scope == GLOBAL and not a.writes for a in earlier):
            for group in partitions_of(op):
                _warm_group(group, work[0], kernel)


def _warm_group(group: ir.OpView, first: ir.OpView, kernel: ir.OpView) -> None:
    indices, spare = Indices(kernel), _MOST_BYTES
    for load in walk(group, "tile.load"):
        loop, address = enclosing(load, "tile.parallel"), _address_of(load, kernel, kernel)
        serial = [op.opview for op in parents(load, kernel) if op.name in COUNTED_LOOPS]
        if loop is None or address is None or len(serial) > 1 or any(map(_is_irregular, serial)):
            continue
        size = math.prod(loop_shape(loop, indices)) * storage_bits(load.result.type) // 8
        trips = min(spare // max(size, 1), *(trip_count(op) or 0 for op in serial), *[1] * (not serial))
        if size >= _LEAST_BYTES and trips:
            spare -= trips * size
            with build.before(first):
                clones = _clone_as_prefetch(load, address, statements(body(kernel)), {})
            for each in (each for clone in clones for each in walk(clone, *COUNTED_LOOPS)):
                with build.before(each):
                    each.operands[1] = constant(trips, each.operands[1].type)


def _is_irregular(loop: ir.OpView) -> bool:
    return [*map(constant_value, loop.operands), 1][:3:2] != [0, 1] or trip_count(loop) is None


def _waits_for_copies(loop: ir.OpView) -> bool:
    """Whether nothing runs while its copies do. An author's double buffers need no prefetch."""
    work = [op for op in statements(body(loop)) if op.name == "tile.await" or accesses(op)]
    copies = [op for op in walk(loop, "tile.parallel") if "async" in op.attributes]
    after = dict(itertools.pairwise(work))
    is_idle = all(op in after and (after[op] in copies or after[op].name == "tile.await") for op in copies)
    return bool(copies) and is_idle and not walk(loop, "tile.gemm", "tile.slot")


def _warm_next_step(loop: ir.OpView, kernel: ir.OpView) -> None:
    steps, variable = statements(body(loop)), loop.induction_variable
    copies = (op for op in steps if op.name == "tile.parallel" and "async" in op.attributes)
    for load in [load for copy in copies for load in walk(copy, "tile.load")]:
        address = _address_of(load, loop, kernel)
        if address is None or not any(variable in [*op.operands] for op in address | {load}):
            continue
        with build.before(steps[0], load.location):
            _, stop, step = loop.operands
            has_next = arith.cmpi(arith.CmpIPredicate.slt, variable, arith.subi(stop, step))
            with build.when(has_next):
                _clone_as_prefetch(load, address, steps, {variable: arith.addi(variable, step)})


def _address_of(load: ir.OpView, scope: ir.OpView, kernel: ir.OpView) -> set[ir.OpView] | None:
    """The ops in `scope` that decide whether and where it loads from an input, if none has an effect."""
    if (
        scope_of(load.buffer) != GLOBAL
        or not load.indices
        or is_written(base_of(load.buffer), accesses(kernel))
    ):
        return None
    around = [op.opview for op in parents(load, scope)]
    values = inputs_of([value for op in (load, *around) for value in op.operands], scope)
    makers = {op for value in values if is_defined_in(value, scope) and (op := producer(value))}
    is_plain = all(op.name != "scf.while" and not op.results for op in around)
    if not is_plain or not all(native.is_pure(op) and not op.regions for op in makers):
        return None
    ends = (terminator(block) for op in around for region in op.regions for block in region.blocks)
    return {*makers, *around, *ends}


def _clone_as_prefetch(
    load: ir.OpView, address: set[ir.OpView], roots: Sequence[ir.OpView], mapping: dict[ir.Value, ir.Value]
) -> list[ir.OpView]:
    """Builds the `address` ops among `roots` again, around a prefetch. Returns the new statements."""
    with build.before(load):
        element = build.sliced(load.buffer, [*load.indices], [len(load.indices) - 1], [1])
        prefetch = tile.PrefetchOp(element, 2)
    block = ir.InsertionPoint.current.block
    old = set(block.operations)
    build.clone_only(roots, address | {element.owner, prefetch}, mapping)
    clones = [op for op in block.operations if op not in old]
    for loop in (loop for op in clones for loop in walk(op, "tile.parallel")):
        if "async" in loop.attributes:
            del loop.attributes["async"]
    prefetch.erase()
    element.owner.erase()
    return clones
