"""Removes the waits, warp barriers and fences at channels whose work is already done.

A slot that is filled only once is empty to begin with, so its acquire gets `skip_empty_wait`. A release whose
lanes are known to have come together gets `skip_warp_barrier`.
"""

from __future__ import annotations

import functools
import itertools

from tilec._mlir import ir
from tilec.analysis.gemms import is_async_gemm
from tilec.analysis.indices import Indices
from tilec.analysis.views import accessors
from tilec.ir.partitions import PRODUCER, role_of
from tilec.ir.walk import LOOPS, block_of, enclosing, following, users, walk
from tilec.passes.settings import Settings
from tilec.passes.sync.prune_barriers import neighbour


def prune_channel_waits(kernel: ir.OpView, settings: Settings) -> None:
    for channel in walk(kernel, "tile.channel"):
        if len(acquires := users(channel.result, "tile.acquire")) == 1 and not enclosing(acquires[0], *LOOPS):
            acquires[0].skip_empty_wait = True
    indices, is_for_gemms_alone = Indices(kernel), functools.cache(_is_for_gemms_alone)
    for release in walk(kernel, "tile.release"):
        if is_for_gemms_alone(release.channel, *release.buffers):
            release.skip_warp_barrier = True
        elif (fence := _repeated_fence(release, indices)) is not None:
            fence.erase()
            release.skip_warp_barrier = True


def _is_for_gemms_alone(channel: ir.Value, *buffers: ir.Value) -> bool:
    """The warp barrier would order the other lanes' reads, and their wait for the slot, before the release.

    A gemm's reads end for the whole warp at once, and it starts only when every lane has passed that wait.
    """
    readers = (op for buffer in buffers for op in accessors(buffer) if role_of(op) != PRODUCER)
    if not all(is_async_gemm(op) or op.name == "tile.release" for op in readers):
        return False
    for receive in users(channel, "tile.receive"):
        later = (op for op in following(receive) if is_async_gemm(op) or _releases(op, channel))
        if not any(map(is_async_gemm, itertools.islice(later, 1))):
            return False
    return True


def _releases(op: ir.OpView, channel: ir.Value) -> bool:
    return any(release.channel == channel for release in walk(op, "tile.release"))


def _repeated_fence(release: ir.OpView, indices: Indices) -> ir.OpView | None:
    """The fence before `release`, if the warp has just passed a fence and a barrier for another."""
    chain = [release]
    for name in ("tile.fence", "tile.release", "tile.fence"):
        op = neighbour(chain[-1], indices, -1)
        if (
            op is None
            or op.name != name
            or (op.accumulators if name == "tile.fence" else "after_gemms" in op.attributes)
        ):
            return None
        chain.append(op)
    return chain[1] if block_of(chain[1]) == block_of(release) else None
