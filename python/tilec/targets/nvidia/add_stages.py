"""Deepens the pipelines of a kernel whose blocks each have an SM to themselves.

Such a block has no neighbour to hide its latency, and shared memory that nothing else could use. So a long
loop gets enough stages to keep the SM's share of the bandwidth busy. A plain serial loop becomes a pipeline.
"""

from __future__ import annotations

import contextlib

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import holds_ordered
from tilec.analysis.declined import Declined
from tilec.analysis.indices import trip_count
from tilec.analysis.loads import LoadFinder
from tilec.analysis.lookahead import DEPTH, Scope
from tilec.analysis.shared_memory import dynamic_buffers, place, shared_buffers, size_bytes
from tilec.ir import build
from tilec.ir.scalars import constant_value
from tilec.ir.walk import (
    COUNTED_LOOPS,
    body,
    has_unroll_hint,
    integer_attribute,
    set_integer_attribute,
    statements,
    walk,
)
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import limits_of
from tilec.targets.nvidia.occupancy import has_sm_to_itself

#: About what one SM can load in the time that a load from DRAM takes.
_BYTES_IN_FLIGHT = 32 * 1024
_FEWEST_STEPS, _MOST_STAGES = 8, 8
#: Of shared memory. Later passes may need the rest, for conversions and for staging stores.
_SHARE = 0.6


def add_stages(kernel: ir.OpView, settings: Settings) -> None:
    """Leaves alone a kernel whose author scheduled it or synchronises it."""
    if not settings.options.added_stages or not has_sm_to_itself(kernel, limits_of(settings)):
        return
    if holds_ordered(kernel) or dynamic_buffers(kernel) or any(DEPTH in op.attributes for op in walk(kernel)):
        return
    loops, finder = walk(kernel, *COUNTED_LOOPS), LoadFinder(kernel)
    rings = {loop: _buffers_loaded_in(loop, kernel, finder) for loop in loops}
    used = place(kernel, {each: max(_stages(loop), 1) for loop in loops for each in rings[loop]}).total_bytes
    spare = int(settings.target.shared_bytes * _SHARE) - used
    for loop in loops:
        if (stage_bytes := sum(map(size_bytes, rings[loop]))) and _is_long(loop):
            stated = max(_stages(loop), 1)
            wanted = min(1 + -(-_BYTES_IN_FLIGHT // stage_bytes), _MOST_STAGES)
            if (stages := min(wanted, stated + spare // stage_bytes)) > stated:
                spare -= (stages - stated) * stage_bytes
                build.remark(loop, f"this loop has {stages} stages, because each block has an SM to itself")
                set_integer_attribute(_as_pipeline(loop), "stages", stages)


def _stages(loop: ir.OpView) -> int:
    return integer_attribute(loop, "stages")


def _is_long(loop: ir.OpView) -> bool:
    if loop.name == "scf.for":
        is_plain = constant_value(loop.operands[2]) == 1 and loop.operands[2].type.width == 32
        if not is_plain or has_unroll_hint(loop):
            return False
    return "manual" not in loop.attributes and (trip_count(loop) or 0) >= _FEWEST_STEPS


def _buffers_loaded_in(loop: ir.OpView, kernel: ir.OpView, finder: LoadFinder) -> list[ir.Value]:
    """The shared buffers that would get the loop's stages, once for each fill in an iteration."""
    scope, found = Scope(loop), list[ir.Value]()
    for buffer in filter(scope.writes.__contains__, shared_buffers(kernel)):
        with contextlib.suppress(Declined):
            loads = finder.find(buffer, scope, least_depth=0)
            found += (buffer for each in loads if each.fills[0].parent == loop)
    return found


def _as_pipeline(loop: ir.OpView) -> ir.OpView:
    if loop.name == "tile.pipeline":
        return loop
    with build.before(loop):
        pipeline = tile.PipelineOp(loop.operands[0], loop.operands[1], 0)
        block = build.empty_body(pipeline, 1)
    build.move_to_end(statements(body(loop)), block)
    body(loop).arguments[0].replace_all_uses_with(block.arguments[0])
    loop.erase()
    return pipeline
