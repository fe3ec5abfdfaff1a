"""Places a kernel's shared buffers, so that those that are never live together share bytes."""

from __future__ import annotations

import bisect
from collections.abc import Mapping
from dataclasses import dataclass

from tilec._mlir import ir, native
from tilec.analysis.accesses import accesses
from tilec.analysis.addresses import alignment_for_calls, takes_address
from tilec.analysis.channels import is_handed_over
from tilec.analysis.indices import trip_count
from tilec.analysis.lifetimes import Lifetimes
from tilec.analysis.tensor_memory import is_in_mma_warp, is_tmem_gemm, issuing_threads
from tilec.analysis.threads import has_own_protocol
from tilec.analysis.views import accessors, base_of
from tilec.ir.buffers import GLOBAL, SHARED, scope_of
from tilec.ir.layouts import shared_layout
from tilec.ir.partitions import CONSUMER, PRODUCER, is_in_group, replicas_of, role_of, roles, with_role
from tilec.ir.walk import (
    block_of,
    body,
    enclosing,
    following,
    integer_attribute,
    statement_in,
    statements,
    terminator,
    walk,
)
from tilec.layout.shared import round_up

MBARRIER_BYTES = 8
#: A slot of a channel has two barriers: one for "full" and one for "free".
CHANNEL_SLOT_BYTES = 2 * MBARRIER_BYTES
DYNAMIC_ALIGNMENT_BYTES = 128
#: A buffer up to this size shares no bytes, since the barriers would cost more than the room is worth.
_PRIVATE_BYTES = 512


@dataclass(frozen=True)
class Placement:
    """`offsets` has an entry for each shared buffer, each channel and each array of barriers."""

    offsets: dict[ir.Value, int]
    total_bytes: int
    #: For each buffer, the positions in the kernel's `walk` at which it holds something of use.
    live: dict[ir.Value, range]
    #: Where the address of tensor memory is, with a barrier for each issuing thread after it.
    tmem_offset: int


def shared_buffers(kernel: ir.OpView) -> list[ir.Value]:
    """Those of fixed size, which passes may swizzle, stage and overlay."""
    return [op.result for op in walk(kernel, "tile.alloc") if scope_of(op.result) == SHARED and not op.sizes]


def dynamic_buffers(kernel: ir.OpView) -> list[ir.Value]:
    """The shared buffers of run-time size. They follow all else in memory, and share no bytes."""
    return [op.result for op in walk(kernel, "tile.alloc") if op.sizes]


def size_bytes(buffer: ir.Value) -> int:
    return shared_layout(buffer).size_bytes * integer_attribute(buffer.owner, "stages", 1)


def consumer_replicas(kernel: ir.OpView) -> int:
    """How many sets of threads each work on a tile of their own."""
    consumer = with_role(kernel, CONSUMER)
    return 1 if consumer is None else replicas_of(consumer)


def is_private(buffer: ir.Value) -> bool:
    """Whether only the consumer uses a shared buffer, so that each of its replicas has a copy."""
    return {*map(role_of, accessors(buffer))} == {CONSUMER}


def replica_stride(kernel: ir.OpView) -> int:
    """The bytes from one replica's copy of a private buffer to the next one's, once they have offsets."""
    private = filter(is_private, shared_buffers(kernel))
    return stride_of({each: integer_attribute(each.owner, "offset") for each in private})


def stride_of(offsets: Mapping[ir.Value, int]) -> int:
    """Likewise for private buffers at those offsets."""
    if not offsets:
        return 0
    span = max(offset + size_bytes(each) for each, offset in offsets.items()) - min(offsets.values())
    return round_up(span, max(shared_layout(each).alignment_bytes for each in offsets))


def place(
    kernel: ir.OpView,
    rings: Mapping[ir.Value, int] | None = None,
    repeats: bool = False,
    is_tight: bool = False,
    replicas: int | None = None,
) -> Placement:
    """Packs the buffers, largest first, each at the lowest offset that is free while it is live.

    The arguments ask what would be needed after a change: if a producer filled `rings`, each with that
    many stages, if the kernel's body were repeated, or if its consumer had that many `replicas`.

    If it `is_tight`, the author's operands end
    where their product is read, on trust that every load into them was waited for. And the buffers of groups
    share bytes if the compiler orders the groups, though that may cost barriers between them.
    """
    rings = rings or {}
    lifetimes = Lifetimes(kernel)
    ops, position = lifetimes.ops, lifetimes.position
    waits = [position[op] for op in walk(kernel, "tile.await") if integer_attribute(op, "pending") == 0]
    may_order_groups = is_tight or bool(roles(kernel))
    are_groups_in_order = may_order_groups and not has_own_protocol(kernel) and not any(map(_may_spin, ops))

    def has_place_in_order(use: ir.OpView) -> bool:
        """Whether `use` cannot touch its buffer while a statement before or after it runs."""
        if (
            use.name in ("tile.bulk_fetch", "tile.copy_to_block")
            or takes_address(use)
            or "manual" in use.attributes
            or is_in_mma_warp(use)
        ):
            return False
        return are_groups_in_order or not is_in_group(use)

    def live_range(buffer: ir.Value) -> range:
        uses = sorted(accessors(buffer), key=position.__getitem__)
        is_ring = buffer in rings or is_handed_over(buffer) or any(role_of(op) == PRODUCER for op in uses)
        uses = [op for op in uses if role_of(op) != PRODUCER]
        if not uses:
            return range(0)
        if not all(map(has_place_in_order, uses)):
            end = _reader_of_products(uses, kernel) if is_tight else None
            return range(len(ops) if end is None else position[end])
        if uses[-1].name == "tile.bulk_store":
            # The store goes on reading until it is awaited.
            later = (ops[n] for n in waits[bisect.bisect(waits, position[uses[-1]]) :])
            block = block_of(uses[-1])
            uses.append(next((op for op in later if block_of(op) == block), terminator(block)))
        if size_bytes(buffer) <= _PRIVATE_BYTES:
            return range(len(ops))
        span = lifetimes.of(buffer, uses, is_ring)
        # A producer may fill a ring at any time before its last use.
        return range(len(ops) if repeats else span.stop) if is_ring else span

    sizes = {buffer: size_bytes(buffer) * rings.get(buffer, 1) for buffer in shared_buffers(kernel)}
    offsets: dict[ir.Value, int] = {}
    live = {buffer: live_range(buffer) for buffer in sizes}
    # The bytes and the positions that each buffer so far spans, by offset.
    placed: list[tuple[int, int, int, int]] = []
    replicas = replicas or consumer_replicas(kernel)
    private = [*filter(is_private, sizes)] if replicas > 1 else []
    for buffer, size in sorted(sizes.items(), key=lambda item: (item[0] in private, -item[1])):
        own, alignment = live[buffer], shared_layout(buffer).alignment_bytes
        # The replicas' copies of their private buffers come last, one set after another.
        below = (offsets[each] + sizes[each] for each in offsets if each not in private)
        offset = round_up(max(below, default=0), alignment) if buffer in private else 0
        if accessors(buffer, "tile.inlined_call"):
            alignment = max(alignment, alignment_for_calls(buffer))
        for low, high, start, stop in placed:
            if start < own.stop and own.start < stop and low < offset + size and offset < high:
                offset = round_up(high, alignment)
        offsets[buffer] = offset
        bisect.insort(placed, (offset, offset + size, own.start, own.stop), key=lambda each: each[0])

    total = max((offsets[buffer] + size for buffer, size in sizes.items()), default=0)
    total += (replicas - 1) * stride_of({each: offsets[each] for each in private})
    for channel in walk(kernel, "tile.channel"):
        offsets[channel.result] = total
        total += integer_attribute(channel, "stages") * CHANNEL_SLOT_BYTES
        # Each replica is told its place in the ring.
        total += replicas * MBARRIER_BYTES if replicas > 1 else 0
    for barriers in walk(kernel, "tile.mbarriers"):
        offsets[barriers.result] = total
        total += len(barriers.counts) * MBARRIER_BYTES
    tmem_bytes = (1 + len(issuers)) * MBARRIER_BYTES if (issuers := issuing_threads(kernel)) else 0
    return Placement(offsets, total + tmem_bytes + sum(rings.values()) * CHANNEL_SLOT_BYTES, live, total)


def most_bytes(kernel: ir.OpView) -> int:
    """What the kernel needs now, and the most that pipelining its loads could still add."""
    loops = walk(kernel, "tile.pipeline")
    stages = max((integer_attribute(loop, "stages") for loop in loops), default=1)
    groups = (accesses(op) for loop in loops for op in walk(loop, "tile.copy", "tile.parallel"))
    loaded = {a.base for own in groups if any(a.scope == GLOBAL for a in own) for a in own if a.writes}
    single = (each for each in shared_buffers(kernel) if "stages" not in each.owner.attributes)
    return place(kernel).total_bytes + max(stages - 1, 0) * sum(map(size_bytes, loaded.intersection(single)))


def _may_spin(op: ir.OpView) -> bool:
    return "order" in op.attributes or (op.name == "tile.atomic" and enclosing(op, "scf.while") is not None)


def _reader_of_products(uses: list[ir.OpView], kernel: ir.OpView) -> ir.OpView | None:
    """The statement by whose start every thread knows that the gemms among `uses` are over: it reads them."""
    unread = {use.c for use in uses if is_tmem_gemm(use)}
    if not unread or not all(use.name == "tile.bulk_fetch" or is_tmem_gemm(use) for use in uses):
        return None
    for op in following(statement_in(body(kernel), uses[-1])):
        first = _first_effect(op)
        if first.name == "tile.copy" and not (unread := unread - {base_of(first.source)}):
            return op
    return None


def _first_effect(op: ir.OpView) -> ir.OpView:
    """Looks into the loops that are sure to run."""
    if op.name != "scf.for" or not trip_count(op):
        return op
    return next((_first_effect(each) for each in statements(body(op)) if not native.is_pure(each)), op)
