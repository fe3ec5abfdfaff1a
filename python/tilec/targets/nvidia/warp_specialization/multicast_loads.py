"""Multicasts a producer's TMA load, if neighbouring blocks of its cluster load the same tile.

A load that does not depend on a block's place along some dimension of the cluster is cut into a part for
each block along it, and each part goes to them all. In a gemm, A is so shared along N, and B and its scales
along M. A block then writes into its peers' slots, so a slot is free only once they have all released it.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.lookahead import Scope, prerequisites
from tilec.analysis.views import base_of, box_of, label_of
from tilec.ir import build
from tilec.ir.buffers import shape_of
from tilec.ir.layouts import shared_layout
from tilec.ir.scalars import constant_value, i32
from tilec.ir.walk import block_of, body, users, walk
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import limits_of
from tilec.targets.nvidia.tma import tensor_maps


def shared_dimensions(cluster: Sequence[int], varying: Collection[int]) -> list[int]:
    """The dimensions along which to multicast a load that differs along `varying`; none for a plain load."""
    return [dim for dim, extent in enumerate(cluster) if extent > 1 and dim not in varying]


def multicast_loads(kernel: ir.OpView, settings: Settings) -> None:
    if kernel.cluster is None or not (settings.options.multicast and limits_of(settings).has_multicast):
        return
    for channel in walk(kernel, "tile.channel"):
        uses = users(channel.result)
        # Each turn of the ring needs a part from every peer, which keeps a block from getting a turn ahead.
        acquire, *others = (op for op in uses if op.name == "tile.acquire")
        if others:
            continue
        loads = [op for op in uses if op.name == "tile.bulk_load" and block_of(op) == block_of(acquire)]
        plans = [shared_dimensions(list(kernel.cluster), _varying_dimensions(load, kernel)) for load in loads]
        for load, dims in zip(loads, plans, strict=True):
            try:
                if dims:
                    _cut(load, dims, kernel)
            except Declined as reason:
                build.remark(load, f"each block loads `{label_of(load.target)}` for itself, because {reason}")


def _varying_dimensions(load: ir.OpView, kernel: ir.OpView) -> list[int]:
    """Those of the cluster along which the load, or whether it runs, may differ."""
    buffer, cluster = base_of(load.target), list(kernel.cluster)
    needed = prerequisites(load, buffer, Scope(kernel), given=[buffer])
    if any(op.name in ("tile.cluster_rank", "tile.inline_asm", "tile.inlined_call") for op in needed):
        return list(range(len(cluster)))

    def tells_apart(op: ir.OpView, index: ir.Value, extent: int) -> bool:
        is_division = op.name in ("arith.divui", "arith.floordivsi") and op.lhs == index
        return op in needed and not (is_division and (constant_value(op.rhs) or 1) % extent == 0)

    indices = enumerate(body(kernel).arguments)
    return [dim for dim, index in indices if any(tells_apart(op, index, cluster[dim]) for op in users(index))]


def _cut(load: ir.OpView, dims: list[int], kernel: ir.OpView) -> None:
    """Leaves each block the part that its place along `dims` names."""
    cluster, shape = list(kernel.cluster), list(shape_of(load.target))
    parts = math.prod(cluster[dim] for dim in dims)
    along = next((dim for dim, extent in enumerate(shape) if extent % parts == 0), None)
    if along is None:
        raise Declined(f"it does not divide into {parts} parts")
    shape[along] //= parts
    with build.before(load):
        rank, part = tile.cluster_rank(), i32(0)
        for dim in dims:
            place = arith.remui(arith.divui(rank, i32(math.prod(cluster[:dim]))), i32(cluster[dim]))
            part = arith.addi(arith.muli(part, i32(cluster[dim])), place)
        origin = [arith.muli(part, i32(shape[dim])) if dim == along else i32(0) for dim in range(len(shape))]
        views = [build.sliced(view, origin, range(len(shape)), shape) for view in (load.source, load.target)]
    indices = Indices(kernel)
    there, here = (box_of(view, indices) for view in views)
    assert there is not None and here is not None
    tensor_maps.check(there, shared_layout(here.base), indices, False, here)
    load.operands[0], load.operands[1] = views
    load.attributes["multicast"] = ir.DenseI64ArrayAttr.get(dims)
