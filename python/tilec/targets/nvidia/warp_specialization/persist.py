"""Makes a warp-specialized kernel persistent, and chooses its scheduler's policy.

Each resident block loops over tiles, so the producer loads the next one's operands while the consumers finish
the last. If tiles have equal work they are dealt out in advance, and stream-K may share the last wave. If the
work grows or shrinks along one dimension, as under a causal mask, each tile is dealt out with its mirror
image. Otherwise a block that is free takes the next tile from an atomic counter.
"""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec.analysis.accesses import is_ordered
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.declined import Declined
from tilec.analysis.shared_memory import place
from tilec.ir import build
from tilec.ir.buffers import SHARED
from tilec.ir.integers import Integer
from tilec.ir.partitions import roles
from tilec.ir.scalars import constant_value
from tilec.ir.walk import body, is_produced_by, walk
from tilec.passes.schedule.schedulers import (
    DYNAMIC,
    STATIC,
    STREAM_K,
    add_schedulers,
    cluster_size,
    tile_count,
)
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import RESERVED_SHARED_BYTES, limits_of
from tilec.targets.nvidia.occupancy import MOST_BLOCKS, has_sm_to_itself
from tilec.targets.nvidia.warp_specialization.tile_queue import MAILBOX_WORDS

_LEAST_OCCUPANCY = 0.9
#: The producer has to be this far ahead, or the consumers run out while it waits for the counter.
_LEAST_BYTES_AHEAD = 60 * 1024
_WORD_BITS = 64


def persist(kernel: ir.OpView, settings: Settings) -> None:
    if not settings.options.persistence or not roles(kernel):
        return
    try:
        _check_can_persist(kernel, settings)
        policy, mirrored = _choose_policy(kernel, settings)
    except Declined as reason:
        build.remark(kernel, f"the kernel is not persistent, because {reason}")
        return

    mailbox = None
    if policy == DYNAMIC:
        with ir.InsertionPoint.at_block_begin(body(kernel)), kernel.location:
            mailbox = build.alloc(
                "scheduler", [MAILBOX_WORDS], ir.IntegerType.get_signless(_WORD_BITS), SHARED
            )
    with build.before(kernel):
        blocks = tile_count(kernel, mirrored)
        blocks = (_with_pieces(kernel, blocks, settings) if policy == STREAM_K else blocks).value
    build.remark(kernel, _describe(kernel, policy, mirrored))
    add_schedulers(kernel, policy, blocks, mirrored, mailbox).persistent = True


def _check_can_persist(kernel: ir.OpView, settings: Settings) -> None:
    if any(map(is_ordered, walk(kernel, "tile.load", "tile.store", "tile.atomic"))):
        raise Declined("its blocks may wait for each other")
    if _shared_bytes(kernel) > settings.target.shared_bytes:
        raise Declined("its other buffers need the shared memory of its pipeline")
    # Only a kernel without gemms is short enough for the loop over the grid to matter.
    if has_sm_to_itself(kernel, limits_of(settings)) and not walk(kernel, "tile.gemm"):
        raise Declined("all its blocks run at once")


def _shared_bytes(kernel: ir.OpView) -> int:
    return place(kernel, repeats=True).total_bytes


def _choose_policy(kernel: ir.OpView, settings: Settings) -> tuple[str, int | None]:
    """The policy, and the dimension to mirror."""
    heavy = [
        op
        for op in walk(kernel, "scf.for", "scf.if", "tile.pipeline")
        if walk(op, "tile.acquire", "tile.gemm")
    ]
    inputs = inputs_of((operand for op in heavy for operand in op.operands), kernel)
    dims = [dim for dim, argument in enumerate(body(kernel).arguments) if argument in inputs]
    is_from_data = walk(kernel, "scf.while") or any(is_produced_by(value, "tile.load") for value in inputs)
    has_pieces = bool(walk(kernel, "tile.piece"))
    if not dims and not is_from_data:
        return STREAM_K if has_pieces else STATIC, None
    if has_pieces:
        raise Declined("its blocks may have different amounts of work")

    tiles = math.prod(constant_value(extent) or 0 for extent in kernel.grid)
    # Pairs are twice as coarse, so the last wave of them has to be nearly full.
    waves = tiles / 2 / limits_of(settings).processors
    if not is_from_data and len(dims) == 1 and waves > _LEAST_OCCUPANCY * math.ceil(waves):
        return STATIC, dims[0]
    _check_counter_pays(kernel, settings)
    return DYNAMIC, None


def _check_counter_pays(kernel: ir.OpView, settings: Settings) -> None:
    """The hardware's own dispatch is dynamic too, but a new block starts only when an old one has ended."""
    if not settings.options.dynamic_scheduling:
        raise Declined("its blocks may have different amounts of work")
    if has_sm_to_itself(kernel, limits_of(settings)):
        raise Declined("all its blocks run at once")
    if walk(kernel, "tile.pdl_sync"):
        raise Declined(
            "its blocks may have different amounts of work, and it may start before its counter is free"
        )
    if _shared_bytes(kernel) + MAILBOX_WORDS * _WORD_BITS // 8 > settings.target.shared_bytes:
        raise Declined("shared memory has no room for a queue of tiles")
    if not walk(kernel, "tile.gemm"):
        raise Declined("its blocks may have different amounts of work, and it has no gemm")
    if _shared_bytes(kernel) < _LEAST_BYTES_AHEAD:
        raise Declined(
            "its blocks may have different amounts of work, and too little of it to hide a counter"
        )


def _with_pieces(kernel: ir.OpView, tiles: Integer, settings: Settings) -> Integer:
    """Builds the number of blocks to ask for. Those that share tiles need scratch memory, so it is tight."""
    pieces, size = Integer(walk(kernel, "tile.piece")[0].pieces), cluster_size(kernel)
    limits = limits_of(settings)
    fitting = min(limits.shared_bytes_per_sm // (_shared_bytes(kernel) + RESERVED_SHARED_BYTES), MOST_BLOCKS)
    most = limits.processors * fitting // size * size
    return (pieces > 1).choose((tiles.at_most(most) * pieces).at_most(most), tiles)


def _describe(kernel: ir.OpView, policy: str, mirrored: int | None) -> str:
    if policy == DYNAMIC:
        return "dynamic scheduler: tiles have different amounts of work, so blocks take them from a counter"
    if policy == STREAM_K:
        most = constant_value(walk(kernel, "tile.piece")[0].pieces)
        cuts = f"up to {most} pieces" if most else "pieces, where the sizes make that pay"
        return f"stream-K scheduler: the tiles of the last wave are cut into {cuts}"
    if mirrored is not None:
        return f"static scheduler: each tile goes with its mirror image in dimension {mirrored} of the grid"
    return "static scheduler: tiles have equal work, so they are dealt out in advance"
