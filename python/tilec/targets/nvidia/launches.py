"""Instructions that reach beyond the block: to its cluster, and to the kernels before and after."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tilec._mlir import ir
from tilec._mlir.dialects import nvvm
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame
from tilec.targets.nvidia import mbarriers
from tilec.targets.nvidia.threads import ThreadInstructions


class LaunchInstructions(ThreadInstructions):
    def _pdl_sync_op(self, op: ir.OpView, frame: Frame) -> None:
        nvvm.GriddepcontrolOp(ir.Attribute.parse("#nvvm<grid_dep_action wait>"))

    def _pdl_trigger_op(self, op: ir.OpView, frame: Frame) -> None:
        nvvm.GriddepcontrolOp(ir.Attribute.parse("#nvvm<grid_dep_action launch_dependents>"))

    def _cluster_rank_op(self, op: ir.OpView, frame: Frame) -> None:
        # Despite its name, this op reads `%cluster_ctarank`.
        frame.bind(op.result, nvvm.ClusterId(integer_type(32)).result)

    def _cluster_arrive_op(self, op: ir.OpView, frame: Frame) -> None:
        """The `aligned` forms would need the lanes of a warp to come together."""
        (nvvm.ClusterArriveRelaxedOp if "relaxed" in op.attributes else nvvm.ClusterArriveOp)()

    def _cluster_wait_op(self, op: ir.OpView, frame: Frame) -> None:
        nvvm.ClusterWaitOp()

    def _arrive_in_block_op(self, op: ir.OpView, frame: Frame) -> None:
        mbarriers.arrive_in_block(mbarriers.barrier_of(op, frame), frame.value(op.rank))

    def _synchronize_cluster(self, releases: bool) -> None:
        (nvvm.ClusterArriveOp if releases else nvvm.ClusterArriveRelaxedOp)()
        nvvm.ClusterWaitOp()

    @contextlib.contextmanager
    def _multicasting(self, op: ir.OpView, frame: Frame) -> Iterator[ir.Value | None]:
        """Runs the body in the blocks that start a `tile.bulk_fetch`, and gives the mask of its receivers."""
        if op.multicast is None:
            yield None
            return
        builder, mask = self.builder, frame.value(op.multicast)
        own = builder.arithmetic("shli", builder.i32(1), nvvm.ClusterId(integer_type(32)).result)
        receivers = builder.select(builder.compare("ne", builder.arithmetic("andi", mask, own), 0), mask, own)
        lower = builder.arithmetic("andi", receivers, builder.arithmetic("subi", own, 1))
        with builder.when(builder.compare("eq", lower, 0)):
            yield builder.resize(receivers, 16)
