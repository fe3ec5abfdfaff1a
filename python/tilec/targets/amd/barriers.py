"""Barriers for some of a block's warps, which CDNA lacks, made from counters in LDS.

Each warp that arrives draws a ticket from a counter that only grows. At a barrier for `n` warps, tickets
`0..n-1` make the first round, `n..2n-1` the second, and so on. A warp waits until its round's last ticket
has been drawn. Nothing is ever reset, so a fast warp may enter the next round before a slow one has left.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, memref, scf
from tilec.analysis.threads import reach_of
from tilec.errors import UnsupportedError
from tilec.ir.context import source_line
from tilec.ir.walk import (
    enclosing,
    integer_attribute,
    thread_count,
    walk,
)
from tilec.layout.index import Index
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Kernel
from tilec.passes.expand.memory import address_of, shared_array
from tilec.targets.amd import waves
from tilec.targets.amd.chips import WARP, WAVE

#: Counters of this width never wrap.
_COUNTER_BYTES = 8


def _warps(barrier: ir.OpView) -> int:
    """How many warps a numbered barrier, or the barrier of a group, waits for."""
    scope = barrier if barrier.name == "tile.partition" else enclosing(barrier, "tile.kernel")
    return -(-integer_attribute(barrier, "count", thread_count(scope)) // WARP)


def _is_for_all(barrier: ir.OpView) -> bool:
    return _warps(barrier) * WARP >= thread_count(enclosing(barrier, "tile.kernel"))


def _key(barrier: ir.OpView) -> tuple[int, int]:
    return integer_attribute(barrier, "barrier" if barrier.name == "tile.partition" else "id"), _warps(
        barrier
    )


def _counters(kernel: ir.OpView) -> list[tuple[int, int]]:
    """The keys of the barriers that need a counter, in the order of their counters."""
    numbered = (op for op in walk(kernel, "tile.barrier") if "id" in op.attributes)
    partial = (
        op for op in (*numbered, *walk(kernel, "tile.partition")) if not _is_for_all(op) and _warps(op) > 1
    )
    return sorted(set(map(_key, partial)))


def counter_bytes(kernel: ir.OpView) -> int:
    return _COUNTER_BYTES * len(_counters(kernel))


def _counter_array(kernel: Kernel) -> ir.Value:
    offset = integer_attribute(kernel.op, "shared_bytes") - counter_bytes(kernel.op)
    return shared_array(kernel, "barrier counters", offset, len(_counters(kernel.op)), integer_type(64))


def meet_all() -> None:
    """A block's waves share a cache, so this orders global memory too without waiting for its loads."""
    ir.Operation.create("rocdl.barrier")


def clear_counters(kernel: Kernel) -> None:
    builder = kernel.builder
    if counters := _counters(kernel.op):
        array, zero = _counter_array(kernel), builder.constant(0, integer_type(64))
        with builder.when(builder.compare("eq", kernel.thread_id, 0)):
            for number in range(len(counters)):
                memref.StoreOp(zero, array, [builder.position(Index(number))])
        kernel.instructions.barrier()


def expand_numbered(kernel: Kernel, barrier: ir.OpView) -> None:
    """Expands a `tile.barrier` with an id, or the barrier of a `tile.partition`."""
    if barrier.name == "tile.barrier":
        _check_waves_stay_whole(kernel, barrier)
    if _is_for_all(barrier):
        meet_all()
    elif _warps(barrier) == 1:
        kernel.instructions.warp_barrier()
    else:
        counter = address_of(kernel, _counter_array(kernel), Index(_counters(kernel.op).index(_key(barrier))))
        llvm.FenceOp(llvm.AtomicOrdering.release, syncscope="workgroup")
        waves.converge()
        # The other lanes of the wave cannot go on without this one.
        with kernel.builder.when(waves.is_first_of_warp(kernel)):
            _arrive_and_wait(kernel, counter, _warps(barrier))
        waves.converge()
        llvm.FenceOp(llvm.AtomicOrdering.acquire, syncscope="workgroup")


def _arrive_and_wait(kernel: Kernel, counter: ir.Value, warps: int) -> None:
    builder, do, i64 = kernel.builder, kernel.builder.arithmetic, integer_type(64)
    relaxed = {"ordering": llvm.AtomicOrdering.monotonic, "syncscope": "workgroup", "alignment": 8}
    ticket = llvm.AtomicRMWOp(llvm.AtomicBinOp.add, counter, builder.constant(1, i64), **relaxed).result
    end_of_round = do("muli", do("addi", do("divui", ticket, warps), 1), warps)
    loop = scf.WhileOp([], [])
    with builder.inside(loop.before.blocks.append()):
        scf.ConditionOp(builder.compare("ult", llvm.LoadOp(i64, counter, **relaxed).result, end_of_round), [])
    with builder.inside(loop.after.blocks.append()):
        ir.Operation.create("rocdl.s.sleep", attributes={"count": ir.IntegerAttr.get(integer_type(32), 1)})
        scf.YieldOp([])


def _check_waves_stay_whole(kernel: Kernel, barrier: ir.OpView) -> None:
    """A wave runs one branch at a time, so neither of its warps can wait for the other in another branch."""
    sites = [op for op in walk(kernel.op, "tile.barrier") if "id" in op.attributes]
    arrivals = {op: _arriving_warps(kernel, op) for op in sites if _key(op) == _key(barrier)}
    known = {op: warps for op, warps in arrivals.items() if warps is not None}
    everyone = set().union(*known.values())
    if len(known) < len(arrivals) or len(everyone) != _warps(barrier):
        return
    for warp in sorted(known[barrier]):
        if warp ^ 1 in everyone - known[barrier]:
            first = warp * WARP // WAVE * WAVE
            raise UnsupportedError(
                f"threads {first} to {first + WAVE - 1} are one wave on an AMD GPU, and cannot wait for each "
                f"other in different branches; divide the threads at a multiple of {WAVE}",
                source_line(barrier.location),
            )


def _arriving_warps(kernel: Kernel, barrier: ir.OpView) -> set[int] | None:
    """The warps that may reach `barrier`, if only their threads' numbers decide that."""
    threads, is_exact = reach_of(barrier, kernel.indices, kernel.uniformity)
    return set((threads // WARP).tolist()) if is_exact else None
