"""Gives more stages to the rings that feed a loop of gemms, out of shared memory that would lie idle.

Such a loop has no other work to do while it waits for a load. On an H100, dense tiles of 128x128x64 ran 1.2
times as fast with 5 stages as with 3. A sparse gemm empties a stage in half the time, and ran 1.6 times as
fast with 4 as with 2.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tilec._mlir import ir
from tilec.analysis.gemms import is_sparse
from tilec.analysis.lookahead import DEPTH
from tilec.analysis.shared_memory import dynamic_buffers, place
from tilec.analysis.tensor_memory import tmem_buffers
from tilec.ir import build
from tilec.ir.partitions import CONSUMER, all_threads, with_role
from tilec.ir.walk import LOOPS, enclosing, integer_attribute, set_integer_attribute, walk
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import RESERVED_SHARED_BYTES, limits_of
from tilec.targets.nvidia.occupancy import has_sm_to_itself, plan_registers
from tilec.targets.nvidia.warp_specialization.main_loops import final_bytes, main_loop

#: More than this gained nothing.
_MOST_STAGES = 6
#: For dense gemms. Where blocks shared an SM, 5 stages were 3 to 5% slower than 3.
_MOST_ALONE, _MOST_WITH_OTHERS = 8, 3
#: The registers of a gemm's consumers seldom let more blocks share an SM.
_MOST_BLOCKS = 2


def deepen_rings(kernel: ir.OpView, settings: Settings) -> None:
    loops = {enclosing(gemm, *LOOPS) for gemm in filter(is_sparse, walk(kernel, "tile.gemm"))} - {None}
    if not any(walk(loop, "tile.receive") for loop in loops):
        return

    def resident_blocks(is_persistent: bool) -> int:
        size = place(kernel, repeats=is_persistent).total_bytes + RESERVED_SHARED_BYTES
        return min(limits_of(settings).shared_bytes_per_sm // size, _MOST_BLOCKS)

    may_persist = resident_blocks(True) > 0
    blocks = resident_blocks(may_persist)
    if stages := _grow(loops, _MOST_STAGES, lambda: resident_blocks(may_persist) >= blocks):
        build.remark(kernel, f"the producer fills {stages} stages, to keep up with a sparse gemm")


def deepen_dense_rings(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that the kernel has its scheduler and its replicas, which take shared memory too."""
    consumer = with_role(kernel, CONSUMER)
    if not settings.options.added_stages or consumer is None or not kernel.persistent or tmem_buffers(kernel):
        return
    if (loop := main_loop(consumer)) is None or dynamic_buffers(kernel):
        return
    if any(DEPTH in op.attributes for op in walk(kernel)):
        # A manual schedule states each load's stages.
        return

    def resident_blocks() -> int:
        if (size := final_bytes(consumer)) > settings.target.shared_bytes:
            return 0
        return plan_registers(kernel, limits_of(settings), len(all_threads(consumer)), size).blocks_per_sm

    blocks = max(resident_blocks(), 1)
    is_alone = blocks == 1 or has_sm_to_itself(walk(consumer, "tile.scheduler")[0], limits_of(settings))
    if stages := _grow(
        [loop], _MOST_ALONE if is_alone else _MOST_WITH_OTHERS, lambda: resident_blocks() >= blocks
    ):
        build.remark(loop, f"this loop has {stages} stages, because as many blocks then fit on an SM")


def _grow(loops: Iterable[ir.OpView], most: int, fits: Callable[[], bool]) -> int | None:
    """Adds stages to the rings that the loops receive, while that `fits`. Returns the new number, if any."""
    releases = [op for loop in loops for op in walk(loop, "tile.release")]
    declarations = {each for op in releases for each in (op.channel, *op.buffers)}
    rings = [each.owner for each in declarations if integer_attribute(each.owner, "stages") > 1]

    def stages() -> int:
        return max((integer_attribute(ring, "stages") for ring in rings), default=most)

    def grow(step: int) -> None:
        for ring in rings:
            set_integer_attribute(ring, "stages", integer_attribute(ring, "stages") + step)

    stated = stages()
    while stages() < most:
        grow(1)
        if not fits():
            grow(-1)
            break
    return stages() if stages() > stated else None
