"""Ping-pong scheduling: one warpgroup at a time starts its gemms, while the others do the work between them.

Each warpgroup has a named barrier, at which the one before it arrives. The last one lets the first begin.
"""

from __future__ import annotations

from tilec._mlir.dialects import nvvm
from tilec.ir.partitions import all_threads
from tilec.ir.walk import walk
from tilec.layout.index import Index
from tilec.passes.expand.kernel import Kernel
from tilec.targets.nvidia.limits import WARPGROUP

#: Barrier 0 is for the whole block, and 1 for all its consumers.
_FIRST_BARRIER = 2


def is_possible(kernel: Kernel) -> bool:
    """Between its wait and its signal a warpgroup must not need the others, which are waiting for it."""
    waits, holds_tensor_cores = 0, False
    for op in walk(kernel.op, "tile.gemm", "tile.barrier"):
        if op.name == "tile.barrier" and holds_tensor_cores:
            return False
        starts, ends = "ping_pong_wait" in op.attributes, "ping_pong_signal" in op.attributes
        waits, holds_tensor_cores = waits + starts, (holds_tensor_cores or starts) and not ends
    return waits > 0 and kernel.threads > WARPGROUP


def wait(kernel: Kernel, warpgroup: Index, first_barrier: int = _FIRST_BARRIER) -> None:
    """Waits until it is the turn of `warpgroup`, the thread's own."""
    barrier = kernel.builder.i32(warpgroup + first_barrier)
    nvvm.BarrierOp(None, barrierId=barrier, numberOfThreads=kernel.builder.i32(2 * WARPGROUP))


def signal(kernel: Kernel, warpgroup: Index, first_barrier: int = _FIRST_BARRIER) -> None:
    """Ends the turn of `warpgroup`, the thread's own."""
    barrier = kernel.builder.i32(following(kernel, warpgroup) + first_barrier)
    nvvm.BarrierArriveOp(kernel.builder.i32(2 * WARPGROUP), barrierId=barrier)


def following(kernel: Kernel, warpgroup: Index) -> Index:
    """Whose turn is next."""
    assert kernel.partition is not None
    return (warpgroup + 1) % (len(all_threads(kernel.partition)) // WARPGROUP)
