"""Launch features: thread block clusters, programmatic dependent launch (PDL) and L2 persistence."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from tilec._mlir import ir
from tilec.frontend.expressions import conversions, lifting, messages
from tilec.frontend.expressions.values import INT32, INT64
from tilec.frontend.source import error, user_line
from tilec.frontend.tracing import kernels
from tilec.frontend.tracing.buffers import Buffer
from tilec.frontend.tracing.builder import Kind
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import GLOBAL
from tilec.language.core.threads import Kernel, get_block_binding, get_block_bindings, get_block_extent

__all__ = [
    "ClusterKernel", "annotate_l2_hit_ratio", "block_rank_in_cluster", "cluster_arrive",
    "cluster_arrive_relaxed", "cluster_sync", "cluster_wait", "get_cluster_dims", "get_cluster_extent",
    "get_cluster_extents", "get_cluster_id", "get_cluster_ids", "get_cluster_size", "pdl_sync", "pdl_trigger",
]  # fmt: skip


def ClusterKernel(
    *blocks: Any, cluster_dims: Any, threads: Any = None, prelude: str | None = None, name: str | None = None
) -> kernels.Kernel:
    """A `T.Kernel` whose grid is cut into boxes of `cluster_dims` blocks, which run at the same time."""
    return Kernel(*blocks, threads=threads, prelude=prelude, cluster_dims=cluster_dims, name=name)


def get_cluster_dims() -> list[int]:
    """The cluster's three extents, which are ones in a kernel without clusters."""
    return list(current().require_kernel("T.get_cluster_dims").cluster)


def get_cluster_size() -> int:
    """How many blocks a cluster has."""
    return current().require_kernel("T.get_cluster_size").cluster_size


def get_cluster_id(dim: int = 0) -> Any:
    """The place of the block's cluster along one dimension of the grid."""
    return get_block_binding(dim) // get_cluster_dims()[dim]


def get_cluster_ids() -> list[Any]:
    """`T.get_cluster_id` for each of the grid's dimensions."""
    return [get_cluster_id(dim) for dim in range(len(get_block_bindings()))]


def get_cluster_extent(dim: int = 0) -> Any:
    """How many clusters the grid has along one dimension."""
    return get_block_extent(dim) // get_cluster_dims()[dim]


def get_cluster_extents() -> list[Any]:
    """`T.get_cluster_extent` for all three dimensions."""
    return [get_cluster_extent(dim) for dim in range(3)]


def block_rank_in_cluster() -> Any:
    """The block's number in its cluster. The grid's first dimension counts fastest."""
    tracer = current()
    size = tracer.require_kernel("T.block_rank_in_cluster").cluster_size
    if size == 1:
        return 0
    scope, word = tracer.enclosing(Kind.KERNEL), tracer.scalar_type(INT32)
    assert scope is not None
    return tracer.within(
        scope, lambda: tracer.result(tracer.pure("tile.cluster_rank", [], word), INT32, (0, size - 1))
    )


def _order(what: str, name: str, **attributes: bool) -> None:
    current().require_block(what)
    current().effect(name, [], [], attributes)


def cluster_arrive() -> None:
    """The first half of `T.cluster_sync`, which does not wait."""
    _order("T.cluster_arrive", "tile.cluster_arrive")


def cluster_arrive_relaxed() -> None:
    """Arrives without making this thread's writes visible to the other blocks."""
    _order("T.cluster_arrive_relaxed", "tile.cluster_arrive", relaxed=True)


def cluster_wait() -> None:
    """The second half of `T.cluster_sync`."""
    _order("T.cluster_wait", "tile.cluster_wait")


def cluster_sync() -> None:
    """Waits for every thread of the cluster. Writes before it are visible to all of them after it."""
    _order("T.cluster_sync", "tile.cluster_arrive")
    _order("T.cluster_sync", "tile.cluster_wait")


def pdl_sync() -> None:
    """Waits for the kernels before this one. What precedes it may run while they do."""
    current().require_kernel("T.pdl_sync")
    current().effect("tile.pdl_sync")


def pdl_trigger() -> None:
    """Lets the next kernel start, if that one has a `T.pdl_sync`."""
    current().require_kernel("T.pdl_trigger")
    current().effect("tile.pdl_trigger")


def annotate_l2_hit_ratio(l2_hit_ratio_map: Mapping[Buffer, float]) -> None:
    """Keeps that fraction of a tensor in the L2 cache. A launch has room for one tensor: the last named."""
    tracer = current()
    kernel = tracer.require_kernel("T.annotate_l2_hit_ratio")
    for tensor, ratio in l2_hit_ratio_map.items():
        if not isinstance(tensor, Buffer) or tensor.space != GLOBAL or tensor.home is not tracer.program:
            raise error(f"only a tensor from outside the kernel can be kept in L2, but got {tensor!r}")
        if not lifting.is_number(ratio) or not 0 <= ratio <= 1:
            raise error(
                f"the hit ratio of `{tensor.name}` must be a number from 0 to 1, "
                f"but is {messages.describe(ratio)}"
            )
        if kernel.cache_window is not None:
            where = user_line()
            message = f"a launch keeps only one tensor in L2, so `{tensor.name}` replaces the one before it"
            warnings.warn_explicit(message, UserWarning, where.file, where.line)
            kernel.cache_window.erase()
        kernel.cache_window = _cache_window(tensor, ratio)


def _cache_window(tensor: Buffer, ratio: float) -> ir.Operation:
    tracer = current()
    reaches = (
        (conversions.cast(size, INT64) - 1) * stride
        for size, stride in zip(tensor.shape, tensor.strides, strict=True)
    )
    bits = sum(reaches, conversions.cast(1, INT64)) * (tensor.dtype.bits * tensor.dtype.lanes)
    attributes = {"hit_ratio": ir.FloatAttr.get_f64(ratio)}
    return tracer.on_host(
        lambda: tracer.create(
            "tile.cache_window", [tensor.base, tracer.value((bits + 7) // 8)], [], attributes
        )
    )
