"""Which blocks of a cluster share a load, as ranks and as masks with a bit for each."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import nvvm
from tilec.layout.index import Index
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Kernel


def receivers(cluster: Sequence[int], dims: Iterable[int], rank: Index) -> list[Index]:
    """The ranks that differ from `rank` along `dims` at most. A cluster's first dimension runs fastest."""
    ranks = [rank]
    for dim in dims:
        stride, extent = math.prod(cluster[:dim]), cluster[dim]
        own = rank // stride % extent
        ranks = [each + ((own + step) % extent - own) * stride for step in range(extent) for each in ranks]
    return ranks


def peers(cluster: Sequence[int], loads: Iterable[Sequence[int]], rank: Index) -> list[Index]:
    """The blocks that receive any of a block's loads, each of which is given by its `dims`."""
    found: dict[Index, Index] = {}
    for dims in loads:
        # Two entries name the same block at every rank if they do at rank 0.
        found |= zip(receivers(cluster, dims, Index()), receivers(cluster, dims, rank), strict=True)
    return list(found.values())


def own_rank(kernel: Kernel) -> Index:
    builder = kernel.builder
    rank = builder.once("rank", lambda: nvvm.ClusterId(integer_type(32)).result)
    return builder.variable(rank, 0, math.prod(kernel.op.cluster) - 1)


def mask(kernel: Kernel, ranks: Iterable[Index]) -> ir.Value:
    builder, bits = kernel.builder, kernel.builder.i32(0)
    for rank in ranks:
        bits = builder.arithmetic("ori", bits, builder.arithmetic("shli", builder.i32(1), builder.i32(rank)))
    return builder.resize(bits, 16)
