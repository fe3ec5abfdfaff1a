"""A kernel's buffers in tensor memory, the ops on them, and their columns."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.threads import SIGNALS, has_own_protocol
from tilec.analysis.views import base_of
from tilec.ir.buffers import TMEM, scope_of
from tilec.ir.layouts import tmem_layout
from tilec.ir.partitions import MMA, groups, role_of
from tilec.ir.scalars import constant_value
from tilec.ir.walk import (
    COUNTED_LOOPS,
    body,
    enclosing,
    integer_attribute,
    statements,
    threads_of,
    walk,
)
from tilec.layout.shared import round_up

#: Buffers start at multiples of this, and the least that a block can take is as much.
_UNIT_COLUMNS = 32


def tmem_buffers(kernel: ir.OpView) -> list[ir.Value]:
    return [op.result for op in walk(kernel, "tile.alloc") if scope_of(op.result) == TMEM]


def is_tmem_gemm(op: ir.OpView) -> bool:
    return op.name == "tile.gemm" and scope_of(op.c) == TMEM


def is_issued(op: ir.OpView) -> bool:
    """Whether `op` is in the `tmem` queue: one thread starts it, and the tensor cores finish it."""
    return is_tmem_gemm(op) or op.name == "tile.copy_scales"


def is_paired(kernel: ir.OpView) -> bool:
    return any("pair" in op.attributes for op in walk(kernel) if is_issued(op))


def counts_for_pair(fetch: ir.OpView) -> bool:
    """Whether the bytes of a `tile.bulk_fetch` count at the barrier of its pair's even block."""
    return "cluster" in fetch.barriers.owner.attributes and is_paired(enclosing(fetch, "tile.kernel"))


def is_tmem_copy(op: ir.OpView) -> bool:
    return op.name == "tile.copy" and TMEM in (scope_of(op.source), scope_of(op.target))


def sides_of(copy: ir.OpView) -> tuple[ir.Value, ir.Value]:
    """A copy's side in tensor memory, and the other."""
    return (copy.source, copy.target) if scope_of(copy.source) == TMEM else (copy.target, copy.source)


def starts_sum(statement: ir.OpView, accumulator: ir.Value) -> bool:
    """Whether `statement`, a gemm or a loop of them, has no use for what `accumulator` held before."""
    if statement.name == "tile.gemm":
        return (
            statement.c == accumulator
            and statement.clear is not None
            and bool(constant_value(statement.clear))
        )
    if statement.name not in COUNTED_LOOPS:
        return False
    return any(
        "starts_sum" in op.attributes and base_of(op.c) == accumulator for op in statements(body(statement))
    )


def aligned_columns(columns: int) -> int:
    return round_up(columns, _UNIT_COLUMNS)


def columns_of(buffer: ir.Value) -> int:
    return aligned_columns(tmem_layout(buffer).columns * integer_attribute(buffer.owner, "stages", 1))


def columns_used(kernel: ir.OpView) -> int:
    return sum(map(columns_of, tmem_buffers(kernel)))


def issuing_threads(kernel: ir.OpView) -> list[int]:
    """The first thread of each set that may start gemms and await them. An MMA warp counts as the next."""
    firsts = [threads_of(op).start for op in (kernel, *groups(kernel))]
    return [*dict.fromkeys(firsts), threads_of(kernel).stop] if tmem_buffers(kernel) else []


def has_only_roles(kernel: ir.OpView) -> bool:
    """Whether the compiler orders all the kernel's threads, and awaits all its gemms."""
    is_manual = any(is_issued(op) and "manual" in op.attributes for op in walk(kernel))
    return not (is_manual or has_own_protocol(kernel) or groups(kernel) or walk(kernel, *SIGNALS))


def is_in_mma_warp(op: ir.OpView) -> bool:
    return role_of(op) == MMA
