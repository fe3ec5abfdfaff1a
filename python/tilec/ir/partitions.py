"""Finds and builds the partitions of `tile.warp_specialize`: the compiler's roles and the author's groups."""

from __future__ import annotations

import itertools

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.ir import build
from tilec.ir.buffers import enum_attribute, enum_case
from tilec.ir.walk import (
    are_disjoint,
    body,
    enclosing,
    integer_attribute,
    preceding,
    statements,
    threads_of,
    walk,
)

PRODUCER, MMA, CONSUMER = "producer", "mma", "consumer"


def roles(root: ir.OpView) -> list[ir.OpView]:
    """The partitions in `root` that the compiler made."""
    return [op for op in walk(root, "tile.partition") if "role" in op.attributes]


def groups(root: ir.OpView) -> list[ir.OpView]:
    """The partitions in `root` that the author made."""
    return [op for op in walk(root, "tile.partition") if "role" not in op.attributes]


def role_of(op: ir.OpView) -> str | None:
    """The role of the innermost partition that is or holds `op`."""
    partition = op if op.name == "tile.partition" else enclosing(op, "tile.partition")
    return None if partition is None or partition.role is None else enum_case(partition.role)


def with_role(kernel: ir.OpView, role: str) -> ir.OpView | None:
    """The kernel's partition for `role`, if it has one."""
    return next((op for op in roles(kernel) if role_of(op) == role), None)


def is_in_group(op: ir.OpView) -> bool:
    """Whether `op` is inside one of the author's partitions."""
    partition = enclosing(op, "tile.partition")
    return partition is not None and partition.role is None


def is_in_one_lane(op: ir.OpView) -> bool:
    """Whether `op` is, or is in, a role that one elected lane plays."""
    return role_of(op) is not None and len(threads_of(op)) == 1


def replicas_of(partition: ir.OpView) -> int:
    """How many ranges of threads each run `partition` on their own."""
    return integer_attribute(partition, "replicas", 1)


def all_threads(partition: ir.OpView) -> range:
    """The threads of all its replicas."""
    threads = threads_of(partition)
    return range(threads.start, threads.start + len(threads) * replicas_of(partition))


def partitions_of(specialize: ir.OpView) -> list[ir.OpView]:
    """Those that a `tile.warp_specialize` runs at once."""
    return statements(body(specialize))


def warp_specialize() -> ir.OpView:
    """A new op with no partitions yet."""
    op = tile.WarpSpecializeOp()
    build.empty_body(op)
    return op


def add_partition(
    specialize: ir.OpView, threads: range, role: str | None = None, barrier: int | None = None
) -> ir.OpView:
    """Appends an empty partition to `specialize`."""
    attribute = enum_attribute("role", role) if role else None
    with ir.InsertionPoint.at_block_terminator(body(specialize)), specialize.location:
        partition = tile.PartitionOp(threads.start, len(threads), barrier=barrier, role=attribute)
        build.empty_body(partition)
    return partition


def group_like(other: ir.OpView) -> ir.OpView:
    """An empty group with the same threads as `other`, alone in a new `tile.warp_specialize`."""
    return add_partition(warp_specialize(), threads_of(other), barrier=integer_attribute(other, "barrier"))


def join_neighbours(root: ir.OpView) -> None:
    """Puts adjacent groups that have no thread in common in one op, so that they run at once."""
    for op in walk(root, "tile.warp_specialize"):
        earlier = next(preceding(op), None)
        if earlier is not None and earlier.name == op.name:
            pairs = itertools.product(partitions_of(earlier), partitions_of(op))
            if all(are_disjoint(threads_of(a), threads_of(b)) for a, b in pairs):
                build.move_to_end(partitions_of(op), body(earlier))
                op.erase()


def split_before(partition: ir.OpView) -> None:
    """Restores the form of a `tile.warp_specialize` if statements have been put in front of `partition`."""
    specialize, earlier = partition.parent.opview, [*preceding(partition)][::-1]
    if added := [op for op in earlier if op.name != partition.name]:
        with build.before(specialize):
            build.move_to_end([op for op in earlier if op not in added], body(warp_specialize()))
        for op in added:
            op.move_before(specialize)
