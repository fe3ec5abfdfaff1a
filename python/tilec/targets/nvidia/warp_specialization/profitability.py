"""Decides whether a producer warp repays what it costs.

It first sets up barriers and fetches tensor maps, which takes as long as a load from DRAM. Then each release
of a stage has a fence, which waits for the consumer's own accesses to tensors. In return the consumers spend
no instructions or registers on loads, which matters most beside gemms; and in a cluster it can multicast.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tilec._mlir import ir
from tilec.analysis.declined import Declined
from tilec.analysis.indices import trip_count
from tilec.analysis.lookahead import depth_of
from tilec.analysis.moves import move_into
from tilec.analysis.shared_memory import shared_buffers, size_bytes
from tilec.analysis.views import accessors
from tilec.ir.buffers import GLOBAL, scope_of
from tilec.ir.walk import COUNTED_LOOPS, LOOPS, parents, walk
from tilec.targets.nvidia.warp_specialization.rings import Ring

_FEWEST_STEPS = 8
#: Of the bytes that pipelines load.
_LEAST_SHARE = 0.25


def check_producer_pays(kernel: ir.OpView, copies: Mapping[ir.Value, Sequence[ir.OpView]]) -> None:
    """Raises `Declined` unless it does, given the copies that it would make into each buffer."""
    steps = max(_runs_of(copy) for each in copies.values() for copy in each)
    if steps < _FEWEST_STEPS and not walk(kernel, "tile.gemm") and kernel.cluster is None:
        raise Declined(f"it has no gemm, and {steps} steps do not repay one")
    pipelined = [each for each in shared_buffers(kernel) if _is_loaded_in_pipeline(each)]
    own = sum(size_bytes(each) for each in pipelined if each in copies)
    if own < _LEAST_SHARE * sum(map(size_bytes, pipelined)):
        raise Declined("its threads have to make most of the loads anyway")


def do_threads_pay(kernel: ir.OpView, rings: Sequence[Ring]) -> bool:
    """Whether the producer should also make the loads that TMA cannot, with a warpgroup's `cp.async`.

    That spares the threads which run gemms a gather's indices and branches. Dense tiles cost them little, but
    go too, since the fence of a release would wait for their own loads.
    """
    return bool(walk(kernel, "tile.gemm")) and any(ring.is_irregular for ring in rings)


def _runs_of(op: ir.OpView) -> float:
    """How often a block runs it; infinity if that is unknown."""
    trips = (
        trip_count(loop) if loop.name in COUNTED_LOOPS else None for loop in parents(op) if loop.name in LOOPS
    )
    return math.prod(math.inf if each is None else max(each, 1) for each in trips)


def _is_loaded_in_pipeline(buffer: ir.Value) -> bool:
    copies = (op for op in accessors(buffer, "tile.copy") if scope_of(op.source) == GLOBAL)
    loops = (op.parent for op in accessors(buffer, "tile.store") if move_into(op))
    return any(map(depth_of, (*copies, *loops)))
