"""The rules that expand `tile` ops into AMD's instructions. Importing the module registers them."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.ir.buffers import enum_case
from tilec.ir.walk import integer_attribute
from tilec.passes.expand.kernel import Frame
from tilec.targets.amd import barriers, explicit, mfma
from tilec.targets.amd.chips import WARP
from tilec.targets.amd.instructions import AmdInstructions, rule
from tilec.targets.amd.waves import active_lanes, ballot, equal_lanes


@rule.per_frame("tile.gemm")
def _gemm(gpu: AmdInstructions, op: ir.OpView, frame: Frame) -> None:
    mfma.expand(gpu.kernel, op, frame, gpu.chip)


@rule.per_frame("tile.mfma")
def _mfma(gpu: AmdInstructions, op: ir.OpView, frame: Frame) -> None:
    explicit.multiply(gpu.kernel, op, frame)


@rule.per_frame("tile.barrier")
def _barrier(gpu: AmdInstructions, op: ir.OpView, frame: Frame) -> None:
    if "warp" in op.attributes:
        gpu.warp_barrier()
    elif "id" in op.attributes:
        barriers.expand_numbered(gpu.kernel, op)
    else:
        gpu.barrier()


@rule.per_frame("tile.exit")
def _exit(gpu: AmdInstructions, op: ir.OpView, frame: Frame) -> None:
    """`exits.lower_exits` needs the whole function. Until then, the simulator sees who has left."""
    tile.ExitOp()


@rule.per_frame("tile.ballot")
def _ballot(gpu: AmdInstructions, op: ir.OpView, frame: Frame) -> None:
    votes = ballot(gpu.kernel, frame.value(op.bit))
    frame.bind(op.result, gpu.builder.arithmetic("andi", votes, frame.value(op.mask)))


@rule.per_frame("tile.match")
def _match(gpu: AmdInstructions, op: ir.OpView, frame: Frame) -> None:
    kernel, builder, do = gpu.kernel, gpu.builder, gpu.builder.arithmetic
    value, mask = frame.value(op.value), frame.value(op.mask)
    members = do("andi", active_lanes(kernel), mask)
    if op.all:
        first = do("ori", do("andi", kernel.thread_id, WARP), builder.pure("math.cttz", [members]))
        others = ballot(kernel, builder.compare("ne", value, gpu.read_lane(value, first)))
        frame.bind(op.result, builder.select(builder.compare("eq", do("andi", others, mask), 0), members, 0))
    else:
        known = kernel.indices.exact(op.value)
        bits = min(known.high.bit_length(), value.type.width) if known.low >= 0 else value.type.width
        frame.bind(op.result, equal_lanes(kernel, value, bits, members))


@rule.per_frame("tile.active_mask")
def _active_mask(gpu: AmdInstructions, op: ir.OpView, frame: Frame) -> None:
    frame.bind(op.result, active_lanes(gpu.kernel))


@rule.per_frame("tile.sync_lanes")
def _sync_lanes(gpu: AmdInstructions, op: ir.OpView, frame: Frame) -> None:
    """The lanes that reach it run in step, whatever the mask."""
    gpu.warp_barrier()


@rule.per_frame("tile.prefetch")
def _prefetch(gpu: AmdInstructions, op: ir.OpView, frame: Frame) -> None:
    """CDNA has no such instruction, and no result depends on it."""


@rule.per_frame("tile.shuffle")
def _shuffle(gpu: AmdInstructions, op: ir.OpView, frame: Frame) -> None:
    """A lane whose source lies past its group of `width` keeps its value; for `up`, before the group."""
    builder, do, own = gpu.builder, gpu.builder.arithmetic, gpu.kernel.thread_id
    mode, width = enum_case(op.mode), min(integer_attribute(op, "width"), WARP)
    lane, first = do("andi", frame.value(op.lane), WARP - 1), do("andi", own, -width)
    if mode == "index":
        source = do("ori", first, do("andi", lane, width - 1))
    else:
        source = do({"up": "subi", "down": "addi", "xor": "xori"}[mode], own, lane)
        predicate, bound = ("sge", first) if mode == "up" else ("slt", do("addi", first, width))
        source = builder.select(builder.compare(predicate, source, bound), source, own)
    frame.bind(op.result, gpu.read_lane(frame.value(op.value), source))
