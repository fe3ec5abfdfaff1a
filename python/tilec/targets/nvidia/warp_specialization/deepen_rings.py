"""Gives more stages to the rings that feed a sparse gemm, out of shared memory that would lie idle.

A sparse gemm empties a stage in half the time of a dense one, so the stages that would hide a load's latency
from a dense one leave it waiting. On an H100, tiles of 128x128x64 ran 1.6 times as fast with 4 as with 2.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.gemms import is_sparse
from tilec.analysis.shared_memory import place
from tilec.ir import build
from tilec.ir.walk import LOOPS, enclosing, integer_attribute, set_integer_attribute, users, walk
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import RESERVED_SHARED_BYTES, limits_of

#: More than this gained nothing.
_MOST_STAGES = 6
#: The registers of a gemm's consumers seldom let more blocks share an SM.
_MOST_BLOCKS = 2


def deepen_rings(kernel: ir.OpView, settings: Settings) -> None:
    loops = {enclosing(gemm, *LOOPS) for gemm in filter(is_sparse, walk(kernel, "tile.gemm"))} - {None}
    channels = {op.channel for loop in loops for op in walk(loop, "tile.receive")}
    buffers = {each for channel in channels for op in users(channel, "tile.release") for each in op.buffers}
    rings = [each.owner for each in (*channels, *buffers) if integer_attribute(each.owner, "stages") > 1]
    if not rings:
        return

    def resident_blocks(is_persistent: bool) -> int:
        size = place(kernel, repeats=is_persistent).total_bytes + RESERVED_SHARED_BYTES
        return min(limits_of(settings).shared_bytes_per_sm // size, _MOST_BLOCKS)

    def stages() -> int:
        return max(integer_attribute(ring, "stages") for ring in rings)

    def grow(step: int) -> None:
        for ring in rings:
            set_integer_attribute(ring, "stages", integer_attribute(ring, "stages") + step)

    may_persist = resident_blocks(True) > 0
    blocks = resident_blocks(may_persist)
    stated = stages()
    while stages() < _MOST_STAGES:
        grow(1)
        if resident_blocks(may_persist) < blocks:
            grow(-1)
            break
    if stages() > stated:
        build.remark(kernel, f"the producer fills {stages()} stages, to keep up with a sparse gemm")
