"""What an author's own descriptors need: their addresses, and the wgmmas that take them."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm
from tilec.passes.expand.kernel import Frame
from tilec.targets.nvidia.instructions import NvidiaInstructions, rule
from tilec.targets.nvidia.tma.tensor_maps import start_of
from tilec.targets.nvidia.wgmma import raw


@rule.per_frame("tile.tensor_map")
def _tensor_map(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    frame.bind(op.result, llvm.ptrtoint(op.result.type, gpu.tensor_maps.for_author(op)))


@rule.per_frame("tile.shared_address")
def _shared_address(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    frame.bind(op.result, llvm.ptrtoint(op.result.type, start_of(op.source, frame)))


@rule.per_frame("tile.wgmma")
def _wgmma(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    raw.expand(gpu.kernel, op, frame)
