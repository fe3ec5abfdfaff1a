"""Votes, shuffles and exits of a warp's lanes."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, nvvm
from tilec.ir.buffers import enum_case
from tilec.ir.walk import integer_attribute
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame
from tilec.targets.nvidia.instructions import NvidiaInstructions, rule
from tilec.targets.nvidia.limits import WARP
from tilec.targets.nvidia.warp import redux


@rule.per_frame("tile.exit")
def _exit(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    nvvm.Exit()


@rule.per_frame("tile.ballot")
def _ballot(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    kind = ir.Attribute.parse("#nvvm<vote_sync_kind ballot>")
    votes = nvvm.VoteSyncOp(integer_type(32), frame.value(op.mask), frame.value(op.bit), kind)
    frame.bind(op.result, votes.result)


@rule.per_frame("tile.match")
def _match(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    i32, operands = integer_type(32), (frame.value(op.mask), frame.value(op.value))
    if op.all:
        kind = ir.Attribute.parse("#nvvm<match_sync_kind all>")
        pair = nvvm.MatchSyncOp(llvm.StructType.get_literal([i32, integer_type(1)]), *operands, kind).result
        frame.bind(op.result, llvm.extractvalue(i32, pair, [0]))
    else:
        kind = ir.Attribute.parse("#nvvm<match_sync_kind any>")
        frame.bind(op.result, nvvm.MatchSyncOp(i32, *operands, kind).result)


@rule.per_frame("tile.active_mask")
def _active_mask(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    frame.bind(op.result, llvm.CallIntrinsicOp(integer_type(32), "llvm.nvvm.activemask", [], [], []).result)


@rule.per_frame("tile.sync_lanes")
def _sync_lanes(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    nvvm.SyncWarpOp(frame.value(op.mask))


@rule.per_frame("tile.shuffle")
def _shuffle(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    if (value := redux.replace_shuffle(gpu.builder, op, frame)) is not None:
        return frame.bind(op.result, value)
    value, lane, mask = map(frame.value, (op.value, op.lane, op.mask))
    width = min(integer_attribute(op, "width"), WARP)
    frame.bind(op.result, gpu.shuffle(enum_case(op.mode), value, lane, mask, width))
