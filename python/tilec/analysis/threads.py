"""Which threads reach an op, where their numbers alone decide that."""

from __future__ import annotations

import operator
from typing import NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.analysis.facts import conjuncts
from tilec.analysis.indices import Indices
from tilec.analysis.uniformity import Uniformity
from tilec.errors import CompileError
from tilec.ir.context import source_line
from tilec.ir.partitions import all_threads, roles
from tilec.ir.scalars import constant_value
from tilec.ir.walk import (
    block_of,
    body,
    bottom_up,
    operands_from,
    parents,
    threads_of,
    walk,
)
from tilec.layout.shared import round_up

#: After these, other threads may go on to use what this one touched, without passing a barrier with it.
SIGNALS = (
    "tile.arrive",
    "tile.arrive_after_loads",
    "tile.arrive_in_block",
    "tile.barrier_arrive",
    "tile.cluster_arrive",
)
_WARPS_IN_WARPGROUP = 4
_BITWISE = {"arith.andi": operator.and_, "arith.ori": operator.or_, "arith.xori": operator.xor}
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def in_each_thread(value: ir.Value, indices: Indices) -> np.ndarray | None:
    """An integer's value in each of the block's threads, if it follows from their numbers alone."""
    tables: dict[ir.Value, np.ndarray] = {}
    for each in bottom_up(value, _operands_of_condition):
        operands = [tables[operand] for operand in _operands_of_condition(each)]
        table = _combine(each.owner, operands) if operands else _tabulate(each, indices)
        if table is None:
            return None
        tables[each] = table
    return tables[value]


def _operands_of_condition(value: ir.Value) -> list[ir.Value]:
    is_boolean = isinstance(value.type, ir.IntegerType) and value.type.width == 1
    return operands_from(value, "arith.cmpi", "arith.select", *_BITWISE) if is_boolean else []


def _tabulate(value: ir.Value, indices: Indices) -> np.ndarray | None:
    threads = np.arange(indices.thread.high + 1)
    if not isinstance(value.type, ir.IntegerType):
        return None
    if value.type.width > 1:
        index = indices.exact(value)
        is_known = all(variable is indices.thread for variable in index.variables)
        return np.broadcast_to(index.evaluate(lambda _: threads), threads.shape) if is_known else None
    constant = constant_value(value)
    return None if constant is None else np.full(threads.shape, bool(constant))


def _combine(op: ir.OpView, operands: list[np.ndarray]) -> np.ndarray:
    if op.name != "arith.cmpi":
        return np.where(*operands) if op.name == "arith.select" else _BITWISE[op.name](*operands)
    predicate = arith.CmpIPredicate(op.predicate.value).name
    if predicate.startswith("u"):
        operands = [each.astype(np.int64).astype(np.uint64) for each in operands]
    return _COMPARISONS[predicate[-2:]](*operands)


class Reach(NamedTuple):
    """The numbers of the threads that may run an op. If `is_exact`, all of them do whenever any does."""

    threads: np.ndarray
    is_exact: bool


def reach_of(op: ir.OpView, indices: Indices, uniformity: Uniformity) -> Reach:
    threads = threads_of(op)
    may_reach, is_exact = np.isin(np.arange(max(indices.thread.high + 1, threads.stop)), threads), True
    for parent in list(parents(op)):
        if uniformity.branches(parent.opview):
            is_then = parent.name == "scf.if" and block_of(op) == body(parent)
            parts = conjuncts(parent.operands[0]) if is_then else parent.operands
            for part in filter(uniformity.varies, parts):
                table = in_each_thread(part, indices) if parent.name == "scf.if" else None
                is_exact &= table is not None
                may_reach &= True if table is None else table == is_then
            is_exact &= parent.name == "scf.if"
        op = parent
    return Reach(np.flatnonzero(may_reach), is_exact)


def require_known_starter(op: ir.OpView, indices: Indices, uniformity: Uniformity) -> None:
    """Refuses an op that one thread must start, unless `first_to_reach` is sure to be there."""
    threads, is_exact = reach_of(op, indices, uniformity)
    if not is_exact and len(threads) > 1:
        raise CompileError(
            "one thread runs this, but which threads get here is not known until the kernel runs; "
            "put it under a condition that selects one, such as T.shuffle_elect(0)",
            source_line(op.location),
        )


def first_to_reach(op: ir.OpView, indices: Indices, uniformity: Uniformity) -> int:
    """The lowest thread that reaches `op` whenever any does."""
    require_known_starter(op, indices, uniformity)
    return int(min(reach_of(op, indices, uniformity).threads, default=0))


def block_threads(kernel: ir.OpView, warp_size: int) -> int:
    """How many threads a block starts with. The compiler's partitions may add warpgroups to the kernel's."""
    ends = (round_up(all_threads(each).stop, _WARPS_IN_WARPGROUP * warp_size) for each in roles(kernel))
    return max(ends, default=len(threads_of(kernel)))


def has_own_protocol(kernel: ir.OpView) -> bool:
    """Whether the author orders groups of threads, so that a barrier between them could deadlock."""
    signals = walk(kernel, "tile.mbarriers", "tile.barrier_arrive", "tile.barrier")
    if any(call.signals for call in walk(kernel, "tile.inlined_call")):
        return True
    return any(op.name != "tile.barrier" or "id" in op.attributes for op in signals)
