"""Ops that reach beyond the block: to its cluster, to the grid, and to the kernels before and after."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, nvvm
from tilec.analysis.addresses import takes_address
from tilec.analysis.views import accessors, base_of
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame
from tilec.targets.nvidia import mbarriers
from tilec.targets.nvidia.cluster import block_copies
from tilec.targets.nvidia.instructions import NvidiaInstructions, rule


@rule.per_frame("tile.pdl_sync", "tile.pdl_trigger")
def _dependent_launch(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    action = "wait" if op.name == "tile.pdl_sync" else "launch_dependents"
    nvvm.GriddepcontrolOp(ir.Attribute.parse(f"#nvvm<grid_dep_action {action}>"))


@rule.per_frame("tile.cluster_rank")
def _cluster_rank(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    # Despite its name, this op reads `%cluster_ctarank`.
    frame.bind(op.result, nvvm.ClusterId(integer_type(32)).result)


@rule.per_frame("tile.cluster_arrive")
def _cluster_arrive(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    """The `aligned` forms would need the lanes of a warp to come together."""
    (nvvm.ClusterArriveRelaxedOp if "relaxed" in op.attributes else nvvm.ClusterArriveOp)()


@rule.per_frame("tile.cluster_wait")
def _cluster_wait(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    nvvm.ClusterWaitOp()


@rule.per_frame("tile.arrive_in_block")
def _arrive_in_block(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    mbarriers.arrive_in_block(mbarriers.barrier_of(op, frame), frame.value(op.rank))


@rule.per_frame("tile.copy_to_block")
def _copy_to_block(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    if "bulk" in op.attributes:
        with gpu.in_one_thread(op):
            block_copies.start_bulk(gpu.kernel, op, frame)
        return
    block_copies.store(gpu.kernel, op, frame)
    if any(map(_is_asynchronous, accessors(base_of(op.target)))):
        # The receiver cannot fence stores that it did not make.
        nvvm.FenceProxyOp(ir.Attribute.parse("#nvvm.proxy_kind<async>"))
    if op.barriers is not None:
        gpu.barrier()
        with gpu.in_one_thread(op):
            llvm.FenceOp(llvm.AtomicOrdering.acq_rel, syncscope="cluster")
            mbarriers.arrive_in_block(mbarriers.barrier_of(op, frame), frame.value(op.rank))


def _is_asynchronous(op: ir.OpView) -> bool:
    """Whether TMA or the tensor cores reach shared memory for `op`."""
    is_by_tma = (
        op.name in ("tile.bulk_fetch", "tile.bulk_store", "tile.copy_scales") or "bulk" in op.attributes
    )
    return is_by_tma or takes_address(op) or (op.name == "tile.gemm" and "async" in op.attributes)
