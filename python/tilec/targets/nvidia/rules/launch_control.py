"""Cluster launch control."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, nvvm
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame
from tilec.targets.nvidia import mbarriers
from tilec.targets.nvidia.instructions import NvidiaInstructions, rule
from tilec.targets.nvidia.tma.tensor_maps import start_of


@rule.per_frame("tile.try_cancel")
def _try_cancel(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    answer, barrier = start_of(op.target, frame), mbarriers.barrier_of(op, frame)
    nvvm.ClusterLaunchControlTryCancelOp(answer, barrier, multicast=op.multicast)


@rule.per_frame("tile.query_cancel")
def _query_cancel(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    builder = gpu.builder
    answer = llvm.bitcast(integer_type(128), builder.pack([frame.value(op.low), frame.value(op.high)]))
    field = "is_canceled" if op.dim is None else f"get_first_cta_id_{'xyz'[op.dim.value]}"
    kind = ir.Attribute.parse(f"#nvvm<cluster_launch_control_query_type {field}>")
    query = nvvm.ClusterLaunchControlQueryCancelOp(integer_type(1 if op.dim is None else 32), kind, answer)
    frame.bind(op.result, builder.resize(query.result, 32))
