"""Adds cluster barriers at a kernel's start and end, if its blocks touch each other's shared memory.

A block's barriers must be ready before another block counts on them, and a block must not end, and give up
its shared memory, while another may still write or arrive there.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.ir import build
from tilec.ir.walk import body, statements, terminator, walk
from tilec.passes.settings import Settings


def enclose_clusters(kernel: ir.OpView, settings: Settings) -> None:
    multicasts = [op for op in walk(kernel, "tile.bulk_fetch") if op.multicast is not None]
    multicasts += [op for op in walk(kernel, "tile.try_cancel") if op.multicast]
    is_paired = any("pair" in op.attributes for op in walk(kernel))
    if not multicasts and not is_paired and not walk(kernel, "tile.arrive_in_block", "tile.copy_to_block"):
        return
    with ir.InsertionPoint.at_block_begin(body(kernel)), kernel.location:
        # The barriers were initialised with a fence of their own.
        tile.ClusterArriveOp(relaxed=True)
        tile.ClusterWaitOp()
    if statements(body(kernel))[-1].name != "tile.cluster_wait":
        with build.before(terminator(body(kernel)), kernel.location):
            tile.ClusterArriveOp()
            tile.ClusterWaitOp()
