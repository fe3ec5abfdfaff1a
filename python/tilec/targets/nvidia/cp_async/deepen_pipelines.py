"""Gives more stages to a double-buffered loop that only multiplies, if that costs an SM no resident block.

With two stages, `prefetch_loads` starts a step's loads only once the last step's have landed, so a step takes
at least a load's latency. Such a loop's accumulators often leave an SM so few blocks that nothing hides it,
and most of shared memory idle.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.accesses import WARP_OPS, accesses
from tilec.analysis.indices import trip_count
from tilec.analysis.lookahead import DEPTH
from tilec.analysis.moves import move_into
from tilec.analysis.shared_memory import dynamic_buffers, place
from tilec.analysis.views import base_of
from tilec.ir import build
from tilec.ir.buffers import LOCAL
from tilec.ir.partitions import roles
from tilec.ir.walk import LOOPS, enclosing, integer_attribute, set_integer_attribute, walk
from tilec.passes.settings import Settings
from tilec.targets.nvidia import occupancy
from tilec.targets.nvidia.limits import limits_of

#: On an H100, `mma.sync` on tiles of 128x128x32 took 421, 333 and 325 us with 2, 3 and 4 stages.
_FEWEST_STEPS, _MOST_STAGES = 8, 4


def deepen_pipelines(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that fragments have their layouts."""
    if not settings.options.added_stages or roles(kernel) or dynamic_buffers(kernel):
        return
    rings = {loop: found for loop in walk(kernel, "tile.pipeline") if (found := _loaded_in(loop))}
    for loop in filter(_is_short_of_stages, rings):

        def resident_blocks(stages: int, loop: ir.OpView = loop) -> int:
            depths = {other: stages if other == loop else _stages(other) for other in rings}
            staged = {buffer: max(depths[each], 1) for each in rings for buffer in rings[each]}
            return occupancy.most_resident(kernel, limits_of(settings), place(kernel, staged).total_bytes)

        wanted, blocks = range(_MOST_STAGES, 2, -1), max(resident_blocks(2), 1)
        if stages := next((each for each in wanted if resident_blocks(each) >= blocks), None):
            build.remark(loop, f"this loop has {stages} stages, because as many blocks then fit on an SM")
            set_integer_attribute(loop, "stages", stages)


def _stages(loop: ir.OpView) -> int:
    return integer_attribute(loop, "stages")


def _is_short_of_stages(loop: ir.OpView) -> bool:
    is_manual = "manual" in loop.attributes or any(DEPTH in op.attributes for op in walk(loop))
    is_long = (trip_count(loop) or 0) >= _FEWEST_STEPS
    return _stages(loop) == 2 and is_long and not is_manual and _only_multiplies(loop)


def _only_multiplies(loop: ir.OpView) -> bool:
    """Other work hides the loads, and may have better uses for the memory."""
    writers = {access.op for access in accesses(loop) if access.writes and access.scope != LOCAL}
    products = walk(loop, "tile.gemm", *WARP_OPS)
    return bool(products) and all(
        op in products or (op.name == "tile.store" and move_into(op)) for op in writers
    )


def _loaded_in(loop: ir.OpView) -> list[ir.Value]:
    stores = (op for op in walk(loop, "tile.store") if enclosing(op, *LOOPS) == loop and move_into(op))
    return list(dict.fromkeys(base_of(op.buffer) for op in stores))
