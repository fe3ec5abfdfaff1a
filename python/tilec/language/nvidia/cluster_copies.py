"""`T.copy_cluster`, which moves a tile into the shared memory of other blocks. See docs/launching.md."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilec._mlir import ir
from tilec.frontend.expressions import checks, conversions, ranges
from tilec.frontend.expressions.values import INT32
from tilec.frontend.source import error
from tilec.frontend.tracing.buffers import new_buffer
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import GLOBAL, SHARED
from tilec.language.core.mbarrier_arrays import barrier_operands
from tilec.language.core.pairing import Side, pair
from tilec.language.tile.copies import copy, eviction_hint

__all__ = ["copy_cluster"]

_WHAT = "T.copy_cluster"


def copy_cluster(
    src: Any,
    dst: Any,
    *,
    dst_block: Any = None,
    cluster_mask: int | None = None,
    remote_barrier: Any = None,
    eviction_policy: str | None = None,
    coalesced_width: int | None = None,
    annotations: Mapping[str, Any] | None = None,
    loop_layout: Any = None,
) -> None:
    """Copies `src` to the `dst` of the block whose rank is `dst_block`, or of each block in `cluster_mask`.

    With `remote_barrier`, the copy counts as one arrival at that barrier of `dst_block` once it has landed.
    With neither a block nor a mask, it is `T.copy`.
    """
    size, given = current().require_kernel(_WHAT).cluster_size, annotations or {}
    dst_block, cluster_mask = given.get("dst_block", dst_block), given.get("cluster_mask", cluster_mask)
    remote_barrier = given.get("barrier", remote_barrier)
    mask = checks.static_integer(0 if cluster_mask is None else cluster_mask, "`cluster_mask`")
    if not 0 <= mask < 1 << size:
        raise error(f"`cluster_mask` has a bit for each of the cluster's {size} blocks, but is {mask:#b}")

    # TileLang writes -1 for no block.
    if dst_block is not None and not (isinstance(dst_block, int) and dst_block == -1):
        if mask:
            raise error(f"{_WHAT} takes `dst_block` or `cluster_mask`, but not both")
        _send(src, dst, _rank(dst_block, size), remote_barrier)
    elif remote_barrier is not None:
        raise error("`remote_barrier` needs `dst_block`; T.tma_copy multicasts onto a barrier of your own")
    elif mask.bit_count() > 1:
        _multicast(src, dst, mask, eviction_policy)
    else:
        copy(src, dst, coalesced_width, eviction_policy=eviction_policy, loop_layout=loop_layout)


def _rank(dst_block: Any, size: int) -> Any:
    if size == 1:
        raise error(f"{_WHAT} with `dst_block` needs a cluster; use T.ClusterKernel with `cluster_dims`")
    rank = checks.integer(dst_block, "`dst_block`")
    least, greatest = ranges.bounds(rank)
    if greatest < 0 or least >= size:
        raise error(f"the cluster's blocks have ranks 0 to {size - 1}, but `dst_block` is {dst_block}")
    return conversions.cast(rank, INT32)


def _tiles(source: Side, target: Side) -> list[ir.Value]:
    current().require_block(_WHAT)
    if target.region.buffer.space != SHARED:
        raise error(
            f"{_WHAT} writes shared memory, but `{target.region.name}` is {target.region.buffer.space}"
        )
    if not (source.is_box and target.is_box):
        raise error(
            f"{_WHAT} needs a tile whose size is known while tracing and that lies within its shared "
            f"buffer, but got {source.region} and {target.region}"
        )
    return [side.region.operand(side.dims or [len(side.region.extents) - 1]) for side in (source, target)]


def _send(src: Any, dst: Any, rank: Any, barrier: Any) -> None:
    source, target = pair(src, dst, _WHAT)
    if source.region.buffer.space != SHARED or source.region.dtype.mlir != target.region.dtype.mlir:
        if barrier is not None:
            raise error(
                f"{_WHAT} with `remote_barrier` moves shared memory as it is; "
                f"T.copy `{source.region.name}` to a shared buffer of {target.region.dtype} first"
            )
        staged = new_buffer(tuple(target.extents) or (1,), target.region.dtype, SHARED, source.region.name)
        copy(src, staged)
        source, target = pair(staged, dst, _WHAT)
    tracer, signal = current(), [] if barrier is None else barrier_operands(barrier, _WHAT)
    counts = ir.DenseI32ArrayAttr.get([1, 1, 1, *[len(signal) // 2] * 2])
    operands = [*_tiles(source, target), tracer.value(rank), *signal]
    tracer.effect("tile.copy_to_block", operands, [], {"operandSegmentSizes": counts})


def _multicast(src: Any, dst: Any, mask: int, eviction_policy: str | None) -> None:
    source, target = pair(src, dst, _WHAT)
    if source.region.buffer.space != GLOBAL or source.region.dtype.mlir != target.region.dtype.mlir:
        raise error(
            f"{_WHAT} with `cluster_mask` loads a tensor of {target.region.dtype} as it is, "
            f"but `{source.region.name}` is {source.region.buffer.space} {source.region.dtype}"
        )
    attributes = {"mask": mask, "eviction": eviction_hint(eviction_policy)}
    current().effect("tile.multicast", _tiles(source, target), [], attributes)
