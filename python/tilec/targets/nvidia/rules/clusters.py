"""Ops that reach beyond the block: to its cluster, to the grid, and to the kernels before and after."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import nvvm
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame
from tilec.targets.nvidia import mbarriers
from tilec.targets.nvidia.instructions import NvidiaInstructions, rule


@rule.per_frame("tile.grid_size")
def _grid_size(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    frame.bind(op.result, nvvm.GridDimXOp(integer_type(32)).result)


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
